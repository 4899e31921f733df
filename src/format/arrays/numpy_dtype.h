/* How numpy spells the types of elements, and with it Flax and zarr. */
#pragma once

#include "tensor/dtype.h"

/* From "<f4", "float32" or "bfloat16". DTYPE_UNKNOWN for any other type, and for NULL. */
Dtype numpy_dtype_parse(const char *text);
/* Why an array of a type that did not parse cannot be read, as in Tensor. */
const char *numpy_dtype_unsupported_reason(const char *text);
/* The code, such as "<f4"; for a type that numpy itself lacks, its name. */
const char *numpy_dtype_code(Dtype dtype);
