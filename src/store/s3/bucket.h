/* Where a bucket is, and signed requests to it. Any thread may use it. */
#pragma once

#include "store/aws/credentials_cache.h"
#include "store/s3/address.h"
#include "store/store.h"

typedef struct {
    char *name;
    AwsEndpoint *endpoint;   /* NULL for AWS's public one, which depends on the region. */
    const char *aws_service; /* "s3", or its variant for FIPS or IPv6. Interned. */
    bool may_be_in_host;     /* If the store demands it. */
    /* The store may correct these three. */
    _Atomic bool in_host;         /* The name goes into the host, not into the path. */
    const char *_Atomic region;   /* Interned. */
    _Atomic int64_t clock_offset; /* See aws_correct_clock(). */
    _Atomic bool answered;        /* A request has succeeded, so the address is right. */
    bool requester_pays;
    GPtrArray *object_headers;     /* For each new object: its encryption and its class. */
    char *ca_bundle;               /* May be NULL. */
    CredentialsCache *credentials; /* NULL if requests go unsigned. */
    char *id; /* The same whatever the region, the keys and the style of address. */
    double timeout;
} S3Bucket;

/* Reads AWS's config files, but makes no request to the store. */
S3Bucket *s3_bucket_new(const S3Source *source, const StoreOptions *options, GError **error);
S3Bucket *s3_bucket_ref(S3Bucket *bucket);
void s3_bucket_unref(S3Bucket *bucket);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(S3Bucket, s3_bucket_unref)

/* The bucket's own address, were it in `region`. A key follows its path after a slash. */
AwsEndpoint *s3_bucket_address(const S3Bucket *bucket, const char *region);

/* Whether it is safe in a host's name and in a signature. Accepts NULL. */
bool s3_is_region(const char *text);

typedef struct {
    const char *method;
    const char *key;            /* Not encoded. NULL for the bucket itself. */
    const char *query;          /* As in SigV4Request. May be NULL. */
    const char *const *headers; /* "lower-case-name: value", ending with NULL. May be NULL. */
    GBytes *body;               /* As in HttpRequest. */
    const HttpStream *stream;
    const HttpContent *content;
    bool is_slow;    /* As in HttpRequest. */
    char **location; /* Gets the address to which a read is redirected. NULL to refuse that. */
    long *status;    /* Gets that of a refusal, and 501 for NotImplemented. May be NULL. */
} S3Request;

#define S3_OVERTAKEN "was written by someone else during the upload"

/*
 * One attempt, freshly signed. It is sent again if the store names another region, time or style of
 * address, or if keys that it refuses can be renewed. Any status but 2xx is an error, except for a
 * redirect that was asked for; an object that is gone is STALE.
 */
HttpReply *s3_send(S3Bucket *bucket, const S3Request *request, Attempt *attempt, GError **error);
