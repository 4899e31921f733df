#include "run/unnumbered.h"

#include "checkpoint/likeness.h"
#include "run/completeness.h"
#include "run/evidence.h"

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
        return choice_settle(choice, next, false, "it was saved earlier");
    if (!likeness_compare(held, next, &likeness, error))
        return false;
    bool is_other = likeness_is_other_network(likeness), is_copy = likeness == LIKENESS_SAME_VALUES;
    bool is_pair = is_other || (!is_copy && tie_rank(run, next) == 2 && by_role == 0 &&
                                !g_str_equal(run_candidate_of(run, held)->fields.qualifier,
                                             run_candidate_of(run, next)->fields.qualifier));
    if (!is_pair && !is_copy && evidence_saved_at(held) != evidence_saved_at(next) &&
        (by_role != 0 || file_weights_rank(next->name) == G_MAXINT ||
         file_weights_rank(held->name) == G_MAXINT))
        return choice_settle(choice, next, false, "it was saved earlier");
    if (by_role != 0 || by_name != 0 || is_copy)
        return choice_settle(choice, next, (by_role ? by_role : by_name) > 0,
                             "they were saved together, and the names decide");
    return choice_doubt(choice, next,
                        is_other ? "they hold different networks, and were saved together"
                                 : "they were saved together, and no counter sets them apart",
                        error);
}

bool unnumbered_challenge_series(Choice *choice, const GPtrArray *others, GError **error)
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
            choice_settle(choice, other, !obstacle && evidence.relation == ORDER_AHEAD,
                          obstacle ? obstacle : evidence.reason);
            continue;
        }
        if (!evidence_by_progress(run, other, choice->holder, &against, error))
            return false;
        int by_role = tie_rank(run, other) - tie_rank(run, choice->holder);
        if (against.relation == ORDER_AHEAD || against.relation == ORDER_BEHIND)
            choice_settle(choice, other, against.relation == ORDER_AHEAD, against.reason);
        else if (against.relation && by_role != 0)
            choice_settle(choice, other, by_role > 0,
                          by_role > 0 ? evidence.reason : against.reason);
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

bool unnumbered_challenge(Choice *choice, const Checkpoint *next, GError **error)
{
    Run *run = choice->run;
    const Checkpoint *held = choice->holder;
    const Candidate *candidate = run_candidate_of(run, next), *holder = run_candidate_of(run, held);
    bool has_weights, held_has_weights, counts = false, held_counts = true;
    if (!checkpoint_has_weights(next, &has_weights, error) ||
        !checkpoint_has_weights(held, &held_has_weights, error))
        return false;
    if (!has_weights || !held_has_weights)
        return choice_settle(choice, next, has_weights,
                             has_weights ? "what was saved after it holds no weights"
                                         : "it holds no weights");
    if (is_other_fold(candidate, holder))
        return choice_doubt(choice, next, "they are of different folds or seeds", error);
    g_auto(Evidence) evidence = {0};
    if (are_one_training(candidate, holder) &&
        !evidence_by_progress(run, next, held, &evidence, error))
        return false;
    /* An old best may be left from a longer run. */
    bool is_left_over =
        candidate->name.role == ROLE_BEST && evidence_by_time(next, held) == ORDER_BEHIND;
    int by_role = tie_rank(run, next) - tie_rank(run, held);
    if (evidence.relation == ORDER_BEHIND || (evidence.relation == ORDER_AHEAD && !is_left_over))
        return choice_settle(choice, next, evidence.relation == ORDER_AHEAD, evidence.reason);
    if (evidence.relation == ORDER_LEVEL && by_role != 0)
        return choice_settle(choice, next, by_role > 0, evidence.reason);
    bool is_rolling = candidate->name.role == ROLE_LAST ||
                      (candidate->name.role == ROLE_PLAIN && !*candidate->fields.qualifier);
    if (is_rolling && holder->name.role != ROLE_LAST &&
        (*holder->fields.qualifier || holder->name.role == ROLE_BEST ||
         candidate->name.role == ROLE_LAST) &&
        (!evidence_has_counter(next, &counts, error) ||
         !evidence_has_counter(held, &held_counts, error)))
        return false;
    if (counts && !held_counts)
        return choice_settle(choice, next, true,
                             "it records a counter, and what was saved after it does not");
    return break_tie(choice, next, error);
}
