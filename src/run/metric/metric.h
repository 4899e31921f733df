/* What a run's checkpoints are ranked by, and where each one's score is to be found. */
#pragma once

#include "run/run.h"

typedef struct {
    char *name;
    Direction direction;
    char *origin; /* For people: where it was found. */
    bool running; /* Each score is the best so far, not the checkpoint's own. */
    /* A score is looked for in these, in order. */
    GHashTable *by_name; /* A checkpoint's name -> double. */
    GHashTable *by_step; /* int64_t -> double. */
    bool in_name;
    ValueFinder find; /* Inside each checkpoint, at `path` if there is one. */
    char *path;
} Metric;

/*
 * Looks at the run's sidecars and at `newest`, a complete checkpoint, and at no other.
 * Fails with ABSENT, saying why, if no metric with a direction is known.
 */
Metric *metric_find(Run *run, const Checkpoint *newest, GError **error);
void metric_unref(Metric *metric);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Metric, metric_unref)

/* The score recorded for a candidate, or NaN. Any thread may call it. */
bool metric_score(const Metric *metric, Run *run, const Candidate *candidate, double *score,
                  GError **error);

/* For the sources below. */
Direction metric_plain_direction(const char *name);
/* Whether `name` is what --metric asks for, with or without a trainer's "eval_"; or none is. */
bool metric_is_wanted(const Run *run, const char *name);
void metric_describe(Metric *metric, const char *name, Direction direction, const char *origin);
void metric_add_by_name(Metric *metric, const char *path, double score);
void metric_add_by_step(Metric *metric, double step, double score);

/*
 * A source fills in `metric` with metric_describe() and the rest, or leaves its name NULL.
 * A permanent error on a sidecar is logged, and the next source is tried.
 */
typedef bool (*MetricSource)(Run *run, const Checkpoint *newest, Metric *metric, GError **error);
bool metric_from_trainer_state(Run *run, const Checkpoint *newest, Metric *metric, GError **error);
bool metric_from_lightning(Run *run, const Checkpoint *newest, Metric *metric, GError **error);
bool metric_from_score_keys(Run *run, const Checkpoint *newest, Metric *metric, GError **error);
bool metric_from_summary(Run *run, const Checkpoint *newest, Metric *metric, GError **error);
bool metric_from_json_lines(Run *run, const Checkpoint *newest, Metric *metric, GError **error);
bool metric_from_scalar(Run *run, const Checkpoint *newest, Metric *metric, GError **error);

#define BEST_K_FILE "best_k_models.yaml"
#define SUMMARY_FILE "summary.csv"
#define JSON_LINES_FILE "metrics.json"
