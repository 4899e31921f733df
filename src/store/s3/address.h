/* The spelling of an S3 source: s3://[SETTING[+SETTING...]@]BUCKET[/PREFIX] */
#pragma once

#include "store/store.h"

typedef struct {
    char *bucket;
    char *path; /* "", or "/PREFIX" with no final slash. */
    S3Options own;
} S3Source;

/* Without its "s3-", each is also a source's setting. */
extern const StoreOption s3_options[];

/* `location` is what follows "s3://". Fails with USAGE, quoting nothing: it may hold a secret. */
S3Source *s3_source_parse(const char *location, GError **error);
void s3_source_free(S3Source *source);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(S3Source, s3_source_free)
