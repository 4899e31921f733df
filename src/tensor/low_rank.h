/* A weight with a low-rank update added, in float32, worked out for whatever range is read. */
#pragma once

#include "tensor/tensor.h"

/* Each is taken as a matrix, with its axes after the first flattened. None is empty. */
typedef struct {
    const Tensor *weight; /* [out, in], or [in, out] if it is transposed. */
    const Tensor *a, *b;  /* [rank, in] and [out, rank]. */
    double scale;
    bool is_transposed;
    const Tensor *magnitude; /* [out], for DoRA; else NULL. */
} LowRank;

/*
 * W + scale * BA, in the shape of W. With a magnitude, the weights of each output are then scaled
 * to that length, for which the first read passes over the whole tensor. The caller has checked the
 * shapes, that the types are real, and the limits on sides and rank.
 */
Blob *low_rank_new(const LowRank *update);
