/* An array in zarr's format 2 or 3. */
#pragma once

#include "shards/common.h"
#include "shards/orbax/key_store.h"

typedef struct {
    const char *unsupported_reason; /* As in Tensor. If set, only `found` is too. */
    char found[64];                 /* The codecs, filter or type that are at fault; or "". */
    Dtype dtype;
    Shape shape;
    /* Each chunk is stored whole, even where it reaches past the array's edge. */
    Shape chunk;
    bool is_compressed; /* With zstd. */
    /* In format 3 a chunk may hold inner chunks, each compressed by itself, and then their index.
     */
    bool has_inner;
    Shape inner;
    bool is_version_3;
    char separator;   /* Between the numbers in a chunk's key. */
    bool fills_zeros; /* A chunk that is not stored holds zeros. */
} ZarrArray;

/* Reads the description of the array at `key`. */
bool zarr_describe(const KeyStore *store, const char *key, bool is_version_3, ZarrArray *array,
                   GError **error);

/* Fails with INCOMPLETE if a chunk is cut short, or is missing though not `may_omit` or zeros. */
bool zarr_check_chunks(const KeyStore *store, const char *key, const ZarrArray *array,
                       bool may_omit, GError **error);
/* The row-major bytes of an array that has passed that check. Reads nothing. */
Blob *zarr_open(KeyStore *store, const char *key, const ZarrArray *array);
/* How many chunks it has, inner ones included. */
uint64_t zarr_count_chunks(const ZarrArray *array);
