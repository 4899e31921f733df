/*
 * The ranges that a load is going to read, in the order in which to fetch them. They may run on
 * from the open file into others. Each is asked for once.
 * This is only the bookkeeping, and needs the caller's lock.
 */
#pragma once

#include "base/blob.h"
#include "readahead/range.h"

typedef struct {
    Blob *file; /* NULL for the open file. */
    Range range;
} FileRange;

typedef struct Plan Plan;

Plan *plan_new(void);
void plan_free(Plan *plan); /* Accepts NULL. */
/* Takes a reference to the file. */
void plan_add(Plan *plan, Blob *file, Range range);
uint64_t plan_size(const Plan *plan);

/*
 * Appends to an array of FileRange, whose files last as long as the plan, so as to stay ahead of a
 * reader that has `consumed` bytes of it. The more `evidence` there is of the load, in bytes, the
 * further ahead, up to `limit`.
 */
void plan_extend(Plan *plan, uint64_t consumed, uint64_t evidence, uint64_t limit,
                 GArray *requests);
