/* A tensor's bytes in a view, worked out from its inputs for whatever range is read. */
#pragma once

#include "tensor/nan_log.h"
#include "tensor/tensor.h"

/* The tensor as `dtype`: its own, or what float32 (complex64, if it is complex) rounds to. */
Blob *tensor_convert(const Tensor *tensor, Dtype dtype);

typedef struct {
    const Tensor *tensor;
    double coefficient;
    unsigned input; /* Its number in the NanLog. */
} Summand;

/*
 * The sum in float64 of floating tensors of one shape, in order, over `divisor`, as float32. A
 * summand that makes an element NaN is noted under `name` in `nans`, unless that is NULL.
 */
Blob *tensor_combine(const Summand *summands, size_t count, double divisor, NanLog *nans,
                     const char *name);
