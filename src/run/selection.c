#include "run/selection.h"

#include "run/best.h"
#include "run/latest.h"

#include <inttypes.h>
#include <limits.h>

#define HASH_DIGITS 12

void selection_free(Selection *selection)
{
    g_ptr_array_unref(selection->checkpoints);
    g_free(selection->pinned);
    g_free(selection);
}

static void *fail_absent(const Run *run, const char *name, const char *reason, GError **error)
{
    return fail_null(error, CKPT_ERROR_ABSENT, "%s: '%s' %s", run->dir->name, name, reason);
}

static bool parse_step(const char *text, int64_t *step)
{
    return g_ascii_isdigit(*text) && g_ascii_string_to_signed(text, 10, 0, G_MAXINT64, step, NULL);
}

static const StepGroup *find_group(const Run *run, const char *text)
{
    int64_t step;
    return run->series && parse_step(text, &step) ? series_find(run->series, step) : NULL;
}

Selection *selection_one(Run *run, const char *name, GError **error)
{
    const Candidate *named = run_find(run, name);
    const StepGroup *group = find_group(run, name);
    bool is_latest = g_str_equal(name, "latest"), is_best = g_str_equal(name, "best");
    const Checkpoint *checkpoint =
        is_latest ? latest_find(run, error)
        : is_best ? best_find(run, error)
        : named   ? run_get_complete(run, named, error)
        : group   ? run_get_complete_at_step(run, group, error)
                  : fail_absent(run, name, "is neither a checkpoint nor a step of one", error);
    if (!checkpoint)
        return NULL;
    Selection *selection = g_new0(Selection, 1);
    selection->checkpoints = g_ptr_array_new();
    g_ptr_array_add(selection->checkpoints, (void *)checkpoint);
    /* A stored folder called "best" is its own pinned name, as a link cannot lead to itself. */
    if ((is_latest || is_best) && !g_str_equal(name, checkpoint->name))
        selection->pinned = g_strdup(checkpoint->name);
    return selection;
}

static int by_step(const void *a, const void *b)
{
    int64_t one = (*(Checkpoint *const *)a)->step, other = (*(Checkpoint *const *)b)->step;
    return (one > other) - (one < other);
}

/* Sorts the checkpoints, and spells out their steps if a file name can hold them. */
static char *pinned_name(GPtrArray *checkpoints)
{
    g_ptr_array_sort(checkpoints, by_step);
    const Checkpoint *const *all = (const Checkpoint *const *)checkpoints->pdata;
    g_autoptr(GString) steps = g_string_new(NULL);
    for (guint i = 0; i < checkpoints->len; i++)
        g_string_append_printf(steps, "%s%" PRId64, i ? "+" : "", all[i]->step);
    if (steps->len <= NAME_MAX)
        return g_strdup(steps->str);
    g_autofree char *hash = text_digest(steps->str, steps->len);
    return g_strdup_printf("%" PRId64 "..%" PRId64 "~%.*s", all[0]->step,
                           all[checkpoints->len - 1]->step, HASH_DIGITS, hash);
}

typedef GPtrArray *(*Order)(Run *run, GError **error);

static GPtrArray *take_top(Run *run, const char *name, Order order, int64_t count, GError **error)
{
    g_autoptr(GPtrArray) groups = order(run, error);
    if (!groups)
        return NULL;
    g_autoptr(GPtrArray) taken = count > groups->len
                                     ? g_ptr_array_new()
                                     : run_first_complete(run, groups, (size_t)count, error);
    if (taken && taken->len < count)
        return fail_absent(run, name, "asks for more complete checkpoints than there are", error);
    return g_steal_pointer(&taken);
}

static GPtrArray *take_range(Run *run, Order order, int64_t first, int64_t last, GError **error)
{
    g_autoptr(GPtrArray) groups = order(run, error);
    if (!groups)
        return NULL;
    g_autoptr(GPtrArray) within = g_ptr_array_new();
    for (guint i = 0; i < groups->len; i++) {
        StepGroup *group = groups->pdata[i];
        if (group->step >= first && group->step <= last)
            g_ptr_array_add(within, group);
    }
    return run_first_complete(run, within, within->len, error);
}

/* The shortest start of `ordered` whose pinned name is `name`, or NULL. */
static GPtrArray *match_hash(const GPtrArray *ordered, const char *name, int64_t first,
                             int64_t last)
{
    g_autoptr(GPtrArray) start = g_ptr_array_new();
    int ends = 0;
    for (guint i = 0; i < ordered->len; i++) {
        const Checkpoint *checkpoint = ordered->pdata[i];
        g_ptr_array_add(start, (void *)checkpoint);
        ends += (checkpoint->step == first) + (checkpoint->step == last);
        g_autofree char *pinned = ends == 2 ? pinned_name(start) : NULL;
        if (g_strcmp0(pinned, name) == 0)
            return g_steal_pointer(&start);
    }
    return NULL;
}

/* No table of hashes is kept, so that every node resolves one: try each way it can have arisen. */
static GPtrArray *take_hashed(Run *run, const char *name, int64_t first, int64_t last,
                              GError **error)
{
    static const Order orders[] = {latest_order, best_order};
    for (size_t i = 0; i < G_N_ELEMENTS(orders); i++) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(GPtrArray) ordered = take_range(run, orders[i], first, last, &failure);
        GPtrArray *matched = ordered ? match_hash(ordered, name, first, last) : NULL;
        if (matched || !error_ignore_permanent(error, &failure))
            return matched;
    }
    return fail_absent(run, name, "stands for checkpoints that are no longer all there", error);
}

static GPtrArray *take_listed(Run *run, const char *name, GError **error)
{
    g_auto(GStrv) steps = g_strsplit(name, "+", -1);
    g_autoptr(GPtrArray) groups = g_ptr_array_new();
    for (char **step = steps; *step; step++) {
        const StepGroup *group = find_group(run, *step);
        if (!group || g_ptr_array_find(groups, group, NULL))
            return fail_absent(run, name,
                               "is not last-N, best-N, all, A..B, or different steps of the run "
                               "joined by +",
                               error);
        g_ptr_array_add(groups, (void *)group);
    }
    g_autoptr(GPtrArray) taken = run_first_complete(run, groups, groups->len, error);
    for (guint i = 0; taken && i < groups->len; i++)
        if (!run_get_complete_at_step(run, groups->pdata[i], error))
            return NULL;
    return g_steal_pointer(&taken);
}

static GPtrArray *take(Run *run, const char *name, bool *moves, GError **error)
{
    int64_t count, first, last;
    bool is_last = g_str_has_prefix(name, "last-"), is_best = g_str_has_prefix(name, "best-");
    *moves = true;
    if ((is_last || is_best) && parse_step(strchr(name, '-') + 1, &count))
        return take_top(run, name, is_last ? latest_order : best_order, count, error);
    if (g_str_equal(name, "all"))
        return take_range(run, latest_order, 0, G_MAXINT64, error);

    g_autofree char *range = g_strndup(name, strcspn(name, "~"));
    g_auto(GStrv) ends = g_strsplit(range, "..", 2);
    bool is_range = *range && ends[1] && parse_step(ends[0], &first) && parse_step(ends[1], &last);
    if (is_range && !strchr(name, '~'))
        return take_range(run, latest_order, first, last, error);
    *moves = false;
    return is_range ? take_hashed(run, name, first, last, error) : take_listed(run, name, error);
}

Selection *selection_many(Run *run, const char *name, GError **error)
{
    bool moves;
    g_autoptr(GPtrArray) checkpoints = take(run, name, &moves, error);
    if (!checkpoints)
        return NULL;
    if (checkpoints->len == 0)
        return fail_absent(run, name, "takes in no complete checkpoint", error);
    g_ptr_array_sort(checkpoints, by_step);
    Selection *selection = g_new0(Selection, 1);
    selection->pinned = moves ? pinned_name(checkpoints) : NULL;
    selection->checkpoints = g_steal_pointer(&checkpoints);
    return selection;
}
