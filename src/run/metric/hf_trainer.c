/*
 * Hugging Face's Trainer. The newest trainer_state.json has every evaluation so far in
 * "log_history"; which metric counts, and which way, is pickled in training_args.bin. A second run
 * in the same folder overwrites the lower steps, and that history is then not theirs.
 */
#include "run/metric/metric.h"

#include "checkpoint/sidecar.h"
#include "run/evidence.h"

#include <math.h>

#define STATE_FILE "trainer_state.json"
#define HISTORY "log_history"
#define OWN_SCORE STATE_FILE "\n"
/* In a run of up to this many checkpoints, reading the state of each costs little. */
#define FEW_CHECKPOINTS 16

typedef struct {
    char *name;
    Direction direction;
} TrainerMetric;

static bool read_arguments(const Checkpoint *newest, TrainerMetric *choice, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Blob) file = checkpoint_open_file(newest, "training_args.bin", &failure);
    g_autoptr(State) state = file ? state_open_file(file, &failure) : NULL;
    if (!state)
        return error_ignore_permanent(error, &failure);
    const Value *root = state_root(state);
    const char *name = value_text(value_get(root, "metric_for_best_model"));
    if (!name)
        return true;
    choice->name = g_strconcat(g_str_has_prefix(name, "eval_") ? "" : "eval_", name, NULL);
    double greater = !g_str_has_suffix(name, "loss");
    value_number(value_get(root, "greater_is_better"), &greater, NULL);
    choice->direction = greater != 0 ? DIRECTION_MAX : DIRECTION_MIN;
    return true;
}

static void add_history(json_object *history, const char *name, Metric *metric)
{
    for (size_t i = 0; i < json_object_array_length(history); i++) {
        json_object *record = json_object_array_get_idx(history, i);
        double step, score;
        if (json_number(record, "step", &step) && json_number(record, name, &score))
            metric_add_by_step(metric, step, score);
    }
}

/* The way in which `best` beats every other score of the metric, if it does. */
static Direction direction_shown(json_object *history, const char *name, double best)
{
    bool above = false, below = false;
    for (size_t i = 0; i < json_object_array_length(history); i++) {
        double score = NAN;
        json_number(json_object_array_get_idx(history, i), name, &score);
        above |= score > best;
        below |= score < best;
    }
    return above == below ? DIRECTION_UNKNOWN : below ? DIRECTION_MAX : DIRECTION_MIN;
}

/* Without the arguments, the recorded best value still shows which metric it was. */
static void deduce_choice(json_object *root, json_object *history, TrainerMetric *choice)
{
    double best, score;
    if (!json_number(root, "best_metric", &best))
        return;
    for (size_t i = 0; i < json_object_array_length(history); i++) {
        json_object *record = json_object_array_get_idx(history, i);
        if (!json_object_is_type(record, json_type_object))
            continue;
        struct json_object_iter member;
        json_object_object_foreachC(record, member)
        {
            if (g_str_has_prefix(member.key, "eval_") && json_number(record, member.key, &score) &&
                score == best) {
                *choice = (TrainerMetric){g_strdup(member.key),
                                          direction_shown(history, member.key, best)};
                return;
            }
        }
    }
}

/* `path` is OWN_SCORE and the metric's name. */
static bool read_own_score(const Checkpoint *checkpoint, const char *path, double *score,
                           GError **error)
{
    const char *name = path + strlen(OWN_SCORE);
    g_autoptr(GError) failure = NULL;
    g_autoptr(Blob) file = checkpoint_open_file(checkpoint, STATE_FILE, &failure);
    g_autoptr(json_object) root = file ? sidecar_read_json(file, HISTORY, name, &failure) : NULL;
    json_object *history = json_member(root, HISTORY, json_type_array);
    double own_step = (double)checkpoint->step, step, found;
    json_number(root, "global_step", &own_step);
    *score = NAN;
    for (size_t i = 0; history && i < json_object_array_length(history); i++) {
        json_object *record = json_object_array_get_idx(history, i);
        if (json_number(record, "step", &step) && step == own_step &&
            json_number(record, name, &found))
            *score = isnan(found) ? INFINITY : found;
    }
    return error_ignore_permanent(error, &failure);
}

/* Whether the history in `newest` can stand for all: by their times, and by the lowest's own. */
static bool is_one_history(Run *run, const Checkpoint *newest, const Metric *metric, bool *is_one,
                           GError **error)
{
    *is_one = run_step_count(run) > FEW_CHECKPOINTS;
    for (guint i = 0; *is_one && i < run->series->candidates->len; i++)
        *is_one =
            run_entry(run, run->series->candidates->pdata[i])->mtime - CLOCK_SLACK <= newest->mtime;
    if (!*is_one)
        return true;
    const StepGroup *group = run_step_group(run, run_step_count(run) - 1);
    g_autoptr(GError) failure = NULL;
    const Checkpoint *lowest = run_get(run, group->candidates[0], &failure);
    const double *shown = g_hash_table_lookup(metric->by_step, &group->step);
    double own = NAN;
    if (lowest)
        record_number(lowest, read_own_score, metric->path, &own, &failure);
    *is_one = isnan(own) || (shown && *shown == own);
    return error_ignore_permanent(error, &failure);
}

static bool try_name(json_object *root, const char *name, Direction direction, Metric *metric)
{
    json_object *history = json_member(root, HISTORY, json_type_array);
    if (history)
        add_history(history, name, metric);
    if (g_hash_table_size(metric->by_step) > 0)
        metric_describe(metric, name, direction, STATE_FILE);
    return metric->name != NULL;
}

/* Most records are of training steps. They are parsed only if no evaluation has the metric. */
bool metric_from_trainer_state(Run *run, const Checkpoint *newest, Metric *metric, GError **error)
{
    g_autoptr(Blob) file = checkpoint_open_file(newest, STATE_FILE, error);
    g_autoptr(json_object) root = file ? sidecar_read_json(file, HISTORY, "eval_", error) : NULL;
    json_object *history = json_member(root, HISTORY, json_type_array);
    TrainerMetric choice = {0};
    if (!history)
        return root != NULL;
    if (!read_arguments(newest, &choice, error))
        return false;
    if (!choice.name)
        deduce_choice(root, history, &choice);
    g_autofree char *recorded = choice.name;

    const char *wanted = run->options->metric;
    g_autofree char *evaluated = g_strconcat("eval_", wanted ? wanted : "loss", NULL);
    bool is_recorded = recorded && metric_is_wanted(run, recorded);
    Direction direction = is_recorded ? choice.direction : DIRECTION_UNKNOWN;
    if (!try_name(root, is_recorded ? recorded : evaluated, direction, metric) && wanted) {
        /* What follows the last "_" is in the key however that is spelled. */
        const char *last = strrchr(wanted, '_');
        json_object_put(root);
        root = sidecar_read_json(file, HISTORY, last && last[1] ? last + 1 : wanted, error);
        history = json_member(root, HISTORY, json_type_array);
        const char *key = NULL;
        for (size_t i = 0; !key && history && i < json_object_array_length(history); i++)
            key = metric_wanted_key(run, json_object_array_get_idx(history, i));
        try_name(root, key ? key : wanted, direction, metric);
    }
    if (!root || !metric->name)
        return root != NULL;
    metric->trust = is_recorded ? TRUST_TRAINER : metric->trust;
    metric->read = read_own_score;
    metric->path = g_strconcat(OWN_SCORE, metric->name, NULL);
    bool is_one;
    if (!is_one_history(run, newest, metric, &is_one, error))
        return false;
    metric->prefers_own = !is_one;
    return true;
}
