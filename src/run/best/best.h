/* Ranks a run's checkpoints: by a held-out metric, else by a stored best, else by any metric. */
#pragma once

#include "run/metric/metric.h"

#define BY_METRIC "-by-"

/*
 * For "best-by-NAME", "best-N-by-NAME" or "A..B~HASH-by-NAME", unless a checkpoint is called so:
 * ranks the run by that metric from now on. Returns the name without that ending, to be freed.
 */
char *best_rank_by(Run *run, const char *name);

/* The metric that the newest checkpoints show. Fails with ABSENT, saying why. */
Metric *best_metric(Run *run, GError **error);

/* A candidate's score, corrected for --metric-lag; NaN if it has none that could win. */
bool best_score(const Metric *metric, Run *run, const Candidate *candidate, double *score,
                GError **error);

/* What `best` leads to. Fails with ABSENT, saying why; with another error if there is doubt. */
const Checkpoint *best_find(Run *run, GError **error);
/* The same, and appends to `why` what it went by. */
const Checkpoint *best_explain(Run *run, GString *why, GError **error);

/* Whether `best` is worth listing, told from the newest checkpoints alone where they show it. */
bool best_exists(Run *run, bool *exists, GError **error);

/* The candidates that have a score, best first. Fails with ABSENT if the metric is a running one.
 */
GPtrArray *best_order(Run *run, GError **error);
