/* Opens a source by its address. One table maps each scheme to its store. */
#pragma once

#include "base/dir.h"

typedef struct {
    /* NULL to take them from the environment or the profile. */
    const char *s3_endpoint, *s3_profile, *s3_region, *s3_addressing, *s3_ca_bundle;
    bool no_sign_request;
    double timeout;   /* Seconds that one operation keeps retrying without progress. */
    bool may_be_down; /* A store that is out of reach is opened all the same, with a warning. */
} StoreOptions;

/*
 * Returns the source's top folder, after one request to prove that it can be listed; the error of
 * a source that cannot be is one line that says what to do. `options` is copied.
 * A Dir that is not `local` asks its store on every call: put a cache on top.
 */
Dir *store_open(const char *source, const StoreOptions *options, GError **error);

/* For stores: how long that first request is retried, and what comes of its *failure. */
double store_probe_timeout(const StoreOptions *options);
bool store_judge_probe(const StoreOptions *options, bool is_outage, GError **failure,
                       GError **error);
