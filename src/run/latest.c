#include "run/latest.h"

#include "base/parallel.h"
#include "checkpoint/step_counter.h"

#include <math.h>

/* Copies and uploads that run side by side finish in any order within about this time. */
#define CLOCK_SLACK INT64_C(2000000000)

typedef struct {
    const Candidate *candidate;
    int64_t mtime;
} Timed;

typedef struct {
    Run *run;
    GArray *timed;
} Timing;

/* S3 has no time for a folder, so its files must tell. */
static bool find_time(size_t index, void *data, GError **error)
{
    const Timing *timing = data;
    Timed *timed = &g_array_index(timing->timed, Timed, index);
    timed->mtime = run_entry(timing->run, timed->candidate)->mtime;
    g_autoptr(GError) failure = NULL;
    const Checkpoint *checkpoint =
        timed->mtime ? NULL : run_get(timing->run, timed->candidate, &failure);
    if (checkpoint)
        timed->mtime = checkpoint->mtime;
    return error_ignore_permanent(error, &failure);
}

static int newest_first(const void *a, const void *b)
{
    int64_t one = ((const Timed *)a)->mtime, other = ((const Timed *)b)->mtime;
    return (one < other) - (one > other);
}

/* An array of Timed. The sort is stable, so the given order settles a tie. */
static GArray *sort_by_time(Run *run, const GPtrArray *candidates, GError **error)
{
    g_autoptr(GArray) timed = g_array_new(FALSE, FALSE, sizeof(Timed));
    for (guint i = 0; i < candidates->len; i++)
        g_array_append_vals(timed, &(Timed){.candidate = candidates->pdata[i]}, 1);
    if (!parallel_for(timed->len, find_time, &(Timing){run, timed}, error))
        return NULL;
    g_array_sort(timed, newest_first);
    return g_steal_pointer(&timed);
}

static const Checkpoint *newest_of(Run *run, const GPtrArray *candidates, GError **error)
{
    g_autoptr(GArray) timed = sort_by_time(run, candidates, error);
    if (!timed)
        return NULL;
    for (guint i = 0; i < timed->len; i++) {
        g_autoptr(GError) failure = NULL;
        const Checkpoint *found =
            run_get_complete(run, g_array_index(timed, Timed, i).candidate, &failure);
        if (found || !error_ignore_permanent(error, &failure))
            return found;
    }
    return fail_null(error, CKPT_ERROR_ABSENT, "%s: no checkpoint is complete", run->dir->name);
}

static void add_role(const Run *run, Role role, GPtrArray *candidates)
{
    for (guint i = 0; i < run->candidates->unnumbered->len; i++)
        if (((Candidate *)run->candidates->unnumbered->pdata[i])->name.role == role)
            g_ptr_array_add(candidates, run->candidates->unnumbered->pdata[i]);
}

const Checkpoint *latest_of_role(Run *run, Role role, GError **error)
{
    g_autoptr(GPtrArray) candidates = g_ptr_array_new();
    add_role(run, role, candidates);
    return newest_of(run, candidates, error);
}

static const Checkpoint *latest_by_time(Run *run, GError **error)
{
    g_autoptr(GPtrArray) candidates = g_ptr_array_new();
    if (run->series)
        g_ptr_array_extend(candidates, run->series->candidates, NULL, NULL);
    add_role(run, ROLE_LAST, candidates);
    add_role(run, ROLE_PLAIN, candidates);
    g_autoptr(GError) failure = NULL;
    const Checkpoint *newest = newest_of(run, candidates, &failure);
    if (!newest)
        return error_ignore_permanent(error, &failure) ? latest_of_role(run, ROLE_BEST, error)
                                                       : NULL;

    /* A best file may be a new copy of an old state, so what it records has a say too. */
    const Checkpoint *best = latest_of_role(run, ROLE_BEST, &failure);
    bool is_ahead = best && best->mtime > newest->mtime;
    if (!error_ignore_permanent(error, &failure) ||
        (is_ahead && !step_counter_is_ahead(best, newest, &is_ahead, error)))
        return NULL;
    return is_ahead ? best : newest;
}

static const Checkpoint *latest_by_step(Run *run, const Checkpoint *top, GError **error)
{
    const Checkpoint *latest = top;
    double highest = (double)top->step;
    g_autoptr(GPtrArray) lasts = g_ptr_array_new();
    add_role(run, ROLE_LAST, lasts);
    for (guint i = 0; i < lasts->len; i++) {
        g_autoptr(GError) failure = NULL;
        const Checkpoint *last = run_get_complete(run, lasts->pdata[i], &failure);
        double step = NAN;
        if (!error_ignore_permanent(error, &failure) ||
            (last &&
             !step_counter_as_step(last, top, run_find(run, top->name)->name.unit, &step, error)))
            return NULL;
        if (step > highest) {
            latest = last;
            highest = step;
        }
    }
    return latest;
}

const Checkpoint *latest_find(Run *run, GError **error)
{
    const Checkpoint *top;
    if (!run_highest_complete(run, &top, error))
        return NULL;
    if (top && !run->options->by_mtime)
        return latest_by_step(run, top, error);
    return latest_by_time(run, error);
}

GPtrArray *latest_order(Run *run, GError **error)
{
    g_autoptr(GPtrArray) groups = g_ptr_array_new();
    if (!run->options->by_mtime || !run->series) {
        for (size_t i = 0; i < run_step_count(run); i++)
            g_ptr_array_add(groups, (void *)run_step_group(run, i));
        return g_steal_pointer(&groups);
    }
    g_autoptr(GArray) timed = sort_by_time(run, run->series->candidates, error);
    if (!timed)
        return NULL;
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < timed->len; i++) {
        int64_t step = g_array_index(timed, Timed, i).candidate->name.step;
        StepGroup *group = (StepGroup *)series_find(run->series, step);
        if (g_hash_table_add(seen, group))
            g_ptr_array_add(groups, group);
    }
    return g_steal_pointer(&groups);
}

char *latest_warning(const Run *run, const Checkpoint *latest)
{
    const Entry *newest = NULL, *highest = NULL;
    for (guint i = 0; run->series && i < run->series->candidates->len; i++) {
        const Candidate *candidate = run->series->candidates->pdata[i];
        const Entry *entry = run_entry(run, candidate);
        if (!entry->mtime ||
            (!run->options->by_mtime && latest->step >= 0 && candidate->name.step > latest->step))
            continue;
        highest = highest ? highest : entry;
        if (entry->mtime > (newest ? newest->mtime : highest->mtime + CLOCK_SLACK))
            newest = entry;
    }
    if (!newest)
        return NULL;
    return g_strdup_printf("%s: step order and time order disagree: %s was saved after %s. If the "
                           "run was rolled back, --order=mtime follows the newest",
                           run->dir->name, newest->name, highest->name);
}
