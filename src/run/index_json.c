#include "run/index_json.h"

#include "base/parallel.h"
#include "base/time.h"
#include "run/best/best.h"
#include "run/latest.h"

#include <math.h>

typedef struct {
    const Candidate *candidate;
    const Checkpoint *checkpoint; /* NULL if it could not even be opened. */
    bool complete;
    bool is_other; /* Only named like a checkpoint. */
    char *passed_over;
    double score;
    int64_t step;
} Row;

typedef struct {
    Run *run;
    const Metric *metric;
    GArray *rows;
} RowTable;

static void row_clear(void *data)
{
    g_free(((Row *)data)->passed_over);
}

/* Why a complete, numbered checkpoint still does not count; or leaves the reason NULL. */
static bool explain_skipped(Run *run, Row *row, GError **error)
{
    if (row->candidate->series != run->series) {
        row->passed_over = g_strdup("its name is not in the series that makes the run");
        return true;
    }
    g_autoptr(GError) failure = NULL;
    const Checkpoint *counted = run_get_current(run, row->candidate, &failure);
    if (counted && counted != row->checkpoint)
        row->passed_over = g_strdup_printf("%s has the same step and is newer", counted->name);
    return error_ignore_permanent(error, &failure);
}

static bool fill_row(size_t index, void *data, GError **error)
{
    const RowTable *table = data;
    Row *row = &g_array_index(table->rows, Row, index);
    g_autoptr(GError) reason = NULL;
    row->complete = run_get_complete(table->run, row->candidate, &reason) != NULL;
    if (reason && !error_is_permanent(reason))
        return error_propagate(error, &reason);
    row->checkpoint = run_get(table->run, row->candidate, NULL);
    row->is_other = error_is(reason, CKPT_ERROR_ABSENT);
    if (reason)
        row->passed_over = g_strdup(reason->message);
    else if (row->candidate->name.role == ROLE_NUMBERED && !explain_skipped(table->run, row, error))
        return false;
    g_autoptr(GError) failure = NULL;
    if (table->metric)
        best_score(table->metric, table->run, row->candidate, &row->score, &failure);
    return error_ignore_permanent(error, &failure);
}

/* Ascending steps, then the unnumbered. */
static int by_step(const void *a, const void *b)
{
    uint64_t one = (uint64_t)((const Row *)a)->step;
    uint64_t other = (uint64_t)((const Row *)b)->step;
    return (one > other) - (one < other);
}

static json_object *describe_row(const Run *run, const Row *row)
{
    const Checkpoint *checkpoint = row->checkpoint;
    int64_t step = row->step;
    json_object *object = json_object_new_object();
    json_set_text(object, "name", run_entry(run, row->candidate)->name);
    json_object_object_add(object, "step", step < 0 ? NULL : json_object_new_int64(step));
    json_set_text(object, "source", checkpoint ? checkpoint->address : NULL);
    json_object_object_add(object, "size",
                           checkpoint ? json_object_new_uint64(checkpoint->size) : NULL);
    json_object_object_add(object, "mtime",
                           checkpoint ? json_object_new_int64(checkpoint->mtime / NANO) : NULL);
    json_set_number(object, "metric", row->score);
    json_object_object_add(object, "complete", json_object_new_boolean(row->complete));
    json_set_text(object, "passed_over", row->passed_over);
    return object;
}

static json_object *describe_checkpoints(Run *run, const Metric *metric, GError **error)
{
    g_autoptr(GArray) rows = g_array_new(FALSE, FALSE, sizeof(Row));
    g_array_set_clear_func(rows, row_clear);
    for (guint i = 0; i < run->candidates->all->len; i++) {
        Row row = {&g_array_index(run->candidates->all, Candidate, i), .score = NAN};
        row.step = run_step_of(run, row.candidate);
        if (run_find(run, run_entry(run, row.candidate)->name))
            g_array_append_val(rows, row);
    }
    g_array_sort(rows, by_step);
    if (!parallel_for(rows->len, fill_row, &(RowTable){run, metric, rows}, error))
        return NULL;
    json_object *array = json_object_new_array();
    for (guint i = 0; i < rows->len; i++)
        if (!g_array_index(rows, Row, i).is_other)
            json_object_array_add(array, describe_row(run, &g_array_index(rows, Row, i)));
    return array;
}

static json_object *describe_metric(const Run *run, const Metric *metric)
{
    if (!metric)
        return NULL;
    json_object *object = json_object_new_object();
    json_set_text(object, "name", metric->name);
    json_set_text(object, "direction", metric->direction == DIRECTION_MIN ? "min" : "max");
    json_set_text(object, "origin", metric->origin);
    json_object_object_add(object, "running", json_object_new_boolean(metric->running));
    json_object_object_add(object, "lag", json_object_new_int64(run->options->metric_lag));
    return object;
}

static json_object *describe_warnings(const Run *run, const Checkpoint *latest,
                                      const Metric *metric)
{
    json_object *warnings = json_object_new_array();
    g_autofree char *disorder = latest ? latest_warning(run, latest) : NULL;
    if (disorder)
        json_object_array_add(warnings, json_new_text(disorder));
    if (metric && metric->running && run->options->metric_lag == 0)
        json_object_array_add(
            warnings, json_new_text("the metric is a running best: if the trainer saves before it "
                                    "validates, it is one checkpoint late; --metric-lag=1 "
                                    "corrects that"));
    return warnings;
}

json_object *index_json_describe(Run *run, GError **error)
{
    g_autoptr(GError) failure = NULL;
    const Checkpoint *latest = latest_find(run, &failure);
    g_autofree char *no_latest = failure ? g_strdup(failure->message) : NULL;
    if (!error_ignore_permanent(error, &failure))
        return NULL;
    g_autoptr(Metric) metric = best_metric(run, &failure);
    if (!error_ignore_permanent(error, &failure))
        return NULL;
    const Checkpoint *best = best_find(run, &failure);
    g_autofree char *no_best = failure ? g_strdup(failure->message) : NULL;
    json_object *checkpoints =
        error_ignore_permanent(error, &failure) ? describe_checkpoints(run, metric, error) : NULL;
    if (!checkpoints)
        return NULL;

    json_object *root = json_object_new_object();
    json_object_object_add(root, "version", json_object_new_int(1));
    json_set_text(root, "order", run->options->by_mtime ? "mtime" : "step");
    json_set_text(root, "latest", latest ? latest->name : NULL);
    json_set_text(root, "best", best ? best->name : NULL);
    json_set_text(root, "why_no_latest", no_latest);
    json_set_text(root, "why_no_best", no_best);
    json_object_object_add(root, "metric", describe_metric(run, metric));
    json_object_object_add(root, "warnings", describe_warnings(run, latest, metric));
    json_object_object_add(root, "checkpoints", checkpoints);
    return root;
}
