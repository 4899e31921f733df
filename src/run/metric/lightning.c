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

static Pattern callback_key = {.source =
                                   "ModelCheckpoint\\{.*'monitor': '([^']+)'.*'mode': '(min|max)'"};

/* `path` is a callback's key, a line feed, and the name of the checkpoint that `root` is. */
static const Value *find_own_score(const Value *root, const char *path)
{
    const char *name = strrchr(path, '\n') + 1;
    g_autofree char *key = g_strndup(path, (size_t)(name - 1 - path));
    g_autofree char *ending = g_strconcat("/", name, NULL);
    const Value *table = value_get(value_get(value_get(root, "callbacks"), key), BEST_K);
    for (size_t i = 0; i < value_count(table); i++) {
        const char *stored = value_text(value_key(table, i));
        if (stored && (g_str_has_suffix(stored, ending) || g_str_equal(stored, name)))
            return value_item(table, i);
    }
    return NULL;
}

/* How many of the checkpoints in a callback's table are in this folder. */
static int count_present(const Run *run, const Value *table)
{
    int count = 0;
    for (size_t i = 0; i < value_count(table); i++) {
        const char *path = value_text(value_key(table, i));
        g_autofree char *name = path ? g_path_get_basename(path) : NULL;
        count += name && listing_find(run->listing, name);
    }
    return count;
}

/* A trainer may have several callbacks; the one that wrote this folder counts. */
static const char *choose_callback(const Run *run, const Value *callbacks)
{
    const char *chosen = NULL;
    int most = -1;
    for (size_t i = 0; i < MIN(value_count(callbacks), MAX_CALLBACKS); i++) {
        const char *key = value_text(value_key(callbacks, i));
        g_autoptr(GMatchInfo) match = NULL;
        if (!key || !g_regex_match(pattern_regex(&callback_key), key, 0, &match))
            continue;
        g_autofree char *monitor = g_match_info_fetch(match, 1);
        int present = count_present(run, value_get(value_item(callbacks, i), BEST_K));
        /* Monitoring "step" is the usual way to keep the last k, and ranks nothing. */
        if (present > most && metric_is_wanted(run, monitor) &&
            (run->options->metric || !pattern_matches(&not_metric_name, monitor))) {
            chosen = key;
            most = present;
        }
    }
    return chosen;
}

static bool add_callback(const Value *callbacks, const char *key, Metric *metric, GError **error)
{
    g_autoptr(GMatchInfo) match = NULL;
    g_regex_match(pattern_regex(&callback_key), key, 0, &match);
    g_autofree char *monitor = g_match_info_fetch(match, 1);
    g_autofree char *mode = g_match_info_fetch(match, 2);
    metric_describe(metric, monitor, g_str_equal(mode, "min") ? DIRECTION_MIN : DIRECTION_MAX,
                    "Lightning's ModelCheckpoint state");
    metric->find = find_own_score;
    metric->path = g_strconcat(key, "\n", NULL);

    const Value *table = value_get(value_get(callbacks, key), BEST_K);
    for (size_t i = 0; i < value_count(table); i++) {
        const char *path = value_text(value_key(table, i));
        g_autoptr(GError) failure = NULL;
        double score;
        if (path && value_number(value_item(table, i), &score, &failure))
            metric_add_by_name(metric, path, score);
        if (!error_ignore_permanent(error, &failure))
            return false;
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
