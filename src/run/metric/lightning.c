/*
 * Lightning and NeMo. A checkpoint's "callbacks" has a key such as
 *
 *   ModelCheckpoint{'monitor': 'val_loss', 'mode': 'min', ...}
 *
 * whose "best_k_models" maps paths to scores. The same table may lie in best_k_models.yaml, which
 * names neither the metric nor its direction.
 */
#include "run/metric/metric.h"

#include "checkpoint/sidecar.h"

#include <math.h>

/* Each costs a pass over its table, and a pickle can give one long table to all of them. */
#define MAX_CALLBACKS 64
#define BEST_K "best_k_models"

static Pattern callback_key = {.source = "\\{.*'monitor': '([^']+)'.*'mode': '(min|max)'"};

/* Whether `path` is that of the checkpoint `name`, or of the file in it: see metric_add_by_name().
 */
static bool is_path_of(const char *path, const char *name)
{
    g_autofree char *ending = g_strconcat("/", name, NULL);
    g_autofree char *folder = g_strconcat("/", name, "/", NULL);
    return path && (g_str_has_suffix(path, ending) || g_str_equal(path, name) ||
                    (strchr(name, '=') && strstr(path, folder)));
}

/* Only a callback's table says whose a score is: last.ckpt repeats that of an earlier one. */
static bool read_own_score(const Checkpoint *checkpoint, const char *key, double *score,
                           GError **error)
{
    g_autoptr(GPtrArray) states = checkpoint_states(checkpoint, error);
    *score = NAN;
    for (guint i = 0; states && i < states->len; i++) {
        const Value *callback =
            value_get(value_get(state_root(states->pdata[i]), "callbacks"), key);
        const Value *table = value_get(callback, BEST_K);
        for (size_t j = 0; j < value_count(table); j++)
            if (is_path_of(value_text(value_key(table, j)), checkpoint->name))
                return record_take(value_item(table, j), score, error);
        if (is_path_of(value_text(value_get(callback, "best_model_path")), checkpoint->name))
            return record_take(value_get(callback, "best_model_score"), score, error);
    }
    return states != NULL;
}

static bool has_file_here(const Run *run, const Value *table)
{
    for (size_t i = 0; i < value_count(table); i++) {
        const char *path = value_text(value_key(table, i));
        g_auto(GStrv) parts = g_strsplit(path ? path : "", "/", -1);
        for (char **part = parts; *part; part++)
            if ((!part[1] || strchr(*part, '=')) && listing_find(run->listing, *part))
                return true;
    }
    return false;
}

/* NULL unless it is a ModelCheckpoint, under whatever class name, that monitors a metric. */
static char *monitor_of(const char *key, const Value *callback, Direction *direction)
{
    g_autoptr(GMatchInfo) match = NULL;
    *direction = DIRECTION_UNKNOWN;
    if (!key || (!value_get(callback, BEST_K) && !value_get(callback, "best_model_path")))
        return NULL;
    if (!g_regex_match(pattern_regex(&callback_key), key, 0, &match))
        return g_strdup(value_text(value_get(callback, "monitor")));
    g_autofree char *mode = g_match_info_fetch(match, 2);
    *direction = g_str_equal(mode, "min") ? DIRECTION_MIN : DIRECTION_MAX;
    return g_match_info_fetch(match, 1);
}

/*
 * Of several callbacks, one that wrote to this folder counts, then one that does not monitor the
 * training data, and then the first, as for Lightning's own ckpt_path="best".
 */
static const char *choose_callback(const Run *run, const Value *callbacks)
{
    const char *chosen = NULL;
    int highest = -1;
    for (size_t i = 0; i < MIN(value_count(callbacks), MAX_CALLBACKS); i++) {
        const char *key = value_text(value_key(callbacks, i));
        Direction direction;
        g_autofree char *monitor = monitor_of(key, value_item(callbacks, i), &direction);
        /* Monitoring "step" is the usual way to keep the last k, and ranks nothing. */
        if (!monitor || !metric_is_wanted(run, monitor) ||
            (!run->options->metric && pattern_matches(&not_metric_name, monitor) &&
             !strstr(monitor, "neg")))
            continue;
        int rank = 2 * has_file_here(run, value_get(value_item(callbacks, i), BEST_K)) +
                   (metric_trust(monitor) > TRUST_TRAINING);
        if (rank > highest) {
            chosen = key;
            highest = rank;
        }
    }
    return chosen;
}

static bool add_callback(const Value *callbacks, const char *key, Metric *metric, GError **error)
{
    Direction direction;
    g_autofree char *monitor = monitor_of(key, value_get(callbacks, key), &direction);
    if (!monitor)
        return true;
    metric_describe(metric, monitor, direction, "Lightning's ModelCheckpoint state");
    metric->trust = TRUST_TRAINER;
    metric->read = read_own_score;
    metric->path = g_strdup(key);

    const Value *table = value_get(value_get(callbacks, key), BEST_K);
    for (size_t i = 0; i < value_count(table); i++) {
        const char *path = value_text(value_key(table, i));
        double score = NAN;
        if (path && !record_take(value_item(table, i), &score, error))
            return false;
        if (!isnan(score))
            metric_add_by_name(metric, path, score);
    }
    return true;
}

static bool add_yaml(const Run *run, Metric *metric, GError **error)
{
    g_autoptr(Blob) file = run_open_file(run, BEST_K_FILE, error);
    g_autoptr(GHashTable) table = file ? sidecar_read_yaml(file, error) : NULL;
    if (!table)
        return false;
    GHashTableIter iter;
    const char *path, *score;
    g_hash_table_iter_init(&iter, table);
    while (g_hash_table_iter_next(&iter, (void **)&path, (void **)&score))
        metric_add_by_name(metric, path, sidecar_number(score));
    return true;
}

/* Whether each file in the table is named with its score, rounded, as the value of `name`. */
static bool names_agree(GHashTable *scores, const char *name)
{
    GHashTableIter iter;
    const char *file;
    const double *score;
    g_hash_table_iter_init(&iter, scores);
    while (g_hash_table_iter_next(&iter, (void **)&file, (void **)&score)) {
        g_autofree char *stem = file_stem(file);
        g_autoptr(GArray) pairs = name_metrics(stem);
        const NameMetric *pair = name_find_metric(pairs, name);
        if (!pair || fabs(pair->value - *score) > pair->rounding * 1.01)
            return false;
    }
    return true;
}

static void describe_yaml(const Checkpoint *newest, Metric *metric)
{
    g_autofree char *stem = file_stem(newest->name);
    g_autoptr(GArray) pairs = name_metrics(stem);
    const char *name = "score";
    for (guint i = 0; i < pairs->len; i++)
        if (names_agree(metric->by_name, g_array_index(pairs, NameMetric, i).name))
            name = g_array_index(pairs, NameMetric, i).name;
    metric_describe(metric, name, DIRECTION_UNKNOWN, BEST_K_FILE);
    metric->trust = TRUST_TRAINER;
    metric->in_name = true;
}

bool metric_from_lightning(Run *run, const Checkpoint *newest, Metric *metric, GError **error)
{
    g_autoptr(GPtrArray) states = checkpoint_states(newest, error);
    if (!states)
        return false;
    /* The file does not say what it holds, so it cannot answer for a metric asked for by name. */
    g_autoptr(GError) failure = NULL;
    bool has_yaml = !run->options->metric && add_yaml(run, metric, &failure);
    if (failure && !error_is_permanent(failure))
        return error_propagate(error, &failure);

    for (guint i = 0; i < states->len; i++) {
        const Value *callbacks = value_get(state_root(states->pdata[i]), "callbacks");
        const char *key = choose_callback(run, callbacks);
        if (key)
            return add_callback(callbacks, key, metric, error);
    }
    if (has_yaml && g_hash_table_size(metric->by_name) > 0)
        describe_yaml(newest, metric);
    return !failure || error_propagate(error, &failure);
}
