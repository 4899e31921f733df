/* A tensor that ZeRO-3 has sharded: an equal stripe at the same place in each rank's vector. */
#pragma once

#include "base/blob.h"

/*
 * The first `size` bytes of the stripes, end to end. Takes a reference to `vectors`, an array of
 * Blob that all the tensors share. The caller has checked that the stripes are there and suffice.
 */
Blob *stripes_new(GPtrArray *vectors, uint64_t start, uint64_t stripe, uint64_t size);
