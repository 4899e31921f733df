#include "run/metric/metric.h"

#include "base/log.h"
#include "base/memo.h"

#include <math.h>

Direction metric_plain_direction(const char *name)
{
    if (pattern_matches(&not_metric_name, name))
        return DIRECTION_UNKNOWN;
    if (pattern_matches(&lower_is_better, name))
        return DIRECTION_MIN;
    return pattern_matches(&higher_is_better, name) ? DIRECTION_MAX : DIRECTION_UNKNOWN;
}

static const char *without_eval(const char *name)
{
    size_t len = strlen("eval_");
    return g_ascii_strncasecmp(name, "eval_", len) == 0 ? name + len : name;
}

bool metric_is_wanted(const Run *run, const char *name)
{
    const char *wanted = run->options->metric;
    return !wanted || g_ascii_strcasecmp(without_eval(wanted), without_eval(name)) == 0;
}

void metric_describe(Metric *metric, const char *name, Direction direction, const char *origin)
{
    metric->name = g_strdup(name);
    metric->direction = direction;
    metric->origin = g_strdup(origin);
}

/* The path is the training host's, which may have been Windows. */
void metric_add_by_name(Metric *metric, const char *path, double score)
{
    g_autofree char *slashed = g_strdelimit(g_strdup(path), "\\", '/');
    g_hash_table_insert(metric->by_name, g_path_get_basename(slashed),
                        g_memdup2(&score, sizeof score));
}

void metric_add_by_step(Metric *metric, double step, double score)
{
    if (!(step >= 0 && step < 0x1p63))
        return;
    int64_t key = (int64_t)step;
    g_hash_table_insert(metric->by_step, g_memdup2(&key, sizeof key),
                        g_memdup2(&score, sizeof score));
}

/* Of several, one on held-out data comes first, then one whose name gives a direction. */
static bool metric_from_name(Run *run, const Checkpoint *newest, Metric *metric,
                             G_GNUC_UNUSED GError **error)
{
    g_autoptr(GArray) pairs = name_metrics(run_find(run, newest->name)->name.stem);
    const char *chosen = NULL;
    int highest = -1;
    for (guint i = 0; i < pairs->len; i++) {
        const char *name = g_array_index(pairs, NameMetric, i).name;
        int rank = 2 * (metric_plain_direction(name) != DIRECTION_UNKNOWN) +
                   pattern_matches(&held_out_metric, name);
        if (rank > highest && metric_is_wanted(run, name) &&
            (run->options->metric || !pattern_matches(&not_metric_name, name))) {
            chosen = name;
            highest = rank;
        }
    }
    if (chosen)
        metric_describe(metric, chosen, DIRECTION_UNKNOWN, "file name");
    metric->in_name = true;
    return true;
}

static void metric_clear(void *data)
{
    Metric *metric = data;
    g_free(metric->name);
    g_free(metric->origin);
    g_free(metric->path);
    g_hash_table_unref(metric->by_name);
    g_hash_table_unref(metric->by_step);
}

void metric_unref(Metric *metric)
{
    g_atomic_rc_box_release_full(metric, metric_clear);
}

static Metric *metric_new(void)
{
    Metric *metric = g_atomic_rc_box_new0(Metric);
    metric->find = value_at;
    metric->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    metric->by_step = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
    return metric;
}

static Metric *fail_unknown(const Run *run, const char *no_direction, GError **error)
{
    if (no_direction)
        return fail_null(error, CKPT_ERROR_ABSENT,
                         "%s: whether '%s' should be high or low is not recorded; say so with "
                         "--metric=:max or --metric=:min",
                         run->dir->name, no_direction);
    if (run->options->metric)
        return fail_null(error, CKPT_ERROR_ABSENT,
                         "%s: no metric '%s' is recorded; correct --metric", run->dir->name,
                         run->options->metric);
    return fail_null(error, CKPT_ERROR_ABSENT,
                     "%s: no metric is recorded; name one with --metric=NAME", run->dir->name);
}

typedef struct {
    Run *run;
    const Checkpoint *newest;
} MetricInput;

static void *build_metric(void *data, size_t *cost, GError **error)
{
    static const MetricSource sources[] = {
        metric_from_trainer_state, metric_from_lightning,  metric_from_score_keys,
        metric_from_summary,       metric_from_json_lines, metric_from_name,
        metric_from_scalar,
    };
    const MetricInput *input = data;
    g_autofree char *no_direction = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++) {
        g_autoptr(Metric) metric = metric_new();
        g_autoptr(GError) failure = NULL;
        bool ok = sources[i](input->run, input->newest, metric, &failure);
        if (error_is_permanent(failure) && !error_is(failure, CKPT_ERROR_ABSENT))
            log_warning("%s; no metric is taken from it", failure->message);
        if (!error_ignore_permanent(error, &failure))
            return NULL;
        if (!ok || !metric->name)
            continue;
        if (input->run->options->direction)
            metric->direction = input->run->options->direction;
        if (!metric->direction)
            metric->direction = metric_plain_direction(metric->name);
        *cost = (size_t)128 *
                (g_hash_table_size(metric->by_name) + g_hash_table_size(metric->by_step) + 8);
        if (metric->direction)
            return g_steal_pointer(&metric);
        if (!no_direction)
            no_direction = g_steal_pointer(&metric->name);
    }
    return fail_unknown(input->run, no_direction, error);
}

static void add_version(GString *key, const Run *run, const char *sidecar)
{
    const Entry *entry = sidecar ? listing_find(run->listing, sidecar) : NULL;
    g_string_append_printf(key, "\n%s", entry && entry->version ? entry->version : "");
}

Metric *metric_find(Run *run, const Checkpoint *newest, GError **error)
{
    static const MemoKind kind = {.build = build_metric,
                                  .ref = g_atomic_rc_box_acquire,
                                  .unref = (GDestroyNotify)metric_unref};
    g_autoptr(GString) key = g_string_new(NULL);
    g_string_printf(key, "%s\n%s", newest->id, run->listing->names_digest);
    add_version(key, run, BEST_K_FILE);
    add_version(key, run, SUMMARY_FILE);
    add_version(key, run, JSON_LINES_FILE);
    for (const ScoreKeys *row = score_keys; row->trainer; row++)
        add_version(key, run, row->sidecar);
    return memo_get(&kind, key->str, &(MetricInput){run, newest}, error);
}

bool metric_score(const Metric *metric, Run *run, const Candidate *candidate, double *score,
                  GError **error)
{
    const double *known = g_hash_table_lookup(metric->by_name, run_entry(run, candidate)->name);
    if (!known)
        known = g_hash_table_lookup(metric->by_step, &candidate->name.step);
    g_autoptr(GArray) pairs = metric->in_name ? name_metrics(candidate->name.stem) : NULL;
    const NameMetric *pair = pairs ? name_find_metric(pairs, metric->name) : NULL;
    *score = known ? *known : pair ? pair->value : NAN;
    if (known || !metric->path)
        return true;
    g_autoptr(GError) failure = NULL;
    const Checkpoint *checkpoint = run_get_complete(run, candidate, &failure);
    if (checkpoint)
        checkpoint = run_unpack(run, checkpoint, &failure);
    if (!checkpoint)
        return error_ignore_permanent(error, &failure);
    /* Lightning's path ends with the name of the checkpoint that is being asked. */
    bool by_name = g_str_has_suffix(metric->path, "\n");
    g_autofree char *path = g_strconcat(metric->path, by_name ? checkpoint->name : NULL, NULL);
    return checkpoint_number(checkpoint, metric->find, path, score, error);
}
