/* One of a mount's sources: a store, read through the caches. Any thread may call any of this. */
#pragma once

#include "base/access.h"
#include "cache/cache.h"
#include "source/listing_cache.h"

/* Takes `top`, and returns what is to stand for it. It runs for each lookup. */
typedef Dir *(*DirWrapper)(Dir *top, void *data);

typedef struct {
    char *name; /* The NAME of NAME=SOURCE, or "". */
    Dir *store; /* As store_open() gave it. */
    const Health *health;
    ListingCache *listings;
    /* Private. */
    DirWrapper wrap;
    void *wrap_data;
} Source;

/* Splits "NAME=ADDRESS" or "ADDRESS", and returns NAME or "". Fails with USAGE. */
char *source_parse(const char *given, const char **address, GError **error);

/* A listing is reused for `max_age` seconds. `cache` must outlive the source. */
Source *source_new(const char *name, Dir *store, Cache *cache, double max_age);
void source_free(Source *source);

/* Shows the source through a wrapper. Only before it is used. */
void source_wrap(Source *source, DirWrapper wrap, void *data);
/* Every folder is listed again before it is next used. */
void source_expire(const Source *source);

/* Of its own top folder. */
Access source_access(const Source *source);

/* The top of the tree as this source has it, for one lookup. */
Dir *source_open(const Source *source, Lookup *lookup);
