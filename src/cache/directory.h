/*
 * The cache's private folder: files named by key, within a capacity that all mounts of it share.
 * It knows nothing of what the files hold, and any of them may vanish or be damaged at any time.
 * Any thread may use it. A descriptor is held only for the length of one call.
 */
#pragma once

#include "cache/segment.h"

typedef struct Folder Folder;

/* Arguments as for cache_open(). A folder that cannot be used holds nothing and takes nothing. */
Folder *folder_open(const char *path, int64_t capacity);
void folder_close(Folder *folder);

/* The bytes that it can hold; 0 while writing fails. */
uint64_t folder_room(Folder *folder);
/* About how many it does hold. */
uint64_t folder_used(Folder *folder);
const char *folder_path(const Folder *folder);

/* Opens a file for reading, and counts that as a use. The caller closes it. -1 if there is none. */
int folder_use(Folder *folder, CacheKey key);
/* The same, but it does not count. */
int folder_peek(Folder *folder, CacheKey key);

typedef struct {
    const void *bytes;
    size_t len;
    uint64_t offset;
} Extent;

/* Writes the extents in order, creating the file and evicting others as needed. */
bool folder_write(Folder *folder, CacheKey key, const Extent *extents, size_t count);

void folder_remove(Folder *folder, CacheKey key);
