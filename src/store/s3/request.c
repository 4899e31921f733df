/* Sends a request to a bucket, and makes sense of a refusal. */
#include "store/s3/bucket.h"

#include "store/aws/sigv4.h"

/* A request as it was last sent. */
typedef struct {
    S3Bucket *bucket;
    const S3Request *request;
    const char *region;
    Credentials *keys;   /* NULL if it goes unsigned. */
    bool moved, renewed; /* Each is tried once. */
} Call;

static void call_clear(Call *call)
{
    g_clear_pointer(&call->keys, credentials_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Call, call_clear)

static char *request_path(const AwsEndpoint *address, const char *key)
{
    if (!key)
        return g_strdup(*address->path ? address->path : "/");
    g_autofree char *encoded = http_escape(key, "/");
    return g_strconcat(address->path, "/", encoded, NULL);
}

static HttpReply *send_once(const Call *call, Attempt *attempt, GError **error)
{
    const S3Request *request = call->request;
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    for (const char *const *header = request->headers; header && *header; header++)
        g_ptr_array_add(headers, g_strdup(*header));
    g_autoptr(AwsEndpoint) address = s3_bucket_address(call->bucket, call->region);
    g_autofree char *path = request_path(address, request->key);
    const char *query = request->query ? request->query : "";
    if (call->keys) {
        g_autoptr(GDateTime) now = g_date_time_new_now_utc();
        SigV4Request signing = {.method = request->method,
                                .host = address->authority,
                                .path = path,
                                .query = query,
                                .region = call->region,
                                .time = now,
                                .service = "s3"};
        sigv4_sign(&signing, call->keys, headers);
    }
    g_autofree char *url = g_strconcat(address->scheme, "://", address->authority, path,
                                       *query ? "?" : "", query, NULL);
    HttpRequest http = {.method = request->method,
                        .url = url,
                        .headers = headers,
                        .body = request->body,
                        .content = request->content,
                        .stream = request->stream,
                        .ca_bundle = call->bucket->ca_bundle};
    return aws_send(&http, attempt, error);
}

/* Only the region is taken from a redirect, never the address: the keys' token would follow it. */
static bool follow_region(Call *call, const HttpReply *reply)
{
    if (call->moved || (reply->status / 100 != 3 && reply->status != 400))
        return false;
    g_autofree char *in_body = aws_reply_word(reply, "Error/Region");
    const char *in_header = http_header(reply, "x-amz-bucket-region");
    const char *region = in_header ? in_header : in_body;
    if (!s3_is_region(region) || g_str_equal(region, call->region))
        return false;
    call->region = g_intern_string(region);
    call->bucket->region = call->region;
    call->moved = true;
    return true;
}

/* Stores do not agree on a code for keys that have run out, and a reply to HEAD has none. */
static bool may_blame_keys(const Call *call, const HttpReply *reply, const char *code)
{
    static const char *const codes[] = {"InvalidAccessKeyId", "SignatureDoesNotMatch", NULL};
    if (reply->status != 400 && reply->status != 401 && reply->status != 403)
        return false;
    bool has_expired = call->keys->expires && call->keys->expires <= g_get_real_time();
    return has_expired || strstr(code, "Token") || g_strv_contains(codes, code) ||
           (call->keys->token && reply->body->len == 0);
}

static bool explain_denial(const Call *call, const char *code, GError **error)
{
    if (g_str_equal(code, "InvalidObjectState"))
        return fail(error, CKPT_ERROR_DENIED,
                    "the object is archived; restore it first (aws s3api restore-object)");
    if (g_str_equal(code, "RequestTimeTooSkewed"))
        return fail(error, CKPT_ERROR_DENIED,
                    "this machine's clock is too far from the store's; set the clock");
    if (!call->keys)
        return fail(error, CKPT_ERROR_DENIED,
                    "access denied, as this is not public; leave out no-sign-request and use keys");
    const char *origin = credentials_cache_origin(call->bucket->credentials);
    bool writes = !strstr("GET HEAD", call->request->method);
    if (g_str_equal(code, "AccessDenied"))
        return fail(error, CKPT_ERROR_DENIED,
                    "access denied to the key from %s; use a key that is allowed %s here", origin,
                    writes ? "s3:PutObject and s3:AbortMultipartUpload"
                           : "s3:ListBucket and s3:GetObject");
    return fail(error, CKPT_ERROR_DENIED, "the store refused the key (%s); check %s", code, origin);
}

/* A gateway that has lost its store answers 404 or the like, which says nothing of the object. */
static bool is_foreign(const Call *call, const HttpReply *reply)
{
    long status = reply->status;
    g_autofree char *code = aws_reply_word(reply, "Error/Code");
    return !code && call->bucket->answered && g_str_equal(call->request->method, "GET") &&
           (status / 100 == 3 || status == 400 || status == 404);
}

static bool explain(const Call *call, const HttpReply *reply, const char *code, Attempt *attempt,
                    GError **error)
{
    long status = reply->status;
    g_autoptr(AwsEndpoint) address = s3_bucket_address(call->bucket, call->region);
    const char *host = address->authority;
    if (http_status_is_transient(status) || is_foreign(call, reply) ||
        g_str_equal(code, "RequestTimeout") || g_str_equal(code, "BadDigest") ||
        g_str_equal(code, "IncompleteBody"))
        return fail(error, CKPT_ERROR_IO, "%s answered %s", host, code);

    attempt->permanent = true;
    bool writes = call->request->content || call->request->body;
    if (writes && (status == 412 || g_str_equal(code, "ConditionalRequestConflict")))
        return fail(error, CKPT_ERROR_STALE, "was written by someone else during the upload");
    if (call->request->key && !g_str_equal(code, "NoSuchBucket") &&
        (status == 404 || status == 412 || status == 416))
        return fail(error, CKPT_ERROR_STALE, "was %s after it was listed; open it again",
                    status == 404 ? "deleted" : "replaced");
    if (g_str_equal(code, "NoSuchBucket"))
        return fail(error, CKPT_ERROR_IO, "no such bucket at %s; check its name and --s3-endpoint",
                    host);
    if (status == 401 || status == 403 || strstr(code, "Token"))
        return explain_denial(call, code, error);
    if (writes && status != 407)
        return fail(error, CKPT_ERROR_IO,
                    "%s refused the upload (%s); check the bucket's quota and rules, and that the "
                    "store has conditional writes",
                    host, code);
    if (status == 407)
        return fail(error, CKPT_ERROR_IO, "the proxy wants a password; put it in http_proxy");
    return fail(error, CKPT_ERROR_IO,
                "%s answered %s for the region %s; check --s3-endpoint, --s3-region and "
                "--s3-addressing",
                host, code, call->region);
}

/* True if the call has been put right and is worth sending again. */
static bool recover(Call *call, const HttpReply *reply, Attempt *attempt, GError **error)
{
    if (follow_region(call, reply))
        return true;
    g_autofree char *code = aws_reply_code(reply, "Error/Code");
    if (!call->keys || call->renewed || !may_blame_keys(call, reply, code))
        return explain(call, reply, code, attempt, error);
    g_autoptr(Credentials) refused = g_steal_pointer(&call->keys);
    call->keys = credentials_cache_get(call->bucket->credentials, refused, attempt, error);
    call->renewed = true;
    if (!call->keys)
        return false;
    return !credentials_equal(call->keys, refused) || explain(call, reply, code, attempt, error);
}

HttpReply *s3_send(S3Bucket *bucket, const S3Request *request, Attempt *attempt, GError **error)
{
    g_auto(Call) call = {.bucket = bucket, .request = request, .region = bucket->region};
    if (bucket->credentials) {
        call.keys = credentials_cache_get(bucket->credentials, NULL, attempt, error);
        if (!call.keys)
            return NULL;
    }
    for (;;) {
        g_autoptr(HttpReply) reply = send_once(&call, attempt, error);
        if (!reply)
            return NULL;
        if (reply->status / 100 == 2) {
            bucket->answered = true;
            return g_steal_pointer(&reply);
        }
        if (!recover(&call, reply, attempt, error))
            return NULL;
    }
}
