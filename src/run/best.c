#include "run/best.h"

#include "base/parallel.h"
#include "checkpoint/undecoded.h"
#include "run/latest.h"

#include <math.h>

static const Checkpoint *find_newest(Run *run, GError **error)
{
    const Checkpoint *top;
    if (!run_highest_complete(run, &top, error))
        return NULL;
    return top ? top : latest_find(run, error);
}

Metric *best_metric(Run *run, GError **error)
{
    const Checkpoint *newest = find_newest(run, error);
    if (newest && checkpoint_is_undecoded(newest)) {
        g_autoptr(GError) failure = NULL;
        Metric *outside = metric_find(run, newest, &failure);
        if (outside || !error_ignore_permanent(error, &failure))
            return outside;
        newest = run_unpack(run, newest, error);
    }
    return newest ? metric_find(run, newest, error) : NULL;
}

bool best_score(const Metric *metric, Run *run, const Candidate *candidate, double *score,
                GError **error)
{
    *score = NAN;
    unsigned lag = run->options->metric_lag;
    if (lag > 0) {
        const StepGroup *group = run->series && candidate->name.role == ROLE_NUMBERED
                                     ? series_find(run->series, candidate->name.step)
                                     : NULL;
        if (!group || group - run_step_group(run, 0) < lag)
            return true;
        candidate = (group - lag)->candidates[0];
    }
    if (!metric_score(metric, run, candidate, score, error))
        return false;
    if (!isfinite(*score) || (metric->running && *score == 0))
        *score = NAN;
    return true;
}

typedef struct {
    const Candidate *candidate;
    double merit; /* Higher is better. */
} Scored;

typedef struct {
    Run *run;
    const Metric *metric;
    GArray *scored;
} Scoring;

static bool score_step(size_t index, void *data, GError **error)
{
    const Scoring *scoring = data;
    Scored *scored = &g_array_index(scoring->scored, Scored, index);
    if (!best_score(scoring->metric, scoring->run, scored->candidate, &scored->merit, error))
        return false;
    if (scoring->metric->direction == DIRECTION_MIN)
        scored->merit = -scored->merit;
    if (isnan(scored->merit))
        scored->merit = -INFINITY;
    return true;
}

static int best_first(const void *a, const void *b)
{
    double one = ((const Scored *)a)->merit, other = ((const Scored *)b)->merit;
    return (one < other) - (one > other);
}

/* Of two with one step the newer counts, so only it may be scored. */
static bool add_group(Run *run, const StepGroup *group, GArray *scored, GError **error)
{
    g_autoptr(GError) failure = NULL;
    const Checkpoint *newer =
        group->count > 1 ? run_get_complete_at_step(run, group, &failure) : NULL;
    Scored entry = {.candidate = newer ? run_find(run, newer->name) : group->candidates[0]};
    g_array_append_val(scored, entry);
    return error_ignore_permanent(error, &failure);
}

/* An array of Scored, best first. The earliest wins a tie, and a numbered one before its copies. */
static GArray *rank(Run *run, const Metric *metric, bool with_unnumbered, GError **error)
{
    g_autoptr(GArray) scored = g_array_new(FALSE, FALSE, sizeof(Scored));
    for (size_t i = run_step_count(run); i-- > 0;)
        if (!add_group(run, run_step_group(run, i), scored, error))
            return NULL;
    static const Role roles[] = {ROLE_BEST, ROLE_PLAIN, ROLE_LAST};
    for (size_t r = 0; r < G_N_ELEMENTS(roles) && with_unnumbered; r++) {
        for (guint i = 0; i < run->candidates->unnumbered->len; i++) {
            Scored entry = {.candidate = run->candidates->unnumbered->pdata[i]};
            /* A stray model.pt beside a numbered run may come from anywhere. */
            if (entry.candidate->name.role == roles[r] && (roles[r] != ROLE_PLAIN || !run->series))
                g_array_append_val(scored, entry);
        }
    }
    if (!parallel_for(scored->len, score_step, &(Scoring){run, metric, scored}, error))
        return NULL;
    g_array_sort(scored, best_first);
    while (scored->len > 0 && isinf(g_array_index(scored, Scored, scored->len - 1).merit))
        g_array_set_size(scored, scored->len - 1);
    return g_steal_pointer(&scored);
}

static const Checkpoint *best_by_metric(Run *run, GError **error)
{
    g_autoptr(Metric) metric = best_metric(run, error);
    g_autoptr(GArray) ranked =
        metric ? rank(run, metric, !metric->running || !run->series, error) : NULL;
    if (!ranked)
        return NULL;
    for (guint i = 0; i < ranked->len; i++) {
        g_autoptr(GError) failure = NULL;
        const Checkpoint *best =
            run_get_complete(run, g_array_index(ranked, Scored, i).candidate, &failure);
        if (best || !error_ignore_permanent(error, &failure))
            return best;
    }
    return fail_null(error, CKPT_ERROR_ABSENT, "%s: no complete checkpoint has a usable '%s' yet",
                     run->dir->name, metric->name);
}

/* A stored best file stands in, unless it could be the best by another metric than that asked for.
 */
const Checkpoint *best_find(Run *run, GError **error)
{
    g_autoptr(GError) reason = NULL;
    const Checkpoint *best = best_by_metric(run, &reason);
    if (error_is_permanent(reason) && !run->options->metric) {
        g_autoptr(GError) failure = NULL;
        best = latest_of_role(run, ROLE_BEST, &failure);
        if (!error_ignore_permanent(error, &failure))
            return NULL;
    }
    if (!best)
        error_propagate(error, &reason);
    return best;
}

bool best_exists(Run *run, bool *exists, GError **error)
{
    g_autoptr(GError) failure = NULL;
    const Checkpoint *newest = find_newest(run, &failure);
    g_autoptr(Metric) metric = newest ? metric_find(run, newest, &failure) : NULL;
    double score = NAN;
    if (metric)
        metric_score(metric, run, run_find(run, newest->name), &score, &failure);
    if (!error_ignore_permanent(error, &failure))
        return false;
    if (!metric || (metric->running && score == 0))
        *exists = !run->options->metric && latest_of_role(run, ROLE_BEST, &failure);
    else
        *exists = (isfinite(score) && run_step_count(run) > run->options->metric_lag) ||
                  best_find(run, &failure);
    return error_ignore_permanent(error, &failure);
}

GPtrArray *best_order(Run *run, GError **error)
{
    g_autoptr(Metric) metric = best_metric(run, error);
    if (metric && metric->running)
        return fail_null(error, CKPT_ERROR_ABSENT,
                         "%s: '%s' is the best value so far, so it cannot rank the others",
                         run->dir->name, metric->name);
    g_autoptr(GArray) ranked = metric ? rank(run, metric, false, error) : NULL;
    if (!ranked)
        return NULL;
    GPtrArray *groups = g_ptr_array_new();
    for (guint i = 0; i < ranked->len; i++) {
        int64_t step = g_array_index(ranked, Scored, i).candidate->name.step;
        g_ptr_array_add(groups, (void *)series_find(run->series, step));
    }
    return groups;
}
