/* Scores that lie inside each checkpoint. */
#include "run/metric/metric.h"

#include "base/log.h"
#include "checkpoint/sidecar.h"

#define MAX_KEY_BYTES 256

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
static int rank_key(const Run *run, const char *key)
{
    static Pattern setting = {.source = "\\.|(?:epoch|step)$"};
    static Pattern nameless = {.source = "^(?:(?:best|val|eval)_)?(?:metric|score)$"};
    static Pattern training = {.source = "^(?:train(?:ing)?[-_/]|loss$)"};
    if (pattern_matches(&setting, key))
        return 0;
    if (metric_plain_direction(key) == DIRECTION_UNKNOWN)
        return run->options->direction && pattern_matches(&nameless, key);
    if (pattern_matches(&training, key))
        return 2;
    if (pattern_matches(&running_metric, key))
        return 3;
    return 4 + pattern_matches(&held_out_metric, key);
}

static bool choose_key(Run *run, const Checkpoint *newest, char **chosen, GError **error)
{
    g_autoptr(GPtrArray) states = checkpoint_states(newest, error);
    int highest = 0;
    for (guint i = 0; states && i < states->len; i++) {
        const Value *root = state_root(states->pdata[i]);
        for (size_t j = 0; j < value_count(root); j++) {
            const char *key = value_text(value_key(root, j));
            int rank = key && strlen(key) <= MAX_KEY_BYTES ? rank_key(run, key) : 0;
            g_autoptr(GError) failure = NULL;
            double number;
            if (rank > highest && value_number(value_item(root, j), &number, &failure)) {
                g_free(*chosen);
                *chosen = g_strdup(key);
                highest = rank;
            }
            if (!error_ignore_permanent(error, &failure))
                return false;
        }
    }
    return states != NULL;
}

static bool find_wanted(Run *run, const Checkpoint *newest, char **chosen, GError **error)
{
    g_autoptr(GPtrArray) states = checkpoint_states(newest, error);
    for (guint i = 0; states && i < states->len && !*chosen; i++)
        if (value_at(state_root(states->pdata[i]), run->options->metric))
            *chosen = g_strdup(run->options->metric);
    return states != NULL;
}

bool metric_from_scalar(Run *run, const Checkpoint *newest, Metric *metric, GError **error)
{
    g_autofree char *key = NULL;
    if (!(run->options->metric ? find_wanted : choose_key)(run, newest, &key, error))
        return false;
    if (key) {
        metric_describe(metric, key, DIRECTION_UNKNOWN, "a scalar in each checkpoint");
        metric->running = pattern_matches(&running_metric, key);
        metric->path = g_strdup(key);
    }
    return true;
}
