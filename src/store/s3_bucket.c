#include "store/s3_bucket.h"

#include "store/sigv4.h"
#include "store/xml.h"

#define LOWER_OR_DIGIT G_CSET_a_2_z G_CSET_DIGITS
#define NAME_CHARACTERS LOWER_OR_DIGIT G_CSET_A_2_Z "-_."
#define LONGEST_LABEL 63
#define LONGEST_CODE 64

static bool consists_of(const char *text, const char *characters)
{
    return *text && text[strspn(text, characters)] == '\0';
}

static char *first_setting(const char *variable, const char *fallback)
{
    char *value = aws_setting(variable);
    return value ? value : aws_setting(fallback);
}

static char *choose_endpoint(const StoreOptions *options)
{
    if (options->s3_endpoint)
        return g_strdup(options->s3_endpoint);
    g_autofree char *ignore = aws_setting("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS");
    if (ignore && g_ascii_strcasecmp(ignore, "true") == 0)
        return NULL;
    return first_setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
}

/* A dot in the name would defeat AWS's wildcard certificate. */
static void locate_on_aws(S3Bucket *bucket, const char *name)
{
    const char *domain =
        g_str_has_prefix(bucket->region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
    bool in_host = consists_of(name, LOWER_OR_DIGIT "-") && strlen(name) <= LONGEST_LABEL &&
                   name[0] != '-' && !g_str_has_suffix(name, "-");
    bucket->host = in_host ? g_strdup_printf("%s.s3.%s.%s", name, bucket->region, domain)
                           : g_strdup_printf("s3.%s.%s", bucket->region, domain);
    bucket->path = in_host ? g_strdup("") : g_strconcat("/", name, NULL);
    bucket->origin = g_strconcat("https://", bucket->host, NULL);
    bucket->id = g_strdup_printf("s3:%s/%s", domain, name);
}

static bool locate_at(S3Bucket *bucket, const char *name, const char *endpoint, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(endpoint, G_URI_FLAGS_ENCODED, NULL);
    const char *scheme = uri ? g_uri_get_scheme(uri) : "";
    if ((!g_str_equal(scheme, "http") && !g_str_equal(scheme, "https")) || !g_uri_get_host(uri) ||
        !*g_uri_get_host(uri) || g_uri_get_userinfo(uri) || g_uri_get_query(uri) ||
        g_uri_get_fragment(uri))
        return fail(error, CKPT_ERROR_USAGE,
                    "the S3 endpoint is not of the form http(s)://HOST[:PORT]; "
                    "correct --s3-endpoint or AWS_ENDPOINT_URL");
    int port = g_uri_get_port(uri);
    if (port == (g_str_equal(scheme, "http") ? 80 : 443))
        port = -1;
    bucket->origin =
        g_uri_join(G_URI_FLAGS_ENCODED, scheme, NULL, g_uri_get_host(uri), port, "", NULL, NULL);
    bucket->host = g_strdup(bucket->origin + strlen(scheme) + strlen("://"));
    bucket->path = g_build_path("/", "/", g_uri_get_path(uri), name, NULL);
    bucket->id = g_strconcat("s3:", bucket->host, bucket->path, NULL);
    return true;
}

S3Bucket *s3_bucket_new(const char *name, const StoreOptions *options, GError **error)
{
    if (!consists_of(name, NAME_CHARACTERS) || name[0] == '.')
        return fail_null(error, CKPT_ERROR_USAGE,
                         "an S3 source has no valid bucket name; write s3://BUCKET/PREFIX");
    g_autoptr(S3Bucket) bucket = g_atomic_rc_box_new0(S3Bucket);
    bucket->timeout = options->timeout;
    bucket->region = first_setting("AWS_REGION", "AWS_DEFAULT_REGION");
    if (!bucket->region)
        bucket->region = g_strdup("us-east-1");
    if (!consists_of(bucket->region, LOWER_OR_DIGIT G_CSET_A_2_Z "-_"))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "the S3 region is not a name such as us-east-1; correct AWS_REGION");
    g_autofree char *endpoint = choose_endpoint(options);
    if (!endpoint)
        locate_on_aws(bucket, name);
    else if (!locate_at(bucket, name, endpoint, error))
        return NULL;
    return g_steal_pointer(&bucket);
}

S3Bucket *s3_bucket_ref(S3Bucket *bucket)
{
    return g_atomic_rc_box_acquire(bucket);
}

static void bucket_clear(void *data)
{
    S3Bucket *bucket = data;
    g_free(bucket->origin);
    g_free(bucket->host);
    g_free(bucket->path);
    g_free(bucket->region);
    g_free(bucket->id);
}

void s3_bucket_unref(S3Bucket *bucket)
{
    g_atomic_rc_box_release_full(bucket, bucket_clear);
}

/* Of an error's body only plain words are repeated: its message may quote keys and tokens. */
static char *error_word(const HttpReply *reply, const char *path, const char *header)
{
    g_autofree char *word = header ? g_strdup(http_header(reply, header)) : NULL;
    if (!word)
        word = xml_find(reply->body->str, reply->body->len, path);
    bool plain = word && consists_of(word, NAME_CHARACTERS) && strlen(word) <= LONGEST_CODE;
    return plain ? g_steal_pointer(&word) : NULL;
}

static bool explain_denial(const char *code, const Credentials *credentials, GError **error)
{
    if (g_str_equal(code, "InvalidObjectState"))
        return fail(error, CKPT_ERROR_DENIED,
                    "the object is archived; restore it first (aws s3api restore-object)");
    if (g_str_equal(code, "RequestTimeTooSkewed"))
        return fail(error, CKPT_ERROR_DENIED,
                    "this machine's clock is too far from the store's; set the clock");
    if (g_str_equal(code, "AccessDenied"))
        return fail(error, CKPT_ERROR_DENIED,
                    "access denied; use a key that is allowed s3:ListBucket and s3:GetObject here");
    return fail(error, CKPT_ERROR_DENIED, "the store refused the key (%s); check %s", code,
                credentials->origin);
}

static bool explain(const S3Bucket *bucket, const S3Request *request, const HttpReply *reply,
                    const Credentials *credentials, Attempt *attempt, GError **error)
{
    long status = reply->status;
    g_autofree char *region = error_word(reply, "Error/Region", "x-amz-bucket-region");
    g_autofree char *code = error_word(reply, "Error/Code", NULL);
    if (!code)
        code = g_strdup_printf("HTTP %ld", status);
    if (http_status_is_transient(status) || g_str_equal(code, "RequestTimeout"))
        return fail(error, CKPT_ERROR_IO, "%s answered %s", bucket->host, code);

    attempt->hopeless = true;
    if (request->key && (status == 404 || status == 412 || status == 416))
        return fail(error, CKPT_ERROR_STALE, "was %s after it was listed; open it again",
                    status == 404 ? "deleted" : "replaced");
    if (g_str_equal(code, "NoSuchBucket"))
        return fail(error, CKPT_ERROR_IO, "no such bucket at %s; check its name and --s3-endpoint",
                    bucket->host);
    if (status == 401 || status == 403 || strstr(code, "Token"))
        return explain_denial(code, credentials, error);
    if (region && !g_str_equal(region, bucket->region))
        return fail(error, CKPT_ERROR_IO, "the bucket is not in the region %s; set AWS_REGION=%s",
                    bucket->region, region);
    return fail(error, CKPT_ERROR_IO, "%s answered %s; check --s3-endpoint and AWS_REGION",
                bucket->host, code);
}

static char *request_path(const S3Bucket *bucket, const char *key)
{
    if (!key)
        return g_strdup(*bucket->path ? bucket->path : "/");
    g_autofree char *encoded = http_escape(key, "/");
    return g_strconcat(bucket->path, "/", encoded, NULL);
}

HttpReply *s3_send(S3Bucket *bucket, const S3Request *request, Attempt *attempt, GError **error)
{
    g_autoptr(Credentials) credentials = credentials_get(error);
    if (!credentials)
        return NULL;
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    for (const char *const *header = request->headers; header && *header; header++)
        g_ptr_array_add(headers, g_strdup(*header));
    g_autofree char *path = request_path(bucket, request->key);
    const char *query = request->query ? request->query : "";
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    SigV4Request signing = {request->method, bucket->host, path, query, bucket->region, now};
    sigv4_sign(&signing, credentials, headers);

    g_autofree char *url = g_strconcat(bucket->origin, path, *query ? "?" : "", query, NULL);
    HttpRequest http = {.method = request->method,
                        .url = url,
                        .headers = headers,
                        .body = request->body,
                        .stream = request->stream};
    g_autoptr(HttpReply) reply = http_send(&http, attempt, error);
    if (reply && reply->status / 100 != 2) {
        explain(bucket, request, reply, credentials, attempt, error);
        return NULL;
    }
    return g_steal_pointer(&reply);
}
