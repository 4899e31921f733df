/* Ranks a run's checkpoints by its metric. */
#pragma once

#include "run/metric/metric.h"

/* The metric that the newest complete checkpoint shows. Fails with ABSENT, saying why. */
Metric *best_metric(Run *run, GError **error);

/* A candidate's score, corrected for --metric-lag; NaN if it has none that could win. */
bool best_score(const Metric *metric, Run *run, const Candidate *candidate, double *score,
                GError **error);

/* What `best` leads to. Fails with ABSENT, saying why. */
const Checkpoint *best_find(Run *run, GError **error);

/* Whether best_find() would find one, told from the newest checkpoint alone where that shows it. */
bool best_exists(Run *run, bool *exists, GError **error);

/* The groups that have a score, best first. Fails with ABSENT if the metric is a running one. */
GPtrArray *best_order(Run *run, GError **error);
