/*
 * Blocks: ranges of blobs that are far cheaper to compute in bulk than piece by piece, kept for the
 * reads that follow. All of them share one budget of memory. A block that must make room before it
 * has been read through goes to the cache, so each is computed once however many readers there are.
 */
#pragma once

#include "cache/cache.h"

typedef struct {
    uint64_t start, size;
} BlockRange;

typedef struct {
    /* The range of at most `limit` bytes around `offset` that is best computed as one. */
    BlockRange (*choose)(Blob *owner, uint64_t offset, uint64_t limit);
    /* Computes a range that choose() gave. No lock is held. */
    bool (*fill)(Blob *owner, void *buf, BlockRange range, GError **error);
} BlockOps;

/* Names the cache, or with NULL takes it away, while nothing is being read. */
void block_cache_use_cache(Cache *cache);
/* That cache, which also keeps the tensors that have been decompressed. */
Cache *block_cache_get_cache(void);

/* Serves a read of `owner` from its blocks, filling those that are missing. */
bool block_cache_read(Blob *owner, const BlockOps *ops, void *buf, size_t len, uint64_t offset,
                      GError **error);
/* To be called before `owner` is freed. */
void block_cache_forget(const Blob *owner);
