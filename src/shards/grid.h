/* The row-major bytes of a tensor that is stored as boxes, cut in any of its dimensions. */
#pragma once

#include "shards/parts.h"

typedef struct {
    const uint64_t *offsets, *sizes; /* In elements, one for each dimension. */
    Blob *bytes;                     /* The box's own elements, row-major. */
} GridBox;

/*
 * For a tensor with elements of `width` bytes, and boxes of which none is empty. Takes references
 * to their blobs. Unless the boxes tile the tensor exactly it gives NULL, and a refusal as in
 * Tensor.
 */
Blob *grid_new(const Shape *shape, unsigned width, const GridBox *boxes, size_t count,
               const char **refusal);
