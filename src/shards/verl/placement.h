/* The pickled tensors of which each rank has a part: DTensor and ShardedTensor. */
#pragma once

#include "shards/common.h"

/* False if the value is neither. */
bool placement_whole(const Value *value, Dtype *dtype, Shape *shape);

typedef struct {
    const Tensor *tensor; /* Of the whole's type and rank. */
    uint64_t offsets[LIMIT_RANK];
} PlacedPiece;

/*
 * Appends this rank's pieces of such a tensor to an array of PlacedPiece, but none that the mesh
 * shows to be a replica. Returns NULL, or why they cannot be placed, as in Tensor.
 */
const char *placement_pieces(const Value *value, GArray *pieces);
