/*
 * A folder seen as a run, for the length of one request. It probes a checkpoint only when asked
 * to, and once. Checkpoints that it returns are borrowed, and live as long as it does.
 */
#pragma once

#include "checkpoint/checkpoint.h"
#include "run/names/series.h"

typedef struct {
    const RunOptions *options;
    Dir *dir;
    Listing *listing;
    Candidates *candidates;
    const Series *series; /* The numbered checkpoints that make the run, or NULL. */
    GError *doubt;        /* Why another series, or another order, could be meant; or NULL. */
    GString *why;         /* Why other series are not the run: clauses, each after "; ". */
    PartNumber part;      /* Found while choosing the series, which is then chosen again. */
    /* Private. */
    GMutex lock;
    GHashTable *probes;
    RunOptions ranking; /* What `options` points to after best_rank_by(). It owns the metric. */
} Run;

/* Fails with ABSENT if the folder holds no checkpoint, complete or not. */
Run *run_open(Dir *dir, const RunOptions *options, GError **error);
void run_free(Run *run);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Run, run_free)

/* Fails with the run's doubt. Whatever goes by steps or chooses a checkpoint asks this first. */
bool run_is_certain(const Run *run, GError **error);

const Entry *run_entry(const Run *run, const Candidate *candidate);
/* NULL if nothing of that name is named like a checkpoint. */
const Candidate *run_find(const Run *run, const char *name);
const Candidate *run_candidate_of(const Run *run, const Checkpoint *checkpoint);
/* Whether it lies beside the series under a name of its own, and may be anything: a data set. */
bool run_is_other_name(const Run *run, const Candidate *candidate);
/* Negative if it has none. */
int64_t run_step_of(const Run *run, const Candidate *candidate);
/* The steps of the run's series, highest first. */
size_t run_step_count(const Run *run);
const StepGroup *run_step_group(const Run *run, size_t index);

/* Any thread may call these. The first does not check that the checkpoint is complete. */
const Checkpoint *run_get(Run *run, const Candidate *candidate, GError **error);
/* The checkpoint if it is complete, else the reason why not. */
const Checkpoint *run_get_complete(Run *run, const Candidate *candidate, GError **error);
/* Likewise the newest complete one of the candidate's versions. */
const Checkpoint *run_get_current(Run *run, const Candidate *candidate, GError **error);
/* For a view that names it, it is enough that its weights are all there. */
const Checkpoint *run_get_readable(Run *run, const Candidate *candidate, GError **error);
/* A checkpoint with its contents open to view: see undecoded.h. */
const Checkpoint *run_unpack(Run *run, const Checkpoint *checkpoint, GError **error);

/*
 * For a choice among checkpoints: drops an error that says that one is unfinished, damaged or
 * something else, and returns true. One that is past a limit may be sound, so that error goes on.
 */
bool run_may_skip(GError **to, GError **from);

/* The first `wanted` complete checkpoints of `candidates`, or as many as there are. */
GPtrArray *run_first_complete(Run *run, const GPtrArray *candidates, size_t wanted, GError **error);

/* A file in the run's folder. Fails with ABSENT. */
Blob *run_open_file(const Run *run, const char *name, GError **error);

/* Sets *top to the series' complete checkpoint with the highest step, or NULL if none is. */
bool run_highest_complete(Run *run, const Checkpoint **top, GError **error);
