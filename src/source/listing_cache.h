/* Keeps a source's listings: to reuse while they are fresh, and to fall back on in an outage. */
#pragma once

#include "base/dir.h"
#include "cache/health.h"
#include "source/lookup_state.h"

typedef struct ListingCache ListingCache;

/*
 * `top` shows `store`, at `path` in the tree. `max_age` is in microseconds. It keeps `service` up
 * to date, which must outlive it.
 */
ListingCache *listing_cache_new(Dir *top, Dir *store, const char *path, gint64 max_age,
                                Service *service);
/* Waits for the listings in flight. None of its Dirs may be listed afterwards. */
void listing_cache_free(ListingCache *cache);

/* The source's top folder. It and all below it are listed as the lookup's plan says. */
Dir *listing_cache_open(ListingCache *cache, Lookup *lookup);

/* The last good listing of the folder with that id, whatever its age; or NULL. Asks no store. */
Listing *listing_cache_peek(ListingCache *cache, const char *id);

/* Every folder is listed again before it is next used. */
void listing_cache_expire(ListingCache *cache);

/*
 * Whether the top folder can be listed, even if an old listing would do. Unless it `waits`, a store
 * that has stalled gives false with no error.
 */
bool listing_cache_check(ListingCache *cache, bool waits, GError **error);
