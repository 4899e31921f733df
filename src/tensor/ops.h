/* A tensor's bytes in a view, worked out from its inputs for whatever range is read. */
#pragma once

#include "tensor/tensor.h"

/* The tensor as `dtype`: its own, or what float32 (complex64, if it is complex) rounds to. */
Blob *tensor_convert(const Tensor *tensor, Dtype dtype);

/* The mean of floating tensors of one shape, added in the order given, then rounded likewise. */
Blob *tensor_mean(const Tensor *const *tensors, size_t count, Dtype dtype);
