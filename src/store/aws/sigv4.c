/*
 * canonical request = method \n path \n query \n (name:value \n)... \n name;... \n payload hash
 * string to sign    = algorithm \n time \n scope \n SHA-256(canonical request)
 * scope             = day/region/service/aws4_request
 * signing key       = "AWS4" + secret, put through HMAC with each part of the scope in turn
 */
#include "store/aws/sigv4.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define DIGEST_SIZE 32

/* By name alone, so that "a" comes before "a-b". */
static int compare_headers(const void *a, const void *b)
{
    const char *left = *(char *const *)a, *right = *(char *const *)b;
    size_t left_len = strcspn(left, ":"), right_len = strcspn(right, ":");
    int order = strncmp(left, right, MIN(left_len, right_len));
    return order ? order : (int)left_len - (int)right_len;
}

/* Those that AWS demands. A proxy on the way may change a range or a condition. */
static bool is_signed(const char *header)
{
    return g_str_has_prefix(header, "host:") || g_str_has_prefix(header, "x-amz-") ||
           g_str_has_prefix(header, "content-");
}

/* Without the spaces around it, and with one for each run of them. */
static void append_value(GString *text, const char *value)
{
    for (value += strspn(value, " \t"); *value; value++) {
        if (!g_ascii_isspace(*value))
            g_string_append_c(text, *value);
        else if (value[1] && !g_ascii_isspace(value[1]))
            g_string_append_c(text, ' ');
    }
    g_string_append_c(text, '\n');
}

/* Also lists the names of the headers that it covers. */
static char *canonical_digest(const SigV4Request *request, const char *payload, GPtrArray *headers,
                              GString *names)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "%s\n%s\n%s\n", request->method, request->path, request->query);
    g_ptr_array_sort(headers, compare_headers);
    for (guint i = 0; i < headers->len; i++) {
        const char *header = headers->pdata[i];
        int name_len = (int)strcspn(header, ":");
        if (!is_signed(header))
            continue;
        append_value(g_string_append_len(text, header, name_len + 1), header + name_len + 1);
        g_string_append_printf(names, "%s%.*s", names->len ? ";" : "", name_len, header);
    }
    g_string_append_printf(text, "\n%s\n%s", names->str, payload);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text->str, -1);
}

static char *sign(const char *secret, const char *scope, const char *text)
{
    g_autofree char *seed = g_strconcat("AWS4", secret, NULL);
    g_auto(GStrv) parts = g_strsplit(scope, "/", -1);
    guint8 digest[DIGEST_SIZE];
    const guint8 *key = (const guint8 *)seed;
    gsize key_len = strlen(seed);
    for (char **part = parts; *part; part++) {
        g_autoptr(GHmac) hmac = g_hmac_new(G_CHECKSUM_SHA256, key, key_len);
        g_hmac_update(hmac, (const guint8 *)*part, -1);
        key = digest;
        key_len = sizeof digest;
        g_hmac_get_digest(hmac, digest, &key_len);
    }
    return g_compute_hmac_for_string(G_CHECKSUM_SHA256, key, key_len, text, -1);
}

void sigv4_sign(const SigV4Request *request, const Credentials *credentials, GPtrArray *headers)
{
    g_autofree char *time = g_date_time_format(request->time, "%Y%m%dT%H%M%SZ");
    g_ptr_array_add(headers, g_strconcat("host: ", request->host, NULL));
    g_ptr_array_add(headers, g_strconcat("x-amz-date: ", time, NULL));
    g_autofree char *payload =
        request->body ? g_compute_checksum_for_string(G_CHECKSUM_SHA256, request->body, -1)
                      : g_strdup("UNSIGNED-PAYLOAD");
    g_ptr_array_add(headers, g_strconcat("x-amz-content-sha256: ", payload, NULL));
    if (credentials->token)
        g_ptr_array_add(headers, g_strconcat("x-amz-security-token: ", credentials->token, NULL));

    g_autoptr(GString) names = g_string_new(NULL);
    g_autofree char *digest = canonical_digest(request, payload, headers, names);
    g_autofree char *scope =
        g_strdup_printf("%.8s/%s/%s/aws4_request", time, request->region, request->service);
    g_autofree char *text = g_strjoin("\n", ALGORITHM, time, scope, digest, NULL);
    g_autofree char *signature = sign(credentials->secret, scope, text);
    g_ptr_array_add(headers, g_strdup_printf("authorization: " ALGORITHM
                                             " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                                             credentials->key_id, scope, names->str, signature));
}
