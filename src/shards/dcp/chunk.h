/* One chunk of a distributed checkpoint's tensor, which is stored as a little torch file. */
#pragma once

#include "shards/common.h"

/*
 * The chunk's elements, row-major. `item` is the torch file, and is longer than they are. It is
 * parsed on the first read, which fails unless it holds a tensor of this type and shape.
 */
Blob *dcp_chunk_new(Blob *item, Dtype dtype, const Shape *shape);
