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
    uint64_t layer_slices; /* Of each layer, if the layers' files are named with that; else 0. */
    bool has_layer_files, is_pipeline, has_experts, is_universal;
    /* What cannot be merged, as in "a ... layout", and the file or key that shows it. */
    const char *refused, *sign;
    uint64_t slice; /* The one that is selected, to which the two states belong. */
    State *model;   /* Its first model file. */
    /* Once zero_files_find_ranks() has passed. Without ZeRO they are NULL and 0. */
    State *first_rank;
    uint64_t ranks;
} ZeroFiles;

/* Both go by names alone. */
bool zero_files_detect(const Listing *listing);
bool zero_files_detect_universal(const Listing *listing);

/* Parses the first model file. `files` is to be cleared even after a failure. */
bool zero_files_open(ZeroFiles *files, Dir *dir, const Listing *listing, GError **error);
/* Parses the first rank file, and fails with INCOMPLETE unless every other is there. */
bool zero_files_find_ranks(ZeroFiles *files, GError **error);
/* Fails with UNSUPPORTED, naming the layout, if it is one that cannot be merged. */
bool zero_files_check_layout(const ZeroFiles *files, GError **error);
/* Moves on to another slice. Only after zero_files_find_ranks(). */
bool zero_files_select(ZeroFiles *files, uint64_t slice, GError **error);
void zero_files_clear(ZeroFiles *files);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ZeroFiles, zero_files_clear)

/* A file that the tag must have. INCOMPLETE if it has not. */
const Entry *zero_files_find(const ZeroFiles *files, const char *name, GError **error);
/* The number of the pipeline's layer that a file holds, or -1. */
int64_t zero_layer_number(const Entry *entry);
bool zero_is_expert_file(const Entry *entry);

/* Parses a rank's file of optimizer state, or with `model` its model file. Any thread may call. */
State *zero_files_open_rank(const ZeroFiles *files, bool model, uint64_t rank, GError **error);

/* An item of a rank file's optimizer state. */
const Value *zero_rank_get(const State *rank, const char *key);
/* How many ranks a rank file says there are, or 0. `even`: whether all its groups say the same. */
uint64_t zero_rank_count(const State *rank, bool *even);

/* A model file's `param_shapes`, which up to 0.5.0 is one dict for all groups. */
size_t zero_group_count(const Value *groups);
const Value *zero_group_at(const Value *groups, size_t index);
