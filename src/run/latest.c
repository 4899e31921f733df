#include "run/latest.h"

#include "base/parallel.h"
#include "checkpoint/likeness.h"
#include "run/completeness.h"
#include "run/evidence.h"

#include <inttypes.h>

/* Of the unnumbered checkpoints, the newest so many are looked into. */
#define MAX_CHALLENGERS 32

#define QUESTION "is the newest checkpoint"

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

/* Whether its name has no word that would make it another model than `other`. */
static bool is_named_like(const Candidate *candidate, const Candidate *other)
{
    const char *words = candidate->fields.qualifier;
    return !*words || g_str_equal(words, other->fields.qualifier);
}

static bool is_other_fold(const Candidate *one, const Candidate *other)
{
    g_autofree char *fold = name_fields_key(&one->fields, 1U << FIELD_FOLD);
    g_autofree char *other_fold = name_fields_key(&other->fields, 1U << FIELD_FOLD);
    return *fold && *other_fold && !g_str_equal(fold, other_fold);
}

/* A choice in progress. `reason` says why `holder` has beaten the one before it. */
typedef struct {
    Run *run;
    const Checkpoint *holder;
    char *reason;
    GString *losers;
} Choice;

static void choice_clear(Choice *choice)
{
    g_free(choice->reason);
    g_string_free(choice->losers, TRUE);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Choice, choice_clear)

static bool settle(Choice *choice, const Checkpoint *challenger, bool wins, const char *reason)
{
    if (!wins) {
        g_string_append_printf(choice->losers, "; not %s: %s", challenger->name, reason);
        return true;
    }
    g_free(choice->reason);
    choice->reason = g_strdup(reason);
    choice->holder = challenger;
    return true;
}

static bool doubt(const Choice *choice, const Checkpoint *challenger, const char *reason,
                  GError **error)
{
    return evidence_doubt(choice->run, choice->holder->name, challenger->name, QUESTION, reason,
                          "name the checkpoint itself, or use --order=mtime or --pattern=REGEX",
                          error);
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
                return doubt(choice, next, "they have one step, and nothing says which came later",
                             error);
            settle(choice, next, evidence.relation == ORDER_AHEAD, evidence.reason);
        }
    }
    return true;
}

/* Sets *reason if something other than its progress keeps it from following the series' `top`. */
static bool find_obstacle(Run *run, const Checkpoint *other, const Checkpoint *top, char **reason,
                          GError **error)
{
    const Candidate *candidate = run_candidate_of(run, other),
                    *highest = run_candidate_of(run, top);
    g_autoptr(GError) failure = NULL;
    bool has_weights, can_resume = true, must_resume = false;
    Likeness likeness = LIKENESS_UNKNOWN;
    bool is_related = is_named_like(candidate, highest);
    if (!checkpoint_has_weights(other, &has_weights, error) ||
        (!is_related && !likeness_compare(other, top, &likeness, error)))
        return false;
    if ((candidate->name.role == ROLE_BEST || run_is_other_name(run, candidate)) &&
        (!checkpoint_is_resumable(other, &can_resume, error) ||
         !checkpoint_is_resumable(top, &must_resume, error)))
        return false;
    completeness_check_after(run, other, top, &failure);
    if (!has_weights)
        *reason = g_strdup("it holds no weights");
    else if (likeness_is_other_network(likeness) || is_other_fold(candidate, highest))
        *reason = g_strdup("it is of another network or another fold");
    else if (must_resume && !can_resume)
        *reason = g_strdup("training cannot resume from it");
    else if (error_is(failure, CKPT_ERROR_INCOMPLETE))
        *reason = g_strdup(failure->message);
    return error_ignore_permanent(error, &failure);
}

/* Such as ckpt.pt beside ckpt_8.pt, or interrupted/ beside step_8/. */
static bool has_rolling_name(const Run *run, const Candidate *candidate, const Candidate *highest)
{
    return candidate->name.role == ROLE_PLAIN && candidate->name.format == highest->name.format &&
           run_entry(run, candidate)->kind == run_entry(run, highest)->kind &&
           (is_named_like(candidate, highest) ||
            pattern_matches(&rolling_name, candidate->name.stem));
}

/* Sets *original to the checkpoint of the series that has the same values, if one has. */
static bool find_original(Run *run, const Checkpoint *copy, const Checkpoint **original,
                          GError **error)
{
    const GPtrArray *members = run->series->candidates;
    for (guint i = 0; i < MIN(members->len, MAX_CHALLENGERS) && !*original; i++) {
        g_autoptr(GError) failure = NULL;
        const Checkpoint *member = run_get(run, members->pdata[i], &failure);
        Likeness likeness = LIKENESS_UNKNOWN;
        if (!error_ignore_permanent(error, &failure) ||
            (member && !likeness_compare(copy, member, &likeness, error)))
            return false;
        *original = likeness == LIKENESS_SAME_VALUES ? member : NULL;
    }
    return true;
}

/* Its name may also be that of an export, or of a copy of the best, so its content must agree. */
static bool compare_rolling(Run *run, const Checkpoint *other, const Checkpoint *top,
                            Evidence *evidence, GError **error)
{
    Likeness likeness;
    bool can_resume, must_resume;
    const Checkpoint *original = NULL;
    if (!likeness_compare(other, top, &likeness, error) ||
        !checkpoint_is_resumable(other, &can_resume, error) ||
        !checkpoint_is_resumable(top, &must_resume, error))
        return false;
    bool is_alike = likeness >= LIKENESS_SAME_SHAPES && can_resume >= must_resume;
    if (is_alike && !find_original(run, other, &original, error))
        return false;
    evidence->relation = is_alike && !original ? ORDER_AHEAD : ORDER_BEHIND;
    evidence->reason =
        !is_alike ? g_strdup_printf("it records no counter, and lacks the network or the optimizer "
                                    "of %s",
                                    top->name)
        : original ? g_strdup_printf("it is a copy of %s", original->name)
                   : g_strdup_printf("%s records no counter, and was saved after %s", other->name,
                                     top->name);
    return true;
}

/* A last, final or rolling name goes by time where no counter tells; any other then loses. */
static bool compare_unnumbered(Run *run, const Checkpoint *other, const Checkpoint *held,
                               Evidence *evidence, GError **error)
{
    if (!evidence_by_progress(run, other, held, evidence, error))
        return false;
    if (evidence->relation)
        return true;
    Role role = run_candidate_of(run, other)->name.role;
    /* Where the run is only a few best checkpoints, any other name may be the rolling one. */
    bool is_timed = role == ROLE_LAST ||
                    (role == ROLE_PLAIN && run_candidate_of(run, held)->name.role == ROLE_BEST);
    if (!is_timed && evidence_by_time(other, held) == ORDER_AHEAD &&
        has_rolling_name(run, run_candidate_of(run, other), run_candidate_of(run, held)))
        return compare_rolling(run, other, held, evidence, error);
    bool is_later = is_timed && evidence_saved_at(other) > evidence_saved_at(held);
    Likeness likeness = LIKENESS_UNKNOWN;
    if (is_later && evidence_by_time(other, held) == ORDER_LEVEL &&
        !likeness_compare(other, held, &likeness, error))
        return false;
    evidence->relation = is_later && likeness != LIKENESS_SAME_VALUES ? ORDER_AHEAD : ORDER_BEHIND;
    evidence->reason = !is_timed
                           ? g_strdup("it records no counter, and its name does not mean the last")
                       : likeness == LIKENESS_SAME_VALUES
                           ? g_strdup_printf("it is a copy of %s", held->name)
                           : g_strdup_printf("%s records no counter, and was %ssaved after %s",
                                             other->name, is_later ? "" : "not ", held->name);
    return true;
}

/* Two that no counter sets apart: a last before a rolling name, and that before a best. */
static int tie_rank(const Run *run, const Checkpoint *checkpoint)
{
    Role role = run_candidate_of(run, checkpoint)->name.role;
    return role == ROLE_LAST ? 2 : role != ROLE_BEST;
}

/* Of two networks that were saved together, the generator, or the one with a model's name. */
static int model_rank(const Run *run, const Checkpoint *checkpoint)
{
    const NameFields *fields = &run_candidate_of(run, checkpoint)->fields;
    int known = file_weights_rank(checkpoint->name);
    return fields->flags & SAYS_GENERATOR ? 1000
           : known < G_MAXINT             ? 500 - known
                                          : !*fields->qualifier && !(fields->flags & SAYS_E);
}

/* For two unnumbered ones between which no counter decides. `next` was not saved later. */
static bool break_tie(Choice *choice, const Checkpoint *next, GError **error)
{
    Run *run = choice->run;
    const Checkpoint *held = choice->holder;
    int by_role = tie_rank(run, next) - tie_rank(run, held),
        by_name = model_rank(run, next) - model_rank(run, held);
    Likeness likeness;
    if (evidence_by_time(held, next) == ORDER_AHEAD)
        return settle(choice, next, false, "it was saved earlier");
    if (!likeness_compare(held, next, &likeness, error))
        return false;
    bool is_other = likeness_is_other_network(likeness), is_copy = likeness == LIKENESS_SAME_VALUES;
    bool is_pair = is_other || (!is_copy && tie_rank(run, next) == 2 && by_role == 0 &&
                                !g_str_equal(run_candidate_of(run, held)->fields.qualifier,
                                             run_candidate_of(run, next)->fields.qualifier));
    if (!is_pair && !is_copy && evidence_saved_at(held) != evidence_saved_at(next) &&
        (by_role != 0 || file_weights_rank(next->name) == G_MAXINT ||
         file_weights_rank(held->name) == G_MAXINT))
        return settle(choice, next, false, "it was saved earlier");
    if (by_role != 0 || by_name != 0 || is_copy)
        return settle(choice, next, (by_role ? by_role : by_name) > 0,
                      "they were saved together, and the names decide");
    return doubt(choice, next,
                 is_other ? "they hold different networks, and were saved together"
                          : "they were saved together, and no counter sets them apart",
                 error);
}

static bool challenge_series(Choice *choice, const GPtrArray *others, GError **error)
{
    Run *run = choice->run;
    const Checkpoint *top = choice->holder;
    for (guint i = 0; i < others->len; i++) {
        const Checkpoint *other = others->pdata[i];
        g_auto(Evidence) evidence = {0}, against = {0};
        g_autofree char *obstacle = NULL;
        if (!compare_unnumbered(run, other, top, &evidence, error) ||
            (evidence.relation == ORDER_AHEAD && !find_obstacle(run, other, top, &obstacle, error)))
            return false;
        if (obstacle || evidence.relation != ORDER_AHEAD || choice->holder == top) {
            settle(choice, other, !obstacle && evidence.relation == ORDER_AHEAD,
                   obstacle ? obstacle : evidence.reason);
            continue;
        }
        if (!evidence_by_progress(run, other, choice->holder, &against, error))
            return false;
        int by_role = tie_rank(run, other) - tie_rank(run, choice->holder);
        if (against.relation == ORDER_AHEAD || against.relation == ORDER_BEHIND)
            settle(choice, other, against.relation == ORDER_AHEAD, against.reason);
        else if (against.relation && by_role != 0)
            settle(choice, other, by_role > 0, by_role > 0 ? evidence.reason : against.reason);
        else if (!break_tie(choice, other, error))
            return false;
    }
    return true;
}

/* Whether counters can be compared: pretrain.pt and finetune.pt each count from 0. */
static bool are_one_training(const Candidate *one, const Candidate *other)
{
    return (one->name.role != ROLE_PLAIN || is_named_like(one, other)) &&
           (other->name.role != ROLE_PLAIN || is_named_like(other, one));
}

static bool challenge_unnumbered(Choice *choice, const Checkpoint *next, GError **error)
{
    Run *run = choice->run;
    const Checkpoint *held = choice->holder;
    const Candidate *candidate = run_candidate_of(run, next), *holder = run_candidate_of(run, held);
    bool has_weights, held_has_weights, counts = false, held_counts = true;
    if (!checkpoint_has_weights(next, &has_weights, error) ||
        !checkpoint_has_weights(held, &held_has_weights, error))
        return false;
    if (!has_weights || !held_has_weights)
        return settle(choice, next, has_weights,
                      has_weights ? "what was saved after it holds no weights"
                                  : "it holds no weights");
    if (is_other_fold(candidate, holder))
        return doubt(choice, next, "they are of different folds or seeds", error);
    g_auto(Evidence) evidence = {0};
    if (are_one_training(candidate, holder) &&
        !evidence_by_progress(run, next, held, &evidence, error))
        return false;
    /* An old best may be left from a longer run. */
    bool is_left_over =
        candidate->name.role == ROLE_BEST && evidence_by_time(next, held) == ORDER_BEHIND;
    int by_role = tie_rank(run, next) - tie_rank(run, held);
    if (evidence.relation == ORDER_BEHIND || (evidence.relation == ORDER_AHEAD && !is_left_over))
        return settle(choice, next, evidence.relation == ORDER_AHEAD, evidence.reason);
    if (evidence.relation == ORDER_LEVEL && by_role != 0)
        return settle(choice, next, by_role > 0, evidence.reason);
    bool is_rolling = candidate->name.role == ROLE_LAST ||
                      (candidate->name.role == ROLE_PLAIN && !*candidate->fields.qualifier);
    if (is_rolling && holder->name.role != ROLE_LAST &&
        (*holder->fields.qualifier || holder->name.role == ROLE_BEST ||
         candidate->name.role == ROLE_LAST) &&
        (!evidence_has_counter(next, &counts, error) ||
         !evidence_has_counter(held, &held_counts, error)))
        return false;
    if (counts && !held_counts)
        return settle(choice, next, true,
                      "it records a counter, and what was saved after it does not");
    return break_tie(choice, next, error);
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
                settle(choice, newest->pdata[0], true,
                       "no numbered checkpoint is complete, and of the others it was saved last");
            else if (!challenge_unnumbered(choice, newest->pdata[j], error))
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
    settle(choice, first, true, "the complete checkpoint that was saved last (--order=mtime)");
    if (run_candidate_of(run, first)->name.role != ROLE_BEST)
        return true;
    for (guint i = all->len; i-- > 0;)
        if (((const Candidate *)all->pdata[i])->name.role == ROLE_BEST)
            g_ptr_array_remove_index(all, i);
    g_autoptr(GPtrArray) rest = newest_of(run, all, 1, error);
    g_auto(Evidence) evidence = {0};
    if (!rest || (rest->len && !evidence_by_progress(run, rest->pdata[0], first, &evidence, error)))
        return false;
    return evidence.relation < ORDER_LEVEL || settle(choice, rest->pdata[0], true, evidence.reason);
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
    return others && challenge_series(choice, others, error);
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
