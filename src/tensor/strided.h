/* The row-major bytes of a tensor that is stored in another order, or with gaps or overlaps. */
#pragma once

#include "tensor/tensor.h"

/* For a tensor that has strides and at least one element. */
Blob *strided_new(const Tensor *tensor);
