/* Opens a source by its address. One table maps each scheme to its store. */
#pragma once

#include "base/dir.h"

typedef struct {
    /* NULL to take them from the environment or the profile. */
    const char *s3_endpoint, *s3_profile, *s3_region, *s3_addressing, *s3_ca_bundle;
    bool no_sign_request;
    double timeout; /* Seconds that one operation keeps retrying without progress. */
} StoreOptions;

/*
 * Returns the source's top folder, after one request to prove that it can be listed; the error of
 * a source that cannot be is one line that says what to do. `options` is copied.
 * A Dir that is not `local` asks its store on every call: put a cache on top.
 */
Dir *store_open(const char *source, const StoreOptions *options, GError **error);
