/* The files of one DeepSpeed tag: which there are, which there must be, and what layout they show.
 */
#pragma once

#include "shards/common.h"

typedef enum { ZERO_MODEL, ZERO_RANK_MODEL, ZERO_RANK, ZERO_RANK_BF16, ZERO_KINDS } ZeroKind;

typedef struct {
    Dir *dir;
    const Listing *listing;
    GPtrArray *entries;        /* All of DeepSpeed's files. */
    GHashTable *places;        /* Those that have a kind, by kind, slice and rank. */
    size_t counts[ZERO_KINDS]; /* Of each kind. */
    uint64_t slices;           /* Of the model, which tensor and pipeline parallelism make. */
    /* What cannot be merged, as in "a ... checkpoint", and the file or key that shows it. */
    const char *layout, *sign;
    State *model; /* The first model file. */
    /* Once zero_files_find_ranks() has passed. Without ZeRO they are NULL and 0. */
    State *first_rank;
    uint64_t ranks;
} ZeroFiles;

/* By names alone. */
bool zero_files_detect(const Listing *listing);

/* Parses the first model file. `files` is to be cleared even after a failure. */
bool zero_files_open(ZeroFiles *files, Dir *dir, const Listing *listing, GError **error);
/* Parses the first rank file, and fails with INCOMPLETE unless every other is there. */
bool zero_files_find_ranks(ZeroFiles *files, GError **error);
/* Fails with UNSUPPORTED, naming the layout, unless the files are those of plain data parallelism.
 */
bool zero_files_check_layout(const ZeroFiles *files, GError **error);
void zero_files_clear(ZeroFiles *files);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ZeroFiles, zero_files_clear)

/* Parses a rank's file of optimizer state, or with `model` its model file. Any thread may call. */
State *zero_files_open_rank(const ZeroFiles *files, bool model, uint64_t rank, GError **error);

/* An item of a rank file's optimizer state. */
const Value *zero_rank_get(const State *rank, const char *key);
/* How many ranks a rank file says there are, or 0. `even`: whether all its groups say the same. */
uint64_t zero_rank_count(const State *rank, bool *even);
