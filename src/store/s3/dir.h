/* A prefix in an S3 bucket as a folder. Its blobs are remote (see store/remote_blob.h). */
#pragma once

#include "store/s3/bucket.h"

/* As in StoreKind. address.h has the spelling of `location`. */
Dir *s3_open(const char *scheme, const char *location, const StoreOptions *options, GError **error);

/* `dir` is on S3. Both are borrowed; the prefix is empty or ends with a slash. */
S3Bucket *s3_locate(Dir *dir, const char **prefix);

/* Of any store's top folder: whether it is a prefix that S3 said was empty when it was opened. */
bool s3_prefix_was_empty(const Dir *top);
/* Whether it is a folder on S3. */
bool s3_is_dir(const Dir *dir);
