/* A tensor that is put together from tiles: boxes of it that lie in different files. */
#pragma once

#include "shards/common.h"

/* Where a tile is stored. */
typedef struct {
    Blob *source;
    uint64_t start, size;
} Tile;

/* The row-major elements of a tile that is stored in some wrapping. Reads nothing. */
typedef Blob *(*TileOpen)(const Tile *tile, Dtype dtype, const Shape *shape);

/* One thread uses it at a time. */
typedef struct Tiling Tiling;

/* `open` is NULL if the tiles are stored as they are. `name` is for messages. */
Tiling *tiling_new(const char *name, Dtype dtype, const Shape *shape, TileOpen open);
void tiling_free(Tiling *tiling); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tiling, tiling_free)

/* Roughly the memory that a tiling takes for each tile. */
size_t tiling_tile_cost(unsigned rank);

/* Adds a tile that is not empty, and takes a reference to its source. Each array has `rank` items.
 */
void tiling_add(Tiling *tiling, const uint64_t *offsets, const uint64_t *sizes, const Tile *tile);
/* The same for a tensor of the tiling's type and rank. One that is empty is left out. */
void tiling_add_tensor(Tiling *tiling, const uint64_t *offsets, const Tensor *piece);

/* Whether the tiles, replicas aside, have too few elements to cover the tensor. */
bool tiling_has_gap(Tiling *tiling);
/*
 * The tensor, in `graph`, which is unsupported unless the tiles cover it exactly once. Of replicas,
 * which have the same box, the one in the file with the first name counts. Nothing may be added
 * afterwards.
 */
const Value *tiling_finish(Tiling *tiling, Graph *graph);
