/* Runs long steps, such as uploads, on threads of their own, so that no request waits for them. */
#pragma once

#include "base/parallel.h"

/* As parallel_for(), `width` steps at a time and begun in order. The first error is reported. */
bool parallel_for_dedicated(size_t count, size_t width, ParallelStep step, void *data,
                            GError **error);
