/* Sends a request to a bucket, and again if a refusal shows what to put right. */
#include "store/s3/bucket.h"

#include "store/aws/sigv4.h"
#include "store/s3/refusal.h"

/* A request as it was last sent. */
typedef struct {
    S3Bucket *bucket;
    const S3Request *request;
    const char *region;
    Credentials *keys; /* NULL if it goes unsigned. */
    int64_t clock_offset;
    bool moved, restyled, retimed, renewed; /* Each is tried once. */
} SentRequest;

static void call_clear(SentRequest *call)
{
    g_clear_pointer(&call->keys, credentials_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SentRequest, call_clear)

static char *request_path(const AwsEndpoint *address, const char *key)
{
    if (!key)
        return g_strdup(*address->path ? address->path : "/");
    g_autofree char *encoded = http_escape(key, "/");
    return g_strconcat(address->path, "/", encoded, NULL);
}

/* A whole PUT, a copy or the start of a multipart upload. */
static bool creates_object(const S3Request *request)
{
    return request->query ? g_str_equal(request->query, "uploads=")
                          : g_str_equal(request->method, "PUT");
}

static GPtrArray *make_headers(const S3Bucket *bucket, const S3Request *request)
{
    GPtrArray *headers = g_ptr_array_new_with_free_func(g_free);
    for (const char *const *header = request->headers; header && *header; header++)
        g_ptr_array_add(headers, g_strdup(*header));
    /* Or libcurl would call a body a form, in a header that is not signed. */
    if (request->body || request->content)
        g_ptr_array_add(headers, g_strdup(request->body && g_bytes_get_size(request->body)
                                              ? "content-type: application/xml"
                                              : "content-type: application/octet-stream"));
    if (bucket->requester_pays)
        g_ptr_array_add(headers, g_strdup("x-amz-request-payer: requester"));
    for (guint i = 0; creates_object(request) && i < bucket->object_headers->len; i++)
        g_ptr_array_add(headers, g_strdup(bucket->object_headers->pdata[i]));
    return headers;
}

static HttpReply *send_once(const SentRequest *call, Attempt *attempt, GError **error)
{
    const S3Request *request = call->request;
    g_autoptr(GPtrArray) headers = make_headers(call->bucket, request);
    g_autoptr(AwsEndpoint) address = s3_bucket_address(call->bucket, call->region);
    g_autofree char *path = request_path(address, request->key);
    const char *query = request->query ? request->query : "";
    if (call->keys) {
        g_autoptr(GDateTime) now = aws_now(call->clock_offset);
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
                        .is_slow = request->is_slow,
                        .ca_bundle = call->bucket->ca_bundle};
    g_autoptr(HttpReply) reply = aws_send(&http, attempt, error);
    if (reply && request->location && http_is_redirect(reply) &&
        !http_header(reply, "x-amz-bucket-region") &&
        !(*request->location = http_redirect(reply, url, error)))
        return NULL;
    return g_steal_pointer(&reply);
}

/* A signed request takes only the region from a redirect: the keys' token would follow an address.
 */
static bool follow_region(SentRequest *call, const HttpReply *reply)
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
static bool may_blame_keys(const SentRequest *call, const HttpReply *reply, const char *code)
{
    static const char *const codes[] = {"InvalidAccessKeyId", "SignatureDoesNotMatch", NULL};
    if (reply->status != 400 && reply->status != 401 && reply->status != 403)
        return false;
    bool has_expired = call->keys->expires && call->keys->expires <= g_get_real_time();
    return has_expired || strstr(code, "Token") || g_strv_contains(codes, code) ||
           (call->keys->token && reply->body->len == 0);
}

static bool follow_style(SentRequest *call, const char *code)
{
    if (call->restyled || !call->bucket->may_be_in_host || !g_str_has_prefix(code, "PathStyle"))
        return false;
    call->bucket->in_host = true;
    call->restyled = true;
    return true;
}

static bool follow_clock(SentRequest *call, const HttpReply *reply)
{
    if (call->retimed || !call->keys || !aws_correct_clock(reply, &call->clock_offset))
        return false;
    call->bucket->clock_offset = call->clock_offset;
    call->retimed = true;
    return true;
}

/* True if the call has been put right and is worth sending again. */
static bool recover(SentRequest *call, const HttpReply *reply, Attempt *attempt, GError **error)
{
    g_autofree char *code = aws_reply_code(reply, "Error");
    if (follow_region(call, reply) || follow_style(call, code) || follow_clock(call, reply))
        return true;
    if (call->keys && !call->renewed && may_blame_keys(call, reply, code)) {
        g_autoptr(Credentials) refused = g_steal_pointer(&call->keys);
        call->keys = credentials_cache_get(call->bucket->credentials, refused, attempt, error);
        call->renewed = true;
        if (!call->keys || !credentials_equal(call->keys, refused))
            return call->keys != NULL;
    }
    return s3_explain_refusal(call->bucket, call->request, call->keys, reply, attempt, error);
}

HttpReply *s3_send(S3Bucket *bucket, const S3Request *request, Attempt *attempt, GError **error)
{
    g_auto(SentRequest) call = {.bucket = bucket,
                                .request = request,
                                .region = bucket->region,
                                .clock_offset = bucket->clock_offset};
    if (bucket->credentials) {
        call.keys = credentials_cache_get(bucket->credentials, NULL, attempt, error);
        if (!call.keys)
            return NULL;
    }
    for (;;) {
        g_autoptr(HttpReply) reply = send_once(&call, attempt, error);
        if (!reply)
            return NULL;
        if (reply->status / 100 == 2 || (request->location && *request->location)) {
            bucket->answered = true;
            return g_steal_pointer(&reply);
        }
        if (!recover(&call, reply, attempt, error))
            return NULL;
    }
}
