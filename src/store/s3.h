/* A prefix in an S3 bucket as a folder. Its blobs are remote (see remote.h). */
#pragma once

#include "store/store.h"

/* As store_open(). `location` is "BUCKET" or "BUCKET/PREFIX", not encoded. */
Dir *s3_open(const char *location, const StoreOptions *options, GError **error);
