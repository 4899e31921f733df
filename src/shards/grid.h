/* The row-major bytes of a tensor that is stored as boxes, cut in any of its dimensions. */
#pragma once

#include "shards/common.h"

typedef struct {
    const uint64_t *offsets, *sizes; /* In elements, one for each dimension. */
    Blob *bytes;                     /* The box's own elements, row-major. */
} GridBox;

/*
 * NULL if the boxes, of which none is empty, tile the tensor exactly; else why not, as in Tensor.
 * Does not look at their bytes.
 */
const char *grid_unsupported_reason(const Shape *shape, const GridBox *boxes, size_t count);
/* For boxes that do, and elements of `width` bytes. Takes references to the blobs. */
Blob *grid_new(const Shape *shape, unsigned width, const GridBox *boxes, size_t count);
