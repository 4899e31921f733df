/*
 * A folder seen as a run, for the length of one request. It probes a checkpoint only when asked
 * to, and once. Checkpoints that it returns are borrowed, and live as long as it does.
 */
#pragma once

#include "checkpoint/checkpoint.h"
#include "run/candidates.h"

typedef struct {
    const RunOptions *options;
    Dir *dir;
    Listing *listing;
    Candidates *candidates;
    const Series *series; /* The numbered checkpoints that make the run, or NULL. */
    /* Private. */
    GMutex lock;
    GHashTable *probes;
} Run;

/* Fails with ABSENT if the folder holds no checkpoint, complete or not. */
Run *run_open(Dir *dir, const RunOptions *options, GError **error);
void run_free(Run *run);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Run, run_free)

const Entry *run_entry(const Run *run, const Candidate *candidate);
/* NULL if nothing of that name is named like a checkpoint. */
const Candidate *run_find(const Run *run, const char *name);
/* The series's steps, highest first. */
size_t run_step_count(const Run *run);
const StepGroup *run_step_group(const Run *run, size_t index);

/* Any thread may call these three. The first does not check that the checkpoint is complete. */
const Checkpoint *run_get(Run *run, const Candidate *candidate, GError **error);
/* The checkpoint if it is complete, else the reason why not. */
const Checkpoint *run_get_complete(Run *run, const Candidate *candidate, GError **error);
/* Likewise the newest complete one that has the group's step. */
const Checkpoint *run_get_complete_at_step(Run *run, const StepGroup *group, GError **error);

/* A complete checkpoint with its contents open to view: see undecoded.h. Any thread may call it. */
const Checkpoint *run_unpack(Run *run, const Checkpoint *checkpoint, GError **error);

/* The first `wanted` complete checkpoints of `groups`, or as many as there are, probed in parallel.
 */
GPtrArray *run_first_complete(Run *run, const GPtrArray *groups, size_t wanted, GError **error);

/* A file in the run's folder. Fails with ABSENT. */
Blob *run_open_file(const Run *run, const char *name, GError **error);

/* Sets *top to the series's complete checkpoint with the highest step, or NULL if none is. */
bool run_highest_complete(Run *run, const Checkpoint **top, GError **error);
