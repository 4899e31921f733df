#include "store/aws/endpoint.h"

#include "base/text.h"
#include "http/xml.h"

#define LONGEST_WORD 255
#define LONGEST_MESSAGE 400
/* Stores allow from 5 to 15 minutes. */
#define TOLERATED_SKEW 240

AwsEndpoint *aws_endpoint_parse(const char *url, const char *setting, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    const char *scheme = uri ? g_uri_get_scheme(uri) : "";
    bool is_secure = g_str_equal(scheme, "https");
    if ((!is_secure && !g_str_equal(scheme, "http")) || !g_uri_get_host(uri) ||
        !*g_uri_get_host(uri) || g_uri_get_userinfo(uri) || g_uri_get_query(uri) ||
        g_uri_get_fragment(uri))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "the endpoint is not of the form http(s)://HOST[:PORT]; correct %s",
                         setting);
    AwsEndpoint *endpoint = g_new(AwsEndpoint, 1);
    endpoint->scheme = is_secure ? "https" : "http";
    endpoint->host = g_ascii_strdown(g_uri_get_host(uri), -1);
    int port = g_uri_get_port(uri) == (is_secure ? 443 : 80) ? -1 : g_uri_get_port(uri);
    g_autofree char *origin =
        g_uri_join(G_URI_FLAGS_ENCODED, scheme, NULL, endpoint->host, port, "", NULL, NULL);
    endpoint->authority = g_strdup(origin + strlen(scheme) + strlen("://"));
    const char *path = g_uri_get_path(uri);
    size_t len = strlen(path);
    while (len > 0 && path[len - 1] == '/')
        len--;
    endpoint->path = g_strndup(path, len);
    return endpoint;
}

void aws_endpoint_free(AwsEndpoint *endpoint)
{
    g_free(endpoint->host);
    g_free(endpoint->authority);
    g_free(endpoint->path);
    g_free(endpoint);
}

bool aws_endpoint_is_aws_s3(const AwsEndpoint *endpoint)
{
    static Pattern own = {.source = "(?:^|\\.)s3(?:-[a-z0-9-]+)?(?:\\.dualstack)?"
                                    "(?:\\.[a-z]{2,4}(?:-[a-z]+)+-\\d+)?(?:\\.vpce)?"
                                    "\\.amazonaws\\.(?:com|com\\.cn|eu)$"};
    return pattern_matches(&own, endpoint->host);
}

const char *aws_domain(const char *region)
{
    static const char *const partitions[][2] = {
        {"cn-", "amazonaws.com.cn"},    {"eusc-", "amazonaws.eu"},
        {"us-iso-", "c2s.ic.gov"},      {"us-isob-", "sc2s.sgov.gov"},
        {"eu-isoe-", "cloud.adc-e.uk"}, {"us-isof-", "csp.hci.ic.gov"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(partitions); i++)
        if (g_str_has_prefix(region, partitions[i][0]))
            return partitions[i][1];
    return "amazonaws.com";
}

HttpReply *aws_send(const HttpRequest *request, Attempt *attempt, GError **error)
{
    HttpRequest routed = *request;
    bool is_secure = g_str_has_prefix(request->url, "https:");
    /* libcurl reads every other spelling by itself, and applies no_proxy to this one too. */
    if (!routed.proxy && !is_secure && !g_getenv("http_proxy"))
        routed.proxy = g_getenv("HTTP_PROXY");
    g_autoptr(GError) failure = NULL;
    HttpReply *reply = http_send(&routed, attempt, &failure);
    if (reply)
        return reply;
    if (is_secure && attempt->permanent && !attempt->unreachable)
        return fail_null(error, failure->code, "%s, or name it in AWS_CA_BUNDLE", failure->message);
    error_propagate(error, &failure);
    return NULL;
}

bool aws_is_word(const char *text)
{
    size_t len = text ? strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.") : 0;
    return len > 0 && len <= LONGEST_WORD && !text[len];
}

char *aws_reply_word(const HttpReply *reply, const char *path)
{
    g_autofree char *word = xml_find(reply->body->str, reply->body->len, path);
    return aws_is_word(word) ? g_steal_pointer(&word) : NULL;
}

char *aws_reply_code(const HttpReply *reply, const char *element)
{
    g_autofree char *path = g_strconcat(element, "/Code", NULL);
    char *code = aws_reply_word(reply, path);
    return code ? code : g_strdup_printf("HTTP %ld", reply->status);
}

char *aws_reply_quote(const HttpReply *reply, const char *element, const char *secret)
{
    static Pattern token = {.source = "[\\w+/=%]{80,}"};
    g_autofree char *code = aws_reply_code(reply, element);
    g_autofree char *path = g_strconcat(element, "/Message", NULL);
    g_autofree char *message = xml_find(reply->body->str, reply->body->len, path);
    if (!message || !*g_strstrip(message))
        return g_steal_pointer(&code);
    /* Further lines tend to quote the request. */
    g_autoptr(GString) line = g_string_new_len(message, (gssize)strcspn(message, "\r\n"));
    if (secret && *secret)
        g_string_replace(line, secret, "(hidden)", 0);
    g_string_truncate(line, (gsize)10 * LONGEST_MESSAGE);
    g_autofree char *safe =
        g_regex_replace_literal(pattern_regex(&token), line->str, -1, 0, "(hidden)", 0, NULL);
    return g_strdup_printf("%s: \"%.*s%s\"", code, LONGEST_MESSAGE, safe,
                           strlen(safe) > LONGEST_MESSAGE ? "..." : "");
}

bool aws_is_transient(const HttpReply *reply, const char *code)
{
    static Pattern passing = {
        .source = "Throttl|^(?:SlowDown|RequestTimeout|TooManyRequests|PriorRequestNotComplete|"
                  "(?:Request|Bandwidth)?LimitExceeded|ProvisionedThroughputExceeded|"
                  "TransactionInProgress|OperationAborted|BadDigest|IncompleteBody|"
                  "IDPCommunicationError)"};
    return http_status_is_transient(reply->status) || pattern_matches(&passing, code);
}

bool aws_correct_clock(const HttpReply *reply, int64_t *offset)
{
    int64_t date = http_header_time(reply, "date");
    int64_t seen = MIN(date, G_MAXUINT32) - g_get_real_time() / G_USEC_PER_SEC;
    if ((reply->status != 400 && reply->status != 403) || date <= 0 ||
        ABS(seen - *offset) < TOLERATED_SKEW)
        return false;
    *offset = seen;
    return true;
}

GDateTime *aws_now(int64_t offset)
{
    return g_date_time_new_from_unix_utc(g_get_real_time() / G_USEC_PER_SEC + offset);
}
