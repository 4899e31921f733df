#include "tree/sweep/sweep.h"

#include "base/parallel.h"
#include "base/path.h"
#include "run/best/best.h"
#include "run/latest.h"
#include "tree/stored_dir.h"

#include <math.h>

#define MAX_FOLDERS 10000
/* Whoever asks for a survey does not know yet that the folder is a sweep, and is waiting. */
#define MAX_SURVEYED 2000

static void member_free(void *data)
{
    SweepRun *member = data;
    g_clear_pointer(&member->metric, metric_unref);
    g_clear_pointer(&member->run, run_free);
    g_clear_error(&member->problem);
    node_free(member->folder);
    g_free(member->path);
    g_free(member);
}

bool sweep_may_be(Run *run)
{
    g_autoptr(GError) failure = NULL;
    return run->series && run_entry(run, series_first(run->series))->kind == ENTRY_DIR &&
           !latest_find(run, &failure) && error_is(failure, CKPT_ERROR_ABSENT);
}

bool sweep_check_possible(Node *folder, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Run) run = stored_dir_open_run(folder, &failure);
    if (failure && !error_is(failure, CKPT_ERROR_ABSENT))
        return error_propagate(error, &failure);
    return (stored_dir_is_merged(folder) && (!run || sweep_may_be(run))) ||
           fail(error, CKPT_ERROR_ABSENT, "%s: is no sweep", folder->name);
}

const char *sweep_address(Node *folder)
{
    return stored_dir_resolve(folder, NULL)->choice.dir->name;
}

char *sweep_path_of_best(const SweepRun *member)
{
    g_autofree char *in_run = checkpoint_load_path(member->best);
    return path_join(member->path, in_run);
}

bool sweep_tolerate(SweepRun *member, GError **failure, GError **error)
{
    if (*failure && !error_is_permanent(*failure) && !error_is(*failure, CKPT_ERROR_DENIED))
        return error_propagate(error, failure);
    if (!member->problem && (!member->best || error_is(*failure, CKPT_ERROR_DENIED)))
        member->problem = g_steal_pointer(failure);
    g_clear_error(failure);
    return true;
}

typedef struct {
    GPtrArray *members;
    const char *best;
    bool is_survey;
    guint first; /* Of those that are yet to be ranked. */
} Ranking;

/* A run in doubt could hold the winner, so only one that has no best is passed over. */
static bool rank_member(size_t index, void *data, GError **error)
{
    const Ranking *ranking = data;
    SweepRun *member = ranking->members->pdata[ranking->first + index];
    g_autoptr(GError) failure = NULL;
    member->best = NULL;
    member->score = NAN;
    g_clear_pointer(&member->metric, metric_unref);
    g_clear_error(&member->problem);
    bool is_listed = stored_dir_resolve(member->folder, &failure);
    if (error_is_permanent(failure))
        return true;
    if (is_listed && !member->run)
        member->run = stored_dir_open_run(member->folder, &failure);
    if (member->run) {
        g_free(best_rank_by(member->run, ranking->best));
        member->best = best_find(member->run, &failure);
    }
    if (member->best)
        member->metric = best_metric(member->run, &failure);
    if (member->metric)
        best_score(member->metric, member->run, run_candidate_of(member->run, member->best),
                   &member->score, &failure);
    if (failure && !ranking->is_survey && !error_is(failure, CKPT_ERROR_ABSENT))
        return error_propagate(error, &failure);
    return sweep_tolerate(member, &failure, error);
}

static bool rank_rest(Ranking *ranking, GError **error)
{
    guint count = ranking->members->len - ranking->first;
    bool ok = count == 0 || parallel_for(count, rank_member, ranking, error);
    ranking->first += count;
    return ok;
}

static bool add_subfolders(const Ranking *ranking, const SweepRun *parent, GError **error)
{
    GPtrArray *members = ranking->members;
    guint limit = ranking->is_survey ? MAX_SURVEYED : MAX_FOLDERS;
    const Series *checkpoints =
        parent->run && !sweep_may_be(parent->run) ? parent->run->series : NULL;
    const Overlay *overlay = stored_dir_resolve(parent->folder, error);
    for (size_t i = 0; overlay && i < overlay->listing->count; i++) {
        const Entry *entry = &overlay->listing->entries[i];
        if (entry->kind != ENTRY_DIR || entry->link || *entry->name == '.')
            continue;
        const Candidate *candidate = checkpoints ? run_find(parent->run, entry->name) : NULL;
        if (candidate && candidate->series == checkpoints)
            continue;
        if (members->len == limit)
            return fail(error, CKPT_ERROR_LIMIT,
                        "%s: has more than %u folders to compare; ask in a folder further down",
                        overlay->choice.dir->name, limit);
        SweepRun *member = g_new0(SweepRun, 1);
        member->path = path_join(parent->path, entry->name);
        member->folder = stored_dir_new(overlay_child(overlay, entry), entry,
                                        stored_dir_options(parent->folder));
        member->searchers = access_limit(parent->searchers, ENTRY_FILE,
                                         access_searchers(node_access(member->folder)));
        member->listers = access_limit(parent->listers, ENTRY_FILE,
                                       access_readers(node_access(member->folder), ENTRY_DIR));
        g_ptr_array_add(members, member);
    }
    return overlay != NULL;
}

static int by_path(const void *a, const void *b)
{
    return strcmp((*(SweepRun *const *)a)->path, (*(SweepRun *const *)b)->path);
}

static GPtrArray *open_members(Node *folder, const char *best, bool is_survey, GError **error)
{
    g_autoptr(GPtrArray) members = g_ptr_array_new_with_free_func(member_free);
    g_autofree char *here = g_strdup("");
    SweepRun top = {.path = here,
                    .folder = folder,
                    .searchers = access_default(ENTRY_FILE),
                    .listers = access_default(ENTRY_FILE)};
    Ranking ranking = {members, best, is_survey, 0};
    if (!add_subfolders(&ranking, &top, error) || !rank_rest(&ranking, error))
        return NULL;
    guint upper = members->len;
    for (guint i = 0; i < upper; i++) {
        const SweepRun *member = members->pdata[i];
        if (!member->best && stored_dir_is_merged(member->folder) &&
            !add_subfolders(&ranking, member, error))
            return NULL;
    }
    if (!rank_rest(&ranking, error))
        return NULL;
    g_ptr_array_sort(members, by_path);
    return g_steal_pointer(&members);
}

GPtrArray *sweep_open(Node *folder, const char *best, GError **error)
{
    return open_members(folder, best, false, error);
}

GPtrArray *sweep_survey(Node *folder, GError **error)
{
    return sweep_check_possible(folder, error) ? open_members(folder, "best", true, error) : NULL;
}

GPtrArray *sweep_entrants(const GPtrArray *members, const char *sweep, GError **error)
{
    g_autoptr(GPtrArray) entrants = g_ptr_array_new();
    for (guint i = 0; i < members->len; i++)
        if (((const SweepRun *)members->pdata[i])->best)
            g_ptr_array_add(entrants, members->pdata[i]);
    if (entrants->len >= 2)
        return g_steal_pointer(&entrants);
    for (guint i = 0; i < members->len; i++) {
        const SweepRun *member = members->pdata[i];
        if (!member->best && member->run && member->problem)
            return fail_null(error, CKPT_ERROR_ABSENT,
                             "%s: fewer than two of its runs have a best (%s)", sweep,
                             member->problem->message);
    }
    return fail_null(error, CKPT_ERROR_ABSENT,
                     "%s: holds no checkpoint, nor two runs that have a best", sweep);
}

char *sweep_describe_metric(const Metric *metric)
{
    if (!metric)
        return g_strdup("no metric");
    return g_strdup_printf("the %s '%s'", metric->direction == DIRECTION_MIN ? "lowest" : "highest",
                           metric->name);
}

/* Fails unless they have one metric, with one direction, or all have none. */
static bool check_metrics(const GPtrArray *entrants, const char *sweep, GError **error)
{
    const SweepRun *first = entrants->pdata[0];
    g_autofree char *wanted = sweep_describe_metric(first->metric);
    for (guint i = 1; i < entrants->len; i++) {
        const SweepRun *other = entrants->pdata[i];
        g_autofree char *own = sweep_describe_metric(other->metric);
        if (g_ascii_strcasecmp(wanted, own) != 0)
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: %s goes by %s, but %s by %s; set one metric in a ckptfs.conf there, "
                        "and no other in the runs' own",
                        sweep, first->path, wanted, other->path, own);
    }
    return true;
}

int sweep_compare(const void *a, const void *b)
{
    const SweepRun *one = *(SweepRun *const *)a, *other = *(SweepRun *const *)b;
    int order = (one->score > other->score) - (one->score < other->score);
    if (!order)
        return by_path(a, b);
    return one->metric->direction == DIRECTION_MIN ? order : -order;
}

bool sweep_keep_best(GPtrArray *entrants, guint count, const char *sweep, GError **error)
{
    if (count == 0 || count > entrants->len)
        return fail(error, CKPT_ERROR_ABSENT, "%s: has %u runs with a best", sweep, entrants->len);
    if (!check_metrics(entrants, sweep, error))
        return false;
    for (guint i = 0; i < entrants->len; i++) {
        const SweepRun *member = entrants->pdata[i];
        if (isnan(member->score))
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: %s/%s has no score to compare; set a metric in a ckptfs.conf there",
                        sweep, member->path, member->best->name);
    }
    g_ptr_array_sort(entrants, sweep_compare);
    g_ptr_array_set_size(entrants, (int)count);
    g_ptr_array_sort(entrants, by_path);
    return true;
}

GPtrArray *sweep_choose(GPtrArray *members, const char *alias, bool takes_many, const char *sweep,
                        GError **error)
{
    const char *by = strstr(alias, BY_METRIC);
    g_autofree char *best = g_strconcat("best", by, NULL);
    if (by && !rank_rest(&(Ranking){.members = members, .best = best}, error))
        return NULL;
    g_autoptr(GPtrArray) chosen = sweep_entrants(members, sweep, error);
    if (!chosen)
        return NULL;
    guint count = takes_many && g_str_has_prefix(alias, "best-")
                      ? (guint)g_ascii_strtoull(alias + strlen("best-"), NULL, 10)
                      : !takes_many;
    bool ok =
        takes_many && g_str_equal(alias, "all")
            ? check_metrics(chosen, sweep, error)
            : sweep_keep_best(chosen, g_str_has_prefix(alias, "best") ? count : 0, sweep, error);
    return ok ? g_steal_pointer(&chosen) : NULL;
}
