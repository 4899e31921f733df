/* What readahead asks for. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* What a fault in a mapping reads: by the kernel's default, and where the daemon is root. */
#define KERNEL_READAHEAD_KIB 4096
#define LEAST_FAULT ((uint64_t)128 << 10)
#define MOST_FAULT ((uint64_t)KERNEL_READAHEAD_KIB << 10)

/* To run further ahead of a reader whose order is known would only take the processors from it. */
#define MAX_WINDOW ((uint64_t)256 << 20)

typedef struct {
    uint64_t offset, len;
} Range;

/* To an array of Range, unless it is empty. */
static inline void range_append(GArray *ranges, Range range)
{
    if (range.len)
        g_array_append_val(ranges, range);
}

/*
 * How much to add to the `ahead` bytes already asked for, to fill `window`: in steps large enough
 * to make full requests, and small enough to be quick.
 */
static inline uint64_t range_top_up(uint64_t ahead, uint64_t window)
{
    const uint64_t least = 8 << 20, most = 256 << 20;
    uint64_t missing = window > ahead ? window - ahead : 0;
    return missing >= MIN(least, window / 2) ? MIN(missing, most) : 0;
}
