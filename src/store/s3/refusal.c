#include "store/s3/refusal.h"

typedef struct {
    const S3Bucket *bucket;
    const S3Request *request;
    long status;
    const char *code; /* Or "HTTP 403". */
    const char *said; /* The code and the store's message. */
    const char *body;
} Refusal;

static const char *missing_rights(const Refusal *refusal)
{
    if (strstr(refusal->said, "kms:"))
        return "kms:Decrypt and, to upload, kms:GenerateDataKey";
    if (g_str_equal(refusal->request->method, "DELETE") && !refusal->request->query)
        return "s3:DeleteObject";
    return strstr("GET HEAD", refusal->request->method)
               ? "s3:ListBucket and s3:GetObject"
               : "s3:PutObject and s3:AbortMultipartUpload";
}

static bool explain_denial(const Refusal *refusal, GError **error)
{
    const char *code = refusal->code, *said = refusal->said;
    if (g_str_equal(code, "InvalidObjectState"))
        return fail(error, CKPT_ERROR_DENIED,
                    "the object is archived (%s); restore it first (aws s3api restore-object)",
                    said);
    if (g_str_equal(code, "RequestTimeTooSkewed"))
        return fail(error, CKPT_ERROR_DENIED,
                    "this machine's clock is too far from the store's (%s); set the clock", said);
    if (!refusal->bucket->credentials)
        return fail(
            error, CKPT_ERROR_DENIED,
            "access denied (%s), as this is not public; leave out no-sign-request and use keys",
            said);
    const char *origin = credentials_cache_origin(refusal->bucket->credentials);
    if (!g_str_equal(code, "AccessDenied") && !g_str_has_prefix(code, "KMS."))
        return fail(error, CKPT_ERROR_DENIED, "the store refused the key (%s); check %s", said,
                    origin);
    bool writes = refusal->request->content || refusal->request->body;
    return fail(error, CKPT_ERROR_DENIED,
                "access denied to the key from %s (%s); use a key that is allowed %s here, and %s "
                "if the bucket demands it",
                origin, said, missing_rights(refusal), writes ? "--s3-sse" : "--s3-requester-pays");
}

static bool explain(const Refusal *refusal, GError **error)
{
    const S3Request *request = refusal->request;
    const char *code = refusal->code, *said = refusal->said, *region = refusal->bucket->region;
    long status = refusal->status;
    g_autoptr(AwsEndpoint) address = s3_bucket_address(refusal->bucket, region);
    const char *host = address->authority;
    bool writes = request->content || request->body;
    if (writes && (status == 412 || g_str_equal(code, "ConditionalRequestConflict")))
        return fail(error, CKPT_ERROR_STALE, S3_OVERTAKEN);
    if (g_str_equal(code, "NoSuchBucket"))
        return fail(error, CKPT_ERROR_IO,
                    "no such bucket at %s (%s); check its name and --s3-endpoint", host, said);
    /* MinIO answers 404, which otherwise speaks of the object. */
    if (strstr(refusal->body, "<Code>kms:KeyNotFound<"))
        return fail(error, CKPT_ERROR_DENIED,
                    "%s has no such KMS key (%s); check --s3-sse-kms-key-id", host, said);
    if (request->key && (status == 404 || status == 412 || status == 416))
        return fail(error, CKPT_ERROR_STALE, "was %s after it was listed; open it again",
                    status == 404 ? "deleted" : "replaced");
    if (status == 401 || status == 403 || strstr(code, "Token") || g_str_has_prefix(code, "KMS."))
        return explain_denial(refusal, error);
    if (status == 407)
        return fail(error, CKPT_ERROR_IO, "the proxy wants a password; put it in http_proxy");
    if (writes)
        return fail(error, CKPT_ERROR_IO,
                    "%s refused the upload (%s); check the bucket's quota and rules, --s3-sse and "
                    "--s3-storage-class",
                    host, said);
    return fail(error, CKPT_ERROR_IO,
                "%s answered %s for the region %s; check --s3-endpoint, --s3-region and "
                "--s3-addressing",
                host, said, region);
}

/* A gateway that has lost its store answers 404 or the like, which says nothing of the object. */
static bool is_foreign(const Refusal *refusal)
{
    long status = refusal->status;
    return !aws_is_word(refusal->code) && refusal->bucket->answered &&
           g_str_equal(refusal->request->method, "GET") &&
           (status / 100 == 3 || status == 400 || status == 404);
}

bool s3_explain_refusal(const S3Bucket *bucket, const S3Request *request, const Credentials *keys,
                        const HttpReply *reply, Attempt *attempt, GError **error)
{
    g_autofree char *code = aws_reply_code(reply, "Error");
    g_autofree char *said = aws_reply_quote(reply, "Error", keys ? keys->token : NULL);
    Refusal refusal = {bucket, request, reply->status, code, said, reply->body->str};
    if (request->status)
        *request->status = g_str_equal(code, "NotImplemented") ? 501 : reply->status;
    if (aws_is_transient(reply, code) || is_foreign(&refusal)) {
        g_autoptr(AwsEndpoint) address = s3_bucket_address(bucket, bucket->region);
        return fail(error, CKPT_ERROR_IO, "%s answered %s", address->authority, said);
    }
    attempt->permanent = true;
    return explain(&refusal, error);
}
