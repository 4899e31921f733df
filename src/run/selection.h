/* The names under fp32/, weights/ and avg/: which checkpoints each stands for. */
#pragma once

#include "run/run.h"

typedef struct {
    GPtrArray *checkpoints; /* Complete, borrowed from the run, in ascending step order. */
    char *pinned;           /* For a name whose meaning can move, one whose meaning cannot. */
    GArray *shares;         /* The double that the name gives each checkpoint, or NULL. */
} Selection;

void selection_free(Selection *selection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Selection, selection_free)

/*
 * Both fail with ABSENT if the name means nothing or too few checkpoints exist, and with the
 * reason if a checkpoint that is named outright lacks some of its weights.
 */
/* Where a name ends in "-by-NAME", they call best_rank_by(). */
/* A checkpoint's name, its step, "latest" or "best". */
Selection *selection_one(Run *run, const char *name, GError **error);
/* "last-N", "best-N", "all", "A..B", "A+B+C" of steps or names, "AxW+BxW", or "A..B~HASH". */
Selection *selection_many(Run *run, const char *name, GError **error);
