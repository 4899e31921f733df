#include "run/selection.h"

#include "run/best/best.h"
#include "run/latest.h"

#include <inttypes.h>
#include <limits.h>

#define HASH_DIGITS 12

void selection_free(Selection *selection)
{
    g_ptr_array_unref(selection->checkpoints);
    g_free(selection->pinned);
    g_clear_pointer(&selection->shares, g_array_unref);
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

/* What a checkpoint's name or its step stands for. Fails with ABSENT, giving `reason`. */
static const Candidate *find_named(const Run *run, const char *text, const char *name,
                                   const char *reason, GError **error)
{
    const Candidate *named = run_find(run, text);
    int64_t step;
    if (named)
        return named;
    bool is_step = run->series && parse_step(text, &step);
    if (is_step && !run_is_certain(run, error))
        return NULL;
    const StepGroup *group = is_step ? series_find(run->series, step) : NULL;
    if (group && series_group_is_mixed(group))
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: %s and %s both have the step %s; give a checkpoint's name instead",
                         run->dir->name, run_entry(run, group->candidates[0])->name,
                         run_entry(run, group->candidates[group->count - 1])->name, text);
    return group ? group->candidates[0] : fail_absent(run, name, reason, error);
}

/* A step stands for the newest complete version, and a name for just that one. */
static const Checkpoint *get_named(Run *run, const char *text, const char *name, const char *reason,
                                   GError **error)
{
    const Candidate *candidate = find_named(run, text, name, reason, error);
    if (candidate && !run_find(run, text)) {
        g_autoptr(GError) failure = NULL;
        const Checkpoint *current = run_get_current(run, candidate, &failure);
        if (current || !error_ignore_permanent(error, &failure))
            return current;
    }
    return candidate ? run_get_readable(run, candidate, error) : NULL;
}

Selection *selection_one(Run *run, const char *name, GError **error)
{
    g_autofree char *plain = best_rank_by(run, name);
    bool is_latest = g_str_equal(name, "latest"), is_best = g_str_equal(plain, "best");
    const Checkpoint *checkpoint =
        is_latest ? latest_find(run, error)
        : is_best ? best_find(run, error)
                  : get_named(run, name, name, "is neither a checkpoint nor a step of one", error);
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

static bool is_moving(const char *name)
{
    static Pattern moving = {.source = "^(?:(?:last|best)-\\d+|all|\\d+\\.\\.\\d+)$"};
    return pattern_matches(&moving, name);
}

/* An unnumbered one comes first, unless its name means the last. */
static int64_t place_of(const Run *run, const Checkpoint *checkpoint)
{
    bool is_last =
        checkpoint->step < 0 && run_candidate_of(run, checkpoint)->name.role == ROLE_LAST;
    return is_last ? G_MAXINT64 : checkpoint->step;
}

static int by_step(const void *a, const void *b, void *run)
{
    int64_t one = place_of(run, *(Checkpoint *const *)a),
            other = place_of(run, *(Checkpoint *const *)b);
    return (one > other) - (one < other);
}

/* Whether its step stands for it alone. */
static bool has_own_step(const Run *run, const Checkpoint *checkpoint)
{
    const Series *series = run_candidate_of(run, checkpoint)->series;
    return series && series == run->series &&
           !series_group_is_mixed(series_find(series, checkpoint->step));
}

/* Sorts the checkpoints, and spells out their steps or names if a file name can hold them. */
static char *pinned_name(const Run *run, GPtrArray *checkpoints)
{
    g_ptr_array_sort_with_data(checkpoints, by_step, (void *)run);
    g_autoptr(GString) list = g_string_new(NULL);
    int64_t first = -1, last = 0;
    bool can_spell = true;
    for (guint i = 0; i < checkpoints->len; i++) {
        const Checkpoint *checkpoint = checkpoints->pdata[i];
        g_string_append(list, i ? "+" : "");
        if (has_own_step(run, checkpoint)) {
            g_string_append_printf(list, "%" PRId64, checkpoint->step);
        } else {
            g_string_append(list, checkpoint->name);
            can_spell &= !strpbrk(checkpoint->name, "+~") && !is_moving(checkpoint->name);
        }
        if (run_candidate_of(run, checkpoint)->series == run->series && checkpoint->step >= 0) {
            first = first < 0 ? checkpoint->step : first;
            last = checkpoint->step;
        }
    }
    if (can_spell && list->len <= NAME_MAX)
        return g_strdup(list->str);
    g_autofree char *hash = text_digest(list->str, list->len);
    return g_strdup_printf("%" PRId64 "..%" PRId64 "~%.*s", MAX(first, 0), last, HASH_DIGITS, hash);
}

typedef GPtrArray *(*Order)(Run *run, GError **error);

static GPtrArray *take_top(Run *run, const char *name, Order order, int64_t count, GError **error)
{
    g_autoptr(GPtrArray) ordered = order(run, error);
    if (!ordered)
        return NULL;
    g_autoptr(GPtrArray) taken = count > ordered->len
                                     ? g_ptr_array_new()
                                     : run_first_complete(run, ordered, (size_t)count, error);
    if (taken && taken->len < count)
        return fail_absent(run, name, "asks for more complete checkpoints than there are", error);
    return g_steal_pointer(&taken);
}

static GPtrArray *take_range(Run *run, Order order, int64_t first, int64_t last, GError **error)
{
    g_autoptr(GPtrArray) ordered = order(run, error);
    if (!ordered)
        return NULL;
    g_autoptr(GPtrArray) within = g_ptr_array_new();
    for (guint i = 0; i < ordered->len; i++) {
        const Candidate *candidate = ordered->pdata[i];
        if (!candidate->series || candidate->series != run->series ||
            (candidate->name.step >= first && candidate->name.step <= last))
            g_ptr_array_add(within, (void *)candidate);
    }
    return run_first_complete(run, within, within->len, error);
}

/* The shortest start of `ordered` whose pinned name is `name`, or NULL. */
static GPtrArray *match_hash(const Run *run, const GPtrArray *ordered, const char *name,
                             int64_t first, int64_t last)
{
    g_autoptr(GPtrArray) start = g_ptr_array_new();
    int ends = 0;
    for (guint i = 0; i < ordered->len; i++) {
        const Checkpoint *checkpoint = ordered->pdata[i];
        g_ptr_array_add(start, (void *)checkpoint);
        ends += (checkpoint->step == first) + (checkpoint->step == last);
        g_autofree char *pinned = ends >= 2 || last == 0 ? pinned_name(run, start) : NULL;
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
        GPtrArray *matched = ordered ? match_hash(run, ordered, name, first, last) : NULL;
        if (matched || !error_ignore_permanent(error, &failure))
            return matched;
    }
    return fail_absent(run, name, "stands for checkpoints that are no longer all there", error);
}

#define NOT_A_LIST "is not last-N, best-N, all, A..B, or different steps of the run joined by +"

static GPtrArray *take_listed(Run *run, const char *name, GError **error)
{
    g_auto(GStrv) items = g_strsplit(name, "+", -1);
    g_autoptr(GPtrArray) candidates = g_ptr_array_new();
    for (char **item = items; *item; item++) {
        const Candidate *candidate = find_named(run, *item, name, NOT_A_LIST, error);
        if (!candidate)
            return NULL;
        if (g_ptr_array_find(candidates, candidate, NULL))
            return fail_absent(run, name, NOT_A_LIST, error);
        g_ptr_array_add(candidates, (void *)candidate);
    }
    /* This probes them side by side. */
    g_autoptr(GPtrArray) taken = run_first_complete(run, candidates, candidates->len, error);
    if (taken)
        g_ptr_array_set_size(taken, 0);
    for (char **item = items; taken && *item; item++) {
        const Checkpoint *checkpoint = get_named(run, *item, name, NOT_A_LIST, error);
        if (!checkpoint)
            return NULL;
        g_ptr_array_add(taken, (void *)checkpoint);
    }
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

/* For "AxW+BxW": appends each W to `shares`, and returns "A+B". NULL for any other name. */
static char *split_shares(const Run *run, const char *name, GArray *shares)
{
    static Pattern weighted = {.source = ".x(?:\\d*\\.)?\\d+\\z"};
    g_auto(GStrv) items = g_strsplit(name, "+", -1);
    double total = 0;
    for (char **item = items; *item; item++) {
        char *times = strrchr(*item, 'x');
        if (!times || !pattern_matches(&weighted, *item) || run_find(run, *item))
            return NULL;
        double share = g_ascii_strtod(times + 1, NULL);
        g_array_append_val(shares, share);
        total += share;
        *times = '\0';
    }
    return total > 0 ? g_strjoinv("+", items) : NULL;
}

static Selection *select_weighted(Run *run, const char *list, const GArray *shares, GError **error)
{
    g_autoptr(GPtrArray) listed = take_listed(run, list, error);
    if (!listed)
        return NULL;
    Selection *selection = g_new0(Selection, 1);
    selection->checkpoints = g_ptr_array_copy(listed, NULL, NULL);
    g_ptr_array_sort_with_data(selection->checkpoints, by_step, (void *)run);
    selection->shares = g_array_new(FALSE, FALSE, sizeof(double));
    for (guint i = 0, at = 0; i < listed->len; i++) {
        g_ptr_array_find(listed, selection->checkpoints->pdata[i], &at);
        g_array_append_val(selection->shares, g_array_index(shares, double, at));
    }
    return selection;
}

Selection *selection_many(Run *run, const char *name, GError **error)
{
    g_autoptr(GArray) shares = g_array_new(FALSE, FALSE, sizeof(double));
    g_autofree char *list = split_shares(run, name, shares);
    g_autofree char *plain = best_rank_by(run, name);
    const char *by_metric = name + strlen(plain);
    if (list && !*by_metric)
        return select_weighted(run, list, shares, error);
    bool moves;
    g_autoptr(GPtrArray) checkpoints = take(run, plain, &moves, error);
    if (!checkpoints)
        return NULL;
    if (checkpoints->len == 0)
        return fail_absent(run, name, "takes in no complete checkpoint", error);
    g_ptr_array_sort_with_data(checkpoints, by_step, (void *)run);
    Selection *selection = g_new0(Selection, 1);
    g_autofree char *pinned = moves ? pinned_name(run, checkpoints) : NULL;
    /* A hash is resolved by ranking again, so it must say by what. */
    if (pinned)
        selection->pinned = g_strconcat(pinned, strchr(pinned, '~') ? by_metric : "", NULL);
    selection->checkpoints = g_steal_pointer(&checkpoints);
    return selection;
}
