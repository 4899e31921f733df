#include "tree/sweep/sweep.h"

#include "base/parallel.h"
#include "base/path.h"
#include "run/best/best.h"
#include "tree/stored_dir.h"

#include <math.h>

#define MAX_FOLDERS 10000

static void member_free(void *data)
{
    Member *member = data;
    g_clear_pointer(&member->metric, metric_unref);
    g_clear_pointer(&member->run, run_free);
    node_free(member->folder);
    g_free(member->path);
    g_free(member);
}

static bool ignore_absent(GError **error, GError **failure)
{
    if (error_is(*failure, CKPT_ERROR_ABSENT))
        g_clear_error(failure);
    return !*failure || error_propagate(error, failure);
}

typedef struct {
    void **members;
    const char *best;
} Ranking;

/* A run in doubt could hold the winner, so only one that has no best is passed over. */
static bool rank_member(size_t index, void *data, GError **error)
{
    const Ranking *ranking = data;
    Member *member = ranking->members[index];
    g_autoptr(GError) failure = NULL;
    member->best = NULL;
    member->score = NAN;
    g_clear_pointer(&member->metric, metric_unref);
    if (!stored_dir_resolve(member->folder, &failure))
        return error_ignore_permanent(error, &failure);
    if (!member->run)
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
    return ignore_absent(error, &failure);
}

static bool rank_from(GPtrArray *members, guint first, const char *best, GError **error)
{
    return first == members->len || parallel_for(members->len - first, rank_member,
                                                 &(Ranking){members->pdata + first, best}, error);
}

bool sweep_rank_by(GPtrArray *members, const char *best, GError **error)
{
    return rank_from(members, 0, best, error);
}

static bool add_subfolders(GPtrArray *members, const Member *parent, GError **error)
{
    const Overlay *overlay = stored_dir_resolve(parent->folder, error);
    for (size_t i = 0; overlay && i < overlay->listing->count; i++) {
        const Entry *entry = &overlay->listing->entries[i];
        if (entry->kind != ENTRY_DIR || entry->link || *entry->name == '.')
            continue;
        if (members->len == MAX_FOLDERS)
            return fail(error, CKPT_ERROR_LIMIT,
                        "%s: a sweep may have up to %d folders; ask in a folder further down",
                        overlay->choice.dir->name, MAX_FOLDERS);
        Member *member = g_new0(Member, 1);
        member->path = path_join(parent->path, entry->name);
        member->folder = stored_dir_new(overlay_child(overlay, entry), entry,
                                        stored_dir_options(parent->folder));
        member->searchers = access_limit(parent->searchers, ENTRY_FILE,
                                         access_searchers(node_access(member->folder)));
        g_ptr_array_add(members, member);
    }
    return overlay != NULL;
}

static int by_path(const void *a, const void *b)
{
    return strcmp((*(Member *const *)a)->path, (*(Member *const *)b)->path);
}

GPtrArray *sweep_open(Node *folder, const char *best, GError **error)
{
    g_autoptr(GPtrArray) members = g_ptr_array_new_with_free_func(member_free);
    g_autofree char *here = g_strdup("");
    Member top = {.path = here, .folder = folder, .searchers = access_default(ENTRY_FILE)};
    if (!add_subfolders(members, &top, error) || !rank_from(members, 0, best, error))
        return NULL;
    guint upper = members->len;
    for (guint i = 0; i < upper; i++) {
        const Member *member = members->pdata[i];
        if (!member->best && stored_dir_is_merged(member->folder) &&
            !add_subfolders(members, member, error))
            return NULL;
    }
    if (!rank_from(members, upper, best, error))
        return NULL;
    g_ptr_array_sort(members, by_path);
    return g_steal_pointer(&members);
}

GPtrArray *sweep_entrants(const GPtrArray *members, const char *sweep, GError **error)
{
    g_autoptr(GPtrArray) entrants = g_ptr_array_new();
    for (guint i = 0; i < members->len; i++)
        if (((const Member *)members->pdata[i])->best)
            g_ptr_array_add(entrants, members->pdata[i]);
    if (entrants->len < 2)
        return fail_null(error, CKPT_ERROR_ABSENT,
                         "%s: holds no checkpoint, nor two runs that have a best", sweep);
    return g_steal_pointer(&entrants);
}

static char *describe_metric(const Metric *metric)
{
    if (!metric)
        return g_strdup("no metric");
    return g_strdup_printf("the %s '%s'", metric->direction == DIRECTION_MIN ? "lowest" : "highest",
                           metric->name);
}

bool sweep_check_metrics(const GPtrArray *entrants, const char *sweep, GError **error)
{
    const Member *first = entrants->pdata[0];
    g_autofree char *wanted = describe_metric(first->metric);
    for (guint i = 1; i < entrants->len; i++) {
        const Member *other = entrants->pdata[i];
        g_autofree char *own = describe_metric(other->metric);
        if (g_ascii_strcasecmp(wanted, own) != 0)
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: %s goes by %s, but %s by %s; set one metric in a ckptfs.conf there",
                        sweep, first->path, wanted, other->path, own);
    }
    return true;
}

static int best_first(const void *a, const void *b)
{
    const Member *one = *(Member *const *)a, *other = *(Member *const *)b;
    int order = (one->score > other->score) - (one->score < other->score);
    if (!order)
        return by_path(a, b);
    return one->metric->direction == DIRECTION_MIN ? order : -order;
}

bool sweep_keep_best(GPtrArray *entrants, guint count, const char *sweep, GError **error)
{
    if (count == 0 || count > entrants->len)
        return fail(error, CKPT_ERROR_ABSENT, "%s: has %u runs with a best", sweep, entrants->len);
    if (!sweep_check_metrics(entrants, sweep, error))
        return false;
    for (guint i = 0; i < entrants->len; i++) {
        const Member *member = entrants->pdata[i];
        if (isnan(member->score))
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: %s/%s has no score to compare; set a metric in a ckptfs.conf there",
                        sweep, member->path, member->best->name);
    }
    g_ptr_array_sort(entrants, best_first);
    g_ptr_array_set_size(entrants, (int)count);
    g_ptr_array_sort(entrants, by_path);
    return true;
}
