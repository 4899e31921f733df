/*
 * Keeps a source's listings for as long as they count as fresh, and decides what an old one is
 * still good for when the store stops answering.
 */
#pragma once

#include "base/dir.h"

typedef struct ListingCache ListingCache;

/* `fresh_for` is in microseconds. With `allow_stale`, a failed listing gives the last good one. */
ListingCache *listing_cache_new(Dir *top, gint64 fresh_for, bool allow_stale);
/* Waits for the listings in flight. No Dir of the watch may be used afterwards. */
void listing_cache_free(ListingCache *watch);

/* A new reference to the source's top folder. */
Dir *listing_cache_open(ListingCache *watch);

/* Every folder is listed again before it is next used. */
void listing_cache_expire(ListingCache *watch);

/*
 * Whether the top folder can be listed, even if an old listing would do. Unless `is_patient`, it
 * waits only a moment for a silent store, and is then false with no error.
 */
bool listing_cache_check(ListingCache *watch, bool is_patient, GError **error);
