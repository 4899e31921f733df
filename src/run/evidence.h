/*
 * Which of two checkpoints training reached later, and how that is known. The choice of a series,
 * `latest` and `best` all ask here, and `explain` recites the answers.
 */
#pragma once

#include "run/run.h"

typedef enum { ORDER_UNKNOWN, ORDER_BEHIND, ORDER_LEVEL, ORDER_AHEAD } Relation;

typedef struct {
    Relation relation; /* Of the first to the second. */
    char *reason;      /* Such as "last.pt records epoch 7, and epoch_5.pt 5"; NULL if unknown. */
} Evidence;

void evidence_clear(Evidence *evidence);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Evidence, evidence_clear)

/*
 * By the first of these that both allow: the recorded counter that agrees with the names of
 * `other`'s series; any counter that both record; a counter of one and the number in the other's
 * name; the numbers in both names.
 */
bool evidence_by_progress(Run *run, const Checkpoint *one, const Checkpoint *other,
                          Evidence *evidence, GError **error);

/* By the times of their files. LEVEL if they are so near that a copy could have swapped them. */
Relation evidence_by_time(const Checkpoint *one, const Checkpoint *other);
int64_t evidence_saved_at(const Checkpoint *checkpoint);

bool evidence_has_counter(const Checkpoint *checkpoint, bool *has, GError **error);

/* Fails with UNSUPPORTED: "RUN: cannot tell whether ONE or OTHER `question`: `reason`; `remedy`".
 */
bool evidence_doubt(const Run *run, const char *one, const char *other, const char *question,
                    const char *reason, const char *remedy, GError **error);

/* Fails with such doubt for a folder into which Lightning has put several saves of one epoch. */
bool evidence_check_single(const Run *run, const Checkpoint *checkpoint, GError **error);

/* Copies and uploads that run side by side finish in any order within about this time. */
#define CLOCK_SLACK INT64_C(2000000000)
