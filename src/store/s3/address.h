/* The spelling of an S3 source: s3://[SETTING[+SETTING...]@]BUCKET[/PREFIX] */
#pragma once

#include "base/error.h"

typedef struct {
    char *bucket;
    char *path; /* "", or "/PREFIX" with no final slash. */
    /* What the source sets for itself; NULL or false otherwise. */
    char *endpoint, *profile, *region, *addressing, *ca_bundle;
    bool no_sign_request;
} S3Source;

/* `location` is what follows "s3://". Fails with USAGE, quoting nothing: it may hold a secret. */
S3Source *s3_source_parse(const char *location, GError **error);
void s3_source_free(S3Source *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(S3Source, s3_source_free)
