#include "tree/sweep/sweep_table.h"

#include "base/parallel.h"
#include "base/time.h"
#include "run/best/best.h"
#include "run/latest.h"
#include "tree/sweep/sweep.h"

#include <math.h>

typedef struct {
    SweepRun *member;
    const Checkpoint *latest;
    char *metric;   /* In words, in lower case. */
    guint sharers;  /* How many runs have a score by that metric; 0 if this one has none. */
    uint64_t size;  /* Of its checkpoints. */
    GArray *scores; /* By ascending step. */
} Row;

static void row_clear(void *data)
{
    Row *row = data;
    g_free(row->metric);
    g_array_unref(row->scores);
}

static bool add_size(Row *row, const Candidate *candidate, GError **error)
{
    Run *run = row->member->run;
    const Entry *entry = run_entry(run, candidate);
    if (!run_find(run, entry->name) || (entry->link && run_find(run, entry->link)))
        return true;
    g_autoptr(GError) failure = NULL;
    const Checkpoint *checkpoint = run_get(run, candidate, &failure);
    row->size += checkpoint ? checkpoint->size : 0;
    return sweep_tolerate(row->member, &failure, error);
}

static bool add_score(Row *row, const Candidate *candidate, GError **error)
{
    SweepRun *member = row->member;
    g_autoptr(GError) failure = NULL;
    double score = NAN;
    if (best_score(member->metric, member->run, candidate, &score, &failure) && !isnan(score))
        g_array_append_val(row->scores, score);
    return sweep_tolerate(member, &failure, error);
}

/* Only `latest` and `best` are checked for completeness, which is what costs most. */
static bool fill_row(size_t index, void *rows, GError **error)
{
    Row *row = &g_array_index((GArray *)rows, Row, index);
    Run *run = row->member->run;
    g_autoptr(GError) failure = NULL;
    row->latest = run ? latest_find(run, &failure) : NULL;
    if (!sweep_tolerate(row->member, &failure, error))
        return false;
    if (!run || (!row->latest && !row->member->best))
        return true;
    for (guint i = 0; i < run->candidates->all->len; i++)
        if (!add_size(row, &g_array_index(run->candidates->all, Candidate, i), error))
            return false;
    for (size_t i = row->member->metric ? run_step_count(run) : 0; i-- > 0;)
        if (!add_score(row, run_step_group(run, i)->candidates[0], error))
            return false;
    return true;
}

static bool is_in_doubt(const SweepRun *member)
{
    return member->problem && !error_is(member->problem, CKPT_ERROR_ABSENT);
}

static void count_sharers(GArray *rows)
{
    for (guint i = 0; i < rows->len; i++) {
        Row *row = &g_array_index(rows, Row, i);
        for (guint j = 0; row->metric && j < rows->len; j++)
            row->sharers += g_strcmp0(row->metric, g_array_index(rows, Row, j).metric) == 0;
    }
}

/* The commonest metric comes first, and the runs without a score last. */
static int by_rank(const void *a, const void *b)
{
    const Row *one = a, *other = b;
    int order = (one->sharers < other->sharers) - (one->sharers > other->sharers);
    order = order ? order : g_strcmp0(one->metric, other->metric);
    if (order || !one->metric)
        return order ? order : strcmp(one->member->path, other->member->path);
    return sweep_compare(&one->member, &other->member);
}

static json_object *describe_row(const Row *row)
{
    const SweepRun *member = row->member;
    const Checkpoint *latest = row->latest;
    json_object *object = json_object_new_object(), *scores = json_object_new_array();
    json_set_text(object, "name", member->path);
    json_set_text(object, "latest", latest ? latest->name : NULL);
    json_object_object_add(
        object, "step", latest && latest->step >= 0 ? json_object_new_int64(latest->step) : NULL);
    json_object_object_add(object, "mtime",
                           latest ? json_object_new_int64(latest->mtime / NANO) : NULL);
    json_object_object_add(object, "size", row->size ? json_object_new_uint64(row->size) : NULL);
    json_set_text(object, "best", member->best ? member->best->name : NULL);
    json_set_number(object, "score", member->score);
    const Metric *metric = member->metric;
    json_set_text(object, "metric", metric ? metric->name : NULL);
    json_set_text(object, "direction",
                  !metric                              ? NULL
                  : metric->direction == DIRECTION_MIN ? "min"
                                                       : "max");
    for (guint i = 0; i < row->scores->len; i++)
        json_object_array_add(scores,
                              json_object_new_double(g_array_index(row->scores, double, i)));
    json_object_object_add(object, "scores", scores);
    json_set_text(object, "error", is_in_doubt(member) ? member->problem->message : NULL);
    return object;
}

/* What `@best` leads to. */
static char *find_winner(const GPtrArray *members, GPtrArray *entrants, const char *sweep,
                         GError **error)
{
    for (guint i = 0; i < members->len; i++) {
        const SweepRun *member = members->pdata[i];
        if (is_in_doubt(member) && !member->best)
            return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                             "%s cannot be ranked, and could hold the best", member->path);
    }
    return sweep_keep_best(entrants, 1, sweep, error) ? sweep_path_of_best(entrants->pdata[0])
                                                      : NULL;
}

json_object *sweep_table(const GPtrArray *members, const char *sweep, bool are_all, GError **error)
{
    g_autoptr(GPtrArray) entrants = sweep_entrants(members, sweep, error);
    if (!entrants)
        return NULL;
    g_autoptr(GArray) rows = g_array_new(FALSE, FALSE, sizeof(Row));
    g_array_set_clear_func(rows, row_clear);
    for (guint i = 0; i < members->len; i++) {
        Row row = {members->pdata[i], .scores = g_array_new(FALSE, FALSE, sizeof(double))};
        g_autofree char *words = sweep_describe_metric(row.member->metric);
        row.metric = isnan(row.member->score) ? NULL : g_ascii_strdown(words, -1);
        g_array_append_val(rows, row);
    }
    g_autoptr(GError) no_winner = NULL;
    g_autofree char *winner = are_all ? find_winner(members, entrants, sweep, &no_winner) : NULL;
    if (!parallel_for(rows->len, fill_row, rows, error))
        return NULL;
    count_sharers(rows);
    g_array_sort(rows, by_rank);
    json_object *table = json_object_new_object(), *runs = json_object_new_array();
    for (guint i = 0; i < rows->len; i++) {
        const Row *row = &g_array_index(rows, Row, i);
        if (row->latest || row->member->best || is_in_doubt(row->member))
            json_object_array_add(runs, describe_row(row));
    }
    json_set_text(table, "best", winner);
    json_set_text(table, "why_no_best", no_winner ? no_winner->message : NULL);
    json_object_object_add(table, "runs", runs);
    return table;
}
