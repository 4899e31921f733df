/* Overlaps the round trips of independent steps, such as one probe per checkpoint or per rank. */
#pragma once

#include "base/error.h"

typedef bool (*ParallelStep)(size_t index, void *data, GError **error);

/*
 * Runs step(0) to step(count - 1) on the calling thread and some shared ones, and returns once
 * none is running. After a failure no further step starts, and the error of the lowest index is
 * reported. Calls may nest. A non-blocking thread runs the steps itself, in order.
 */
bool parallel_for(size_t count, ParallelStep step, void *data, GError **error);

/* The same for long steps, such as uploads: `width` at a time, on threads of their own. */
bool parallel_for_dedicated(size_t count, size_t width, ParallelStep step, void *data,
                            GError **error);
