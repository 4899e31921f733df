/* A prefix in an S3 bucket as a folder. Its blobs are remote (see remote.h). */
#pragma once

#include "store/store.h"

/* As store_open(). s3_source.h has the spelling of `location`. */
Dir *s3_open(const char *location, const StoreOptions *options, GError **error);
