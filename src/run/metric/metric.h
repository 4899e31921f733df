/* What a run's checkpoints are ranked by, and where each one's score is to be found. */
#pragma once

#include "base/json.h"
#include "checkpoint/record.h"
#include "run/run.h"

/* How well a metric shows which checkpoint is the best. */
typedef enum {
    TRUST_TRAINING, /* Measured on the training data. */
    TRUST_UNSAID,   /* Its name does not say on which data. */
    TRUST_HELD_OUT,
    TRUST_TRAINER, /* The one that the trainer itself goes by. */
} Trust;

typedef struct {
    char *name;
    Direction direction;
    char *origin; /* For people: where it was found. */
    bool running; /* Each score is the best so far, not the checkpoint's own. */
    Trust trust;
    bool may_be_negated; /* A loss below 0, in a name whose writer may have turned it over. */
    /* A score is looked for in these, in order. */
    GHashTable *by_name; /* A checkpoint's name -> double. */
    GHashTable *by_step; /* int64_t -> double, for the run's series. */
    bool in_name;
    NumberReader read; /* Inside each checkpoint, at `path` if there is one. */
    char *path;
    bool prefers_own; /* What is inside comes before `by_step`, which may be of another run. */
} Metric;

/*
 * Looks at the run's sidecars and at `newest`, a complete checkpoint, and at no other.
 * Fails with ABSENT, saying why, if no metric with a direction is known.
 */
Metric *metric_find(Run *run, const Checkpoint *newest, GError **error);
void metric_unref(Metric *metric);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Metric, metric_unref)

/* The score recorded for a candidate, or NaN; a recorded NaN is infinite. Any thread may call it.
 */
bool metric_score(const Metric *metric, Run *run, const Candidate *candidate, double *score,
                  GError **error);

/* For the sources below. */
Trust metric_trust(const char *name);
/* Whether `name` is what --metric asks for, with or without a trainer's "eval_"; or none is. */
bool metric_is_wanted(const Run *run, const char *name);
/* The key of a log's record that is asked for, where "_" may stand for "/"; or NULL. */
const char *metric_wanted_key(const Run *run, json_object *record);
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
