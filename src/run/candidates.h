/* The names in a folder that could be checkpoints, sorted into series. It reads no file. */
#pragma once

#include "base/dir.h"
#include "checkpoint/name.h"

typedef struct {
    Name name;
    size_t index; /* Of its entry, in any listing that has the same names. */
} Candidate;

/* The candidates of one series that have one step, such as "x.ckpt" and "x-v1.ckpt". */
typedef struct {
    int64_t step;
    const Candidate *const *candidates;
    size_t count;
} StepGroup;

typedef struct {
    GPtrArray *candidates; /* Highest step first. */
    GArray *groups;        /* Likewise. */
    bool low_priority;
} Series;

typedef struct {
    GArray *all;           /* In the listing's order. */
    GPtrArray *series;     /* Likeliest to be the run first. */
    GPtrArray *unnumbered; /* Candidates of the roles last, best and plain. */
} Candidates;

/* Shared between listings with the same names. */
Candidates *candidates_get(const Listing *listing, const GRegex *pattern, GError **error);
void candidates_unref(Candidates *candidates);

/* NULL if the listing's entry at `index` is no candidate. */
const Candidate *candidates_find(const Candidates *candidates, size_t index);
/* NULL if the series has no such step. */
const StepGroup *series_find(const Series *series, int64_t step);
