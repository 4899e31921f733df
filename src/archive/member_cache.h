/* Scans an archive of any kind, once per version: the outcome is remembered in the cache. */
#pragma once

#include "archive/member_list.h"
#include "cache/cache.h"

/* For a compressed tar this decodes all of it. */
Scan *scanning_run(Blob *file, Cache *cache, GError **error);

/* Whether scanning_run() would answer from the cache. */
bool scanning_is_remembered(Blob *file, Cache *cache);
