/* The kinds of store: one table maps each scheme to its code and its options. */
#pragma once

#include "base/access.h"
#include "store/s3/options.h"
#include "store/upload_target.h"

typedef struct {
    S3Options s3;
    double timeout;   /* Seconds that one operation keeps retrying without progress. */
    bool may_be_down; /* A store that is out of reach is opened all the same, with a warning. */
} StoreOptions;

typedef struct {
    const char *name;
    const char *value_name; /* NULL for a bool; else the field is a string, and "FILE" a path. */
    size_t offset;          /* In StoreOptions. */
    const char *help;
} StoreOption;

typedef struct {
    const char *scheme;
    /* `location` is what follows "://". The folder's name starts with the scheme too. */
    Dir *(*open)(const char *scheme, const char *location, const StoreOptions *options,
                 GError **error);
    Target *(*open_target)(Dir *top);     /* NULL if it cannot be written to. */
    const StoreOption *options;           /* Ends with an empty row. May be NULL. */
    uint32_t (*top_mode)(const Dir *top); /* NULL if its folders have no modes. */
} StoreKind;

extern const StoreKind store_kinds[]; /* Ends with an empty row. */

/*
 * Returns the source's top folder, after one request to prove that it can be listed; the error of
 * a source that cannot be is one line that says what to do. `options` is copied.
 * A Dir that is not `local` asks its store on every call: put a cache on top.
 */
Dir *store_open(const char *source, const StoreOptions *options, GError **error);
/* The owner and mode of what store_open() gave. It never waits. */
Access store_top_access(const Dir *top);
/* `top` comes from store_open(). Fails with USAGE if its store cannot be written to. */
Target *store_open_target(Dir *top, GError **error);

/* For stores: that first request. */
typedef struct {
    RetryStep step;
    void *data;
    unsigned hosts;               /* How many the step tries in turn. */
    const char *address, *remedy; /* For when none of them can be reached. */
    /* Private. */
    unsigned unreachable; /* Tries in a row that made no connection. */
    bool is_outage;       /* The last failure may pass. */
} StoreProbe;
bool store_probe(const Dir *top, const StoreOptions *options, StoreProbe *probe, GError **error);
