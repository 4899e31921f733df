/* One version of an object, read by ranges. */
#pragma once

#include "store/s3/bucket.h"

/* `entry` is in `dir`, whose keys start with `prefix`. */
Blob *s3_blob_new(S3Bucket *bucket, const Dir *dir, const char *prefix, const Entry *entry);
