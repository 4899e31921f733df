/* Scores that lie inside each checkpoint. */
#include "run/metric/metric.h"

#include "base/log.h"
#include "checkpoint/sidecar.h"

#include <math.h>

static bool read_name_in_sidecar(const Run *run, const ScoreKeys *row, char **name, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Blob) file = row->sidecar ? run_open_file(run, row->sidecar, &failure) : NULL;
    g_autoptr(GHashTable) table = file ? sidecar_read_yaml(file, &failure) : NULL;
    *name = table ? g_strdup(g_hash_table_lookup(table, row->sidecar_key)) : NULL;
    if (file && error_is_permanent(failure))
        log_warning("%s; no metric is taken from it", failure->message);
    return error_ignore_permanent(error, &failure);
}

static bool try_score_keys(Run *run, const Value *root, const ScoreKeys *row, Metric *metric,
                           GError **error)
{
    if (!value_at(root, row->score))
        return true;
    g_autofree char *name = g_strdup(value_text(value_at(root, row->name)));
    bool is_recorded = name != NULL;
    if (!name && !read_name_in_sidecar(run, row, &name, error))
        return false;
    if (!name || !*name || !metric_is_wanted(run, name))
        return true;
    double maximize = !g_str_equal(name, "loss");
    if (row->maximize)
        value_number(value_at(root, row->maximize), &maximize, NULL);
    g_autofree char *origin =
        g_strdup_printf("%s's '%s' in each checkpoint", row->trainer, row->score);
    /* People edit a sidecar, so there the name must show its direction by itself. */
    Direction direction = maximize != 0 ? DIRECTION_MAX : DIRECTION_MIN;
    metric_describe(metric, name, is_recorded ? direction : DIRECTION_UNKNOWN, origin);
    metric->trust = TRUST_TRAINER;
    metric->path = g_strdup(row->score);
    return true;
}

bool metric_from_score_keys(Run *run, const Checkpoint *newest, Metric *metric, GError **error)
{
    g_autoptr(GPtrArray) states = checkpoint_states(newest, error);
    for (guint i = 0; states && i < states->len; i++)
        for (const ScoreKeys *row = score_keys; row->trainer && !metric->name; row++)
            if (!try_score_keys(run, state_root(states->pdata[i]), row, metric, error))
                return false;
    return states != NULL;
}

/* How good a guide a key would be; 0 for none. A checkpoint's own score beats a running one. */
static int rank_key(const Run *run, const char *path)
{
    static Pattern counter = {.source = "(?:epoch|step)$"}, test = {.source = "test"};
    const char *dot = strrchr(path, '.'), *key = dot ? dot + 1 : path;
    g_autofree char *parent = g_strndup(path, dot ? (size_t)(dot - path) : 0);
    if (run->options->metric)
        return metric_is_wanted(run, key) || metric_is_wanted(run, path)
                   ? 1 + !dot + 2 * (metric_trust(path) == TRUST_HELD_OUT && !!dot)
                   : 0;
    if (pattern_matches(&counter, key) || (dot && !pattern_matches(&scores_key, parent)))
        return 0;
    if (name_direction(key) == DIRECTION_UNKNOWN)
        return run->options->direction && pattern_matches(&nameless_metric, key);
    return 2 + 8 * (int)metric_trust(path) + 4 * !pattern_matches(&running_metric, path) +
           2 * !pattern_matches(&test, path) + !dot;
}

bool metric_from_scalar(Run *run, const Checkpoint *newest, Metric *metric, GError **error)
{
    g_autoptr(GArray) record = record_get(newest, error);
    const char *chosen = run->options->metric;
    double exact = NAN;
    if (!record || (chosen && !record_read(newest, chosen, &exact, error)))
        return false;
    chosen = isnan(exact) ? NULL : chosen;
    int highest = chosen ? G_MAXINT : 0;
    for (guint i = 0; i < record->len; i++) {
        const char *path = g_array_index(record, Recorded, i).path;
        int rank = rank_key(run, path);
        if (rank > highest) {
            chosen = path;
            highest = rank;
        }
    }
    if (chosen) {
        metric_describe(metric, chosen, DIRECTION_UNKNOWN, "a scalar in each checkpoint");
        metric->running = pattern_matches(&running_metric, chosen);
        metric->path = g_strdup(chosen);
    }
    return true;
}
