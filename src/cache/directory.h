/*
 * The cache's private folder: files named by key, within a capacity that all mounts of it share.
 * It knows nothing of what the files hold, and any of them may vanish or be damaged at any time.
 * Any thread may use it. A descriptor is held only for the length of one call.
 */
#pragma once

#include "cache/segment.h"

typedef struct CacheDir CacheDir;

/* Arguments as in CacheOptions. A folder that cannot be used holds nothing and takes nothing. */
CacheDir *cache_dir_open(const char *path, int64_t capacity);
void cache_dir_close(CacheDir *folder);

/* The bytes that it can hold; 0 while writing fails. */
uint64_t cache_dir_room(CacheDir *folder);
/* About how many it does hold. */
uint64_t cache_dir_used(CacheDir *folder);
const char *cache_dir_path(const CacheDir *folder);

/* Opens a file for reading, and counts that as a use. The caller closes it. -1 if there is none. */
int cache_dir_use(CacheDir *folder, CacheKey key);
/* The same, but it does not count. */
int cache_dir_peek(CacheDir *folder, CacheKey key);

typedef struct {
    const void *bytes;
    size_t len;
    uint64_t offset;
} PageRange;

/* Writes the extents in order, creating the file and evicting others as needed. */
bool cache_dir_write(CacheDir *folder, CacheKey key, const PageRange *extents, size_t count);

void cache_dir_remove(CacheDir *folder, CacheKey key);
