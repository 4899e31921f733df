/* Where a bucket is, and signed requests to it. Immutable, so any thread may use it. */
#pragma once

#include "http/http.h"
#include "store/store.h"

typedef struct {
    char *origin; /* "https://host:port" */
    char *host;   /* "host:port" */
    char *path;   /* Encoded, with no final slash: "/bucket", or "" if the host names the bucket. */
    char *region;
    char *id; /* The same whatever the region and the style of address. */
    double timeout;
} S3Bucket;

/* Makes no request. */
S3Bucket *s3_bucket_new(const char *name, const StoreOptions *options, GError **error);
S3Bucket *s3_bucket_ref(S3Bucket *bucket);
void s3_bucket_unref(S3Bucket *bucket);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(S3Bucket, s3_bucket_unref)

typedef struct {
    const char *method;
    const char *key;            /* Not encoded. NULL for the bucket itself. */
    const char *query;          /* As in SigV4Request. May be NULL. */
    const char *const *headers; /* "lower-case-name: value", ending with NULL. May be NULL. */
    GBytes *body;               /* As in HttpRequest. */
    const HttpStream *stream;
} S3Request;

/* One attempt, freshly signed. Any status but 2xx is an error; an object that is gone is STALE. */
HttpReply *s3_send(S3Bucket *bucket, const S3Request *request, Attempt *attempt, GError **error);
