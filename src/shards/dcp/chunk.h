/* The items of a distributed checkpoint: little torch files, each perhaps compressed with zstd. */
#pragma once

#include "shards/tiling.h"

/* An item's stored bytes. */
Blob *dcp_item_new(Blob *file, uint64_t start, uint64_t size, bool compressed);
/* Parses it. A compressed one is first decoded whole, into the cache. */
State *dcp_item_open(Blob *item, bool compressed, GError **error);

/*
 * Each is a TileOpen for an item that holds a tensor's chunk. The item is parsed on the first read,
 * which fails unless it holds a tensor of this type and shape.
 */
Blob *dcp_chunk_new(const Tile *tile, Dtype dtype, const Shape *shape);
Blob *dcp_compressed_chunk_new(const Tile *tile, Dtype dtype, const Shape *shape);
