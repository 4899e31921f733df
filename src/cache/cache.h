/*
 * Remote bytes and metadata on local disk, shared between mounts.
 * It is only a cache: one that is lost, damaged, full or read-only costs time, never correctness.
 */
#pragma once

#include "base/dir.h"
#include "cache/health.h"

typedef struct Cache Cache;

/* A NULL path and a negative size choose the default. */
typedef struct {
    char *path;
    int64_t capacity;
    int64_t buffer_size; /* The most memory for pages that the disk has not taken yet. */
} CacheOptions;

/* Never fails: with a folder that cannot be used it logs a warning and works from memory alone. */
Cache *cache_open(const CacheOptions *options);
/* Ends the transfers and waits for their threads. No blob of this cache may be read afterwards. */
void cache_close(Cache *cache);

/*
 * `remote` with every blob below it read through the cache. Listings pass straight through.
 * Each source gets transfers of its own, so that one that stalls holds up no other.
 */
Dir *cache_wrap(Cache *cache, Dir *remote);

/* The record of the source whose top folder is `remote`. It lives as long as the cache. */
Health *cache_health(Cache *cache, const Dir *remote);

/* Waits until the disk has what the cache holds now. Fails only as context_wait() does. */
bool cache_flush(Cache *cache, GError **error);

/* No request to a store crosses a multiple of this. */
#define CACHE_SEGMENT ((uint64_t)8 << 20)

/* How many bytes the cache can hold at present; readahead must stay well within it. */
uint64_t cache_room(Cache *cache);

typedef struct {
    const char *path;    /* Borrowed. */
    uint64_t used, room; /* Of the folder, which other mounts may share. */
    uint64_t unwritten;  /* In memory, until the disk takes them. */
    /* Since it was opened: bytes of reads that did not, and did, wait for a store; bytes fetched.
     */
    uint64_t hit, missed, fetched;
    uint64_t running, queued, failed; /* Transfers. */
} CacheFigures;

CacheFigures cache_figures(Cache *cache);

/* Bytes that were costly to make, such as a decoded stream, go in and out in whole units. */
#define CACHE_UNIT ((size_t)64 << 10)
/* `id` names the version of what they are; `len` and `offset` are multiples of the unit. */
void cache_put(Cache *cache, const char *id, const void *bytes, size_t len, uint64_t offset);
/* Any range of them. False, with `buf` overwritten, unless all of it is there. */
bool cache_get(Cache *cache, const char *id, void *buf, size_t len, uint64_t offset);
/* How many bytes of the range seem to be there, also for a remote blob. It does not count as a use.
 */
uint64_t cache_holds(Cache *cache, const char *id, uint64_t len, uint64_t offset);

/* A small result that was costly to work out. `key` names the version of what it describes. */
void cache_put_metadata(Cache *cache, const char *key, GBytes *metadata);
/* The metadata exactly as it was given, or NULL. */
GBytes *cache_get_metadata(Cache *cache, const char *key);
