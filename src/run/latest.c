#include "run/latest.h"

#include "base/parallel.h"
#include "checkpoint/likeness.h"
#include "run/evidence.h"
#include "run/unnumbered.h"

#include <inttypes.h>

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

/* The first `wanted` complete ones of `candidates`, newest first. */
static GPtrArray *newest_of(Run *run, const GPtrArray *candidates, size_t wanted, GError **error)
{
    g_autoptr(GArray) timed = sort_by_time(run, candidates, error);
    if (!timed)
        return NULL;
    g_autoptr(GPtrArray) sorted = g_ptr_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < timed->len; i++) {
        const Candidate *first = g_array_index(timed, Timed, i).candidate->first_version;
        if (g_hash_table_add(seen, (void *)first))
            g_ptr_array_add(sorted, (void *)first);
    }
    return run_first_complete(run, sorted, wanted, error);
}

/* A link to a neighbour is no checkpoint of its own. */
static bool is_alias(const Run *run, const Entry *entry)
{
    return entry->link && run_find(run, entry->link);
}

/* The models outside the run's series. Of those with a number, only the highest can be ahead. */
static GPtrArray *list_others(const Run *run, Payload last_payload)
{
    GPtrArray *others = g_ptr_array_new();
    for (guint i = 0; i < run->candidates->all->len; i++) {
        const Candidate *candidate = &g_array_index(run->candidates->all, Candidate, i);
        const Series *series = candidate->series;
        const Entry *entry = run_entry(run, candidate);
        if ((series && (series == run->series || series->is_other_rank)) ||
            candidate->fields.holds > last_payload || !run_find(run, entry->name) ||
            is_alias(run, entry))
            continue;
        /* Lightning resumes from its save before a requeue, whose number counts the requeues. */
        bool is_requeue =
            series && series->tier == TIER_LOW && !series->unit && !series->is_composite;
        if (candidate->name.role == ROLE_NUMBERED && !is_requeue)
            continue;
        if (run_step_of(run, candidate) < 0 || !series ||
            series_find(series, candidate->name.step) <= series_group(series, 0) + 1)
            g_ptr_array_add(others, (void *)candidate);
    }
    return others;
}

/* For two with one step, whose names differ in a score. LEVEL means that they are copies. */
static bool compare_twins(Run *run, const Checkpoint *one, const Checkpoint *other,
                          Evidence *evidence, GError **error)
{
    Likeness likeness;
    if (!evidence_by_progress(run, one, other, evidence, error))
        return false;
    if (evidence->relation == ORDER_AHEAD || evidence->relation == ORDER_BEHIND)
        return true;
    if (!likeness_compare(one, other, &likeness, error))
        return false;
    Relation by_time =
        likeness_is_other_network(likeness) ? ORDER_LEVEL : evidence_by_time(one, other);
    evidence_clear(evidence);
    evidence->relation = likeness == LIKENESS_SAME_VALUES ? ORDER_LEVEL
                         : by_time == ORDER_LEVEL         ? ORDER_UNKNOWN
                                                          : by_time;
    evidence->reason = g_strdup(likeness == LIKENESS_SAME_VALUES
                                    ? "they are copies"
                                    : "of two with one step, the one that was saved later counts");
    return true;
}

static bool choose_in_series(Choice *choice, GError **error)
{
    Run *run = choice->run;
    for (size_t i = 0; i < run_step_count(run) && !choice->holder; i++) {
        const StepGroup *group = run_step_group(run, i);
        for (size_t j = 0; j < group->count; j++) {
            g_autoptr(GError) failure = NULL;
            g_auto(Evidence) evidence = {0};
            const Checkpoint *next = run_get_current(run, group->candidates[j], &failure);
            if (!run_may_skip(error, &failure))
                return false;
            choice->holder = choice->holder ? choice->holder : next;
            if (!next || next == choice->holder ||
                group->candidates[j]->first_version != group->candidates[j])
                continue;
            if (!compare_twins(run, next, choice->holder, &evidence, error))
                return false;
            if (!evidence.relation)
                return choice_doubt(choice, next,
                                    "they have one step, and nothing says which came later", error);
            choice_settle(choice, next, evidence.relation == ORDER_AHEAD, evidence.reason);
        }
    }
    return true;
}

/* Only names that could matter are looked into: a folder may hold a thousand unrelated files. */
static bool choose_unnumbered(Choice *choice, GError **error)
{
    Run *run = choice->run;
    static const Payload last_payloads[] = {HOLDS_MODEL, HOLDS_EMA, HOLDS_OPTIMIZER};
    for (size_t i = 0; i < G_N_ELEMENTS(last_payloads) && !choice->holder; i++) {
        g_autoptr(GPtrArray) all = list_others(run, last_payloads[i]);
        g_autoptr(GPtrArray) newest =
            newest_of(run, all, all->len > MAX_CHALLENGERS ? 2 : MAX_CHALLENGERS, error);
        if (!newest)
            return false;
        for (guint j = 0; j < newest->len; j++) {
            if (j == 0)
                choice_settle(
                    choice, newest->pdata[0], true,
                    "no numbered checkpoint is complete, and of the others it was saved last");
            else if (!unnumbered_challenge(choice, newest->pdata[j], error))
                return false;
        }
        /* An unfinished model is no reason to take its EMA or its discriminator. */
        bool is_real = run->series != NULL;
        for (guint j = 0; j < MIN(all->len, MAX_CHALLENGERS) && !choice->holder; j++) {
            g_autoptr(GError) failure = NULL;
            run_get_complete(run, all->pdata[j], &failure);
            is_real |= !error_is(failure, CKPT_ERROR_ABSENT);
        }
        if (is_real)
            break;
    }
    return true;
}

/* A best file may be a new copy of an old state, so what it records has a say too. */
static bool choose_by_time(Choice *choice, GError **error)
{
    Run *run = choice->run;
    g_autoptr(GPtrArray) all = list_others(run, HOLDS_MODEL);
    if (run->series)
        g_ptr_array_extend(all, run->series->candidates, NULL, NULL);
    g_autoptr(GPtrArray) newest = newest_of(run, all, 1, error);
    const Checkpoint *first = newest && newest->len ? newest->pdata[0] : NULL;
    if (!first)
        return newest && choose_unnumbered(choice, error);
    choice_settle(choice, first, true,
                  "the complete checkpoint that was saved last (--order=mtime)");
    if (run_candidate_of(run, first)->name.role != ROLE_BEST)
        return true;
    for (guint i = all->len; i-- > 0;)
        if (((const Candidate *)all->pdata[i])->name.role == ROLE_BEST)
            g_ptr_array_remove_index(all, i);
    g_autoptr(GPtrArray) rest = newest_of(run, all, 1, error);
    g_auto(Evidence) evidence = {0};
    if (!rest || (rest->len && !evidence_by_progress(run, rest->pdata[0], first, &evidence, error)))
        return false;
    return evidence.relation < ORDER_LEVEL ||
           choice_settle(choice, rest->pdata[0], true, evidence.reason);
}

/* Of those with other names, an older one is of another training, and one past a limit is data. */
static bool drop_unrelated(const Choice *choice, GPtrArray *candidates, GError **error)
{
    Run *run = choice->run;
    for (guint i = candidates->len, probed = 0; i-- > 0;) {
        const Candidate *candidate = candidates->pdata[i];
        if (!run_is_other_name(run, candidate))
            continue;
        bool is_older = (double)run_entry(run, candidate)->mtime <
                        (double)evidence_saved_at(choice->holder) - (double)CLOCK_SLACK;
        g_autoptr(GError) failure = NULL;
        const Checkpoint *other = is_older || probed++ >= MAX_CHALLENGERS
                                      ? NULL
                                      : run_get_complete(run, candidate, &failure);
        bool has_counter;
        if (!other || !evidence_has_counter(other, &has_counter, &failure))
            g_ptr_array_remove_index(candidates, i);
        if (!error_ignore_permanent(error, &failure))
            return false;
    }
    return true;
}

static bool choose(Choice *choice, GError **error)
{
    Run *run = choice->run;
    if (run->options->by_mtime)
        return choose_by_time(choice, error);
    if (!choose_in_series(choice, error))
        return false;
    if (!choice->holder)
        return choose_unnumbered(choice, error);
    if (!choice->reason)
        choice->reason = g_strdup_printf("the complete checkpoint with the highest step, %" PRId64,
                                         choice->holder->step);
    g_autoptr(GPtrArray) candidates = list_others(run, HOLDS_MODEL);
    g_autoptr(GPtrArray) others = drop_unrelated(choice, candidates, error)
                                      ? newest_of(run, candidates, MAX_CHALLENGERS, error)
                                      : NULL;
    return others && unnumbered_challenge_series(choice, others, error);
}

const Checkpoint *latest_explain(Run *run, GString *why, GError **error)
{
    g_auto(Choice) choice = {.run = run, .losers = g_string_new(NULL)};
    if (!run_is_certain(run, error) || !choose(&choice, error))
        return NULL;
    if (!choice.holder)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: no checkpoint is complete", run->dir->name);
    if (!evidence_check_single(run, choice.holder, error))
        return NULL;
    if (why)
        g_string_append_printf(why, "%s%s%s", choice.reason, choice.losers->str, run->why->str);
    return choice.holder;
}

const Checkpoint *latest_find(Run *run, GError **error)
{
    return latest_explain(run, NULL, error);
}

/* Inserts one of several checkpoints that share a step among those from `first` on. */
static bool insert_twin(Run *run, GPtrArray *order, guint first, const Candidate *candidate,
                        GError **error)
{
    g_autoptr(GError) failure = NULL;
    const Checkpoint *twin = run_get_current(run, candidate, &failure);
    g_auto(Evidence) evidence = {0};
    guint at = first;
    for (; twin && at < order->len; at++) {
        const Checkpoint *placed = run_get_current(run, order->pdata[at], error);
        if (!placed || !compare_twins(run, twin, placed, &evidence, error))
            return false;
        if (evidence.relation >= ORDER_LEVEL || (!evidence.relation && twin->mtime > placed->mtime))
            break;
    }
    if (twin && evidence.relation != ORDER_LEVEL)
        g_ptr_array_insert(order, (int)at, (void *)candidate);
    return run_may_skip(error, &failure);
}

GPtrArray *latest_order(Run *run, GError **error)
{
    if (!run_is_certain(run, error))
        return NULL;
    g_autoptr(GPtrArray) order = g_ptr_array_new();
    if (run->options->by_mtime && run->series) {
        g_autoptr(GArray) timed = sort_by_time(run, run->series->candidates, error);
        g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
        for (guint i = 0; timed && i < timed->len; i++)
            if (g_hash_table_add(seen,
                                 (void *)g_array_index(timed, Timed, i).candidate->first_version))
                g_ptr_array_add(order, (void *)g_array_index(timed, Timed, i).candidate);
        return timed ? g_steal_pointer(&order) : NULL;
    }
    for (size_t i = 0; i < run_step_count(run); i++) {
        const StepGroup *group = run_step_group(run, i);
        guint first = order->len;
        if (!series_group_is_mixed(group)) {
            g_ptr_array_add(order, (void *)group->candidates[0]);
            continue;
        }
        for (const Candidate *const *each = group->candidates;
             each < group->candidates + group->count; each++)
            if ((*each)->first_version == *each && !insert_twin(run, order, first, *each, error))
                return NULL;
    }
    return g_steal_pointer(&order);
}

char *latest_warning(const Run *run, const Checkpoint *latest)
{
    const Entry *newest = NULL, *highest = NULL;
    for (guint i = 0; run->series && i < run->series->candidates->len; i++) {
        const Candidate *candidate = run->series->candidates->pdata[i];
        const Entry *entry = run_entry(run, candidate);
        if (!entry->mtime ||
            (!run->options->by_mtime && run_candidate_of(run, latest)->series == run->series &&
             candidate->name.step > latest->step))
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
