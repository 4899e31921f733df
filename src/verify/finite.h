/* Counting the numbers of a tensor that are not finite, and telling whether they belong there. */
#pragma once

#include "tensor/dtype.h"

#include <stddef.h>

/* Starts zeroed. A complex element counts as two numbers. */
typedef struct {
    uint64_t numbers, nans, above, below; /* The last two are +inf and -inf. */
    bool has_nonzero;                     /* Among the finite ones. */
} Census;

/* `len` bytes of whole elements. A type that is not floating adds nothing. */
void census_add(Census *census, Dtype dtype, const uint8_t *bytes, size_t len);
/* "has 2 NaN and 1 infinite among 640 values"; NULL if all are finite. */
char *census_describe(const Census *census);
/* Whether a healthy checkpoint may hold these under that dotted name. */
bool census_is_expected(const Census *census, const char *name);
