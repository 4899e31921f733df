/*
 * Bands: ranges of blobs that are far cheaper to compute in bulk than piece by piece, kept for the
 * reads that follow. All of them share one budget, and the more readers there are (threads, or
 * inputs of a mean), the smaller their bands get, so that they do not evict one another's.
 */
#pragma once

#include "base/blob.h"

typedef struct {
    uint64_t start, size;
} BandRange;

typedef struct {
    /* The range of at most `limit` bytes around `offset` that is best computed as one. */
    BandRange (*choose)(Blob *owner, uint64_t offset, uint64_t limit);
    /* Computes a range that choose() gave. No lock is held. */
    bool (*fill)(Blob *owner, void *buf, BandRange range, GError **error);
} BandOps;

/* Serves a read of `owner` from its bands, filling those that are missing. */
bool bands_read(Blob *owner, const BandOps *ops, void *buf, size_t len, uint64_t offset,
                GError **error);
/* To be called before `owner` is freed. */
void bands_forget(const Blob *owner);
