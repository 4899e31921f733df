/*
 * Ranges of a file that are all going to be read, in an order that cannot be foreseen. Each is
 * asked for once, from where the reader began and around the end.
 * This is only the bookkeeping, and needs the caller's lock.
 */
#pragma once

#include "readahead/range.h"

/* How many bytes to ask for, for each that has been read. */
#define WHOLE_PLAN_GAIN 48

typedef struct {
    GArray *ranges; /* Ascending. */
    uint64_t size, planned;
    guint next;    /* The range in which the next request begins, */
    uint64_t skip; /* and how far into it. */
} WholePlan;

WholePlan whole_plan_new(void);
void whole_plan_clear(WholePlan *plan);
/* Each range must lie after the last. */
void whole_plan_add(WholePlan *plan, Range range);

/* Appends requests, until about `total` bytes have been asked for. The first begins at `from`. */
void whole_plan_extend(WholePlan *plan, uint64_t from, uint64_t total, GArray *requests);
