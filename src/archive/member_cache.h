/* Scans an archive of any kind, once per version: the outcome is remembered in the cache. */
#pragma once

#include "archive/member_list.h"
#include "cache/cache.h"

/* For a compressed tar this decodes all of it. */
MemberList *member_cache_get(Blob *file, Cache *cache, GError **error);

/* Whether member_cache_get() would answer from the cache. */
bool member_cache_has(Blob *file, Cache *cache);
