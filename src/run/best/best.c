#include "run/best/best.h"

#include "base/parallel.h"
#include "checkpoint/likeness.h"
#include "checkpoint/undecoded.h"
#include "run/best/stored_best.h"
#include "run/evidence.h"
#include "run/latest.h"

#include <math.h>

/* The newest checkpoint may not have been evaluated yet, so this many before it are asked too. */
#define EARLIER_TO_ASK 3
#define OTHERS_TO_ASK 4

char *best_rank_by(Run *run, const char *name)
{
    static Pattern ranked = {.source =
                                 "^(?:best(?:-\\d+)?|\\d+\\.\\.\\d+~[0-9a-f]+)" BY_METRIC "."};
    const char *by = strstr(name, BY_METRIC);
    if (!by || !pattern_matches(&ranked, name) || run_find(run, name))
        return g_strdup(name);
    const char *metric = by + strlen(BY_METRIC);
    RunOptions options = *run->options;
    options.direction = text_has_suffix(metric, ".min")   ? DIRECTION_MIN
                        : text_has_suffix(metric, ".max") ? DIRECTION_MAX
                                                          : DIRECTION_UNKNOWN;
    options.metric = g_strndup(metric, strlen(metric) - (options.direction ? strlen(".min") : 0));
    /* A direction that --metric gives holds for that metric alone. */
    if (!options.direction && run->options->metric && metric_is_wanted(run, options.metric))
        options.direction = run->options->direction;
    g_free(run->ranking.metric);
    run->ranking = options;
    run->options = &run->ranking;
    return g_strndup(name, (size_t)(by - name));
}

/* Whether it is a model of this training, and so may be ranked. */
static bool takes_part(const Run *run, const Candidate *candidate)
{
    const Series *series = candidate->series;
    const Entry *entry = run_entry(run, candidate);
    if (candidate->first_version != candidate || !run_find(run, entry->name))
        return false;
    if (series && series == run->series)
        return true;
    return candidate->fields.holds == HOLDS_MODEL && (!series || series->tier < TIER_LOW) &&
           !(entry->link && run_find(run, entry->link));
}

static const Checkpoint *find_newest(Run *run, GError **error)
{
    const Checkpoint *top;
    if (!run_highest_complete(run, &top, error))
        return NULL;
    g_autoptr(GError) failure = NULL;
    top = top ? top : latest_find(run, &failure);
    /* Doubt about which is the newest is no doubt about their metric. */
    for (guint i = 0;
         !top && error_is(failure, CKPT_ERROR_UNSUPPORTED) && i < run->candidates->unnumbered->len;
         i++)
        if (takes_part(run, run->candidates->unnumbered->pdata[i]))
            top = run_get_complete(run, run->candidates->unnumbered->pdata[i], NULL);
    if (!top)
        error_propagate(error, &failure);
    return top;
}

static Metric *metric_of_newest(Run *run, const Checkpoint *newest, GError **error)
{
    if (checkpoint_is_undecoded(newest)) {
        g_autoptr(GError) failure = NULL;
        Metric *outside = metric_find(run, newest, &failure);
        if (outside || !error_ignore_permanent(error, &failure))
            return outside;
        newest = run_unpack(run, newest, error);
    }
    return newest ? metric_find(run, newest, error) : NULL;
}

/* A few of the series, and one of each other name. */
static GPtrArray *list_samples(const Run *run)
{
    GPtrArray *samples = g_ptr_array_new();
    for (guint i = 0; run->series && i < MIN(run->series->candidates->len, 1 + EARLIER_TO_ASK); i++)
        g_ptr_array_add(samples, run->series->candidates->pdata[i]);
    guint limit = samples->len + OTHERS_TO_ASK;
    for (guint i = 0; i < run->candidates->all->len && samples->len < limit; i++) {
        const Candidate *candidate = &g_array_index(run->candidates->all, Candidate, i);
        const Series *series = candidate->series;
        if (takes_part(run, candidate) &&
            (!series || (series != run->series && series_first(series) == candidate)))
            g_ptr_array_add(samples, (void *)candidate);
    }
    return samples;
}

Metric *best_metric(Run *run, GError **error)
{
    const Checkpoint *newest = find_newest(run, error);
    if (!newest)
        return NULL;
    g_autoptr(GError) reason = NULL;
    g_autoptr(Metric) metric = metric_of_newest(run, newest, &reason);
    g_autoptr(GPtrArray) samples = list_samples(run);
    for (guint i = 0; i < samples->len && (metric ? metric->trust < TRUST_HELD_OUT
                                                  : error_is(reason, CKPT_ERROR_ABSENT));
         i++) {
        g_autoptr(GError) failure = NULL;
        const Checkpoint *sample = run_get_complete(run, samples->pdata[i], &failure);
        g_autoptr(Metric) other = sample ? metric_find(run, sample, &failure) : NULL;
        if (!error_ignore_permanent(error, &failure))
            return NULL;
        if (other && (!metric || other->trust > metric->trust)) {
            g_clear_pointer(&metric, metric_unref);
            metric = g_steal_pointer(&other);
        }
    }
    if (!metric)
        error_propagate(error, &reason);
    return g_steal_pointer(&metric);
}

/* As best_score(), but infinite where what is recorded cannot win. */
static bool find_score(const Metric *metric, Run *run, const Candidate *candidate, double *score,
                       GError **error)
{
    *score = NAN;
    unsigned lag = run->options->metric_lag;
    if (lag > 0) {
        if (!candidate->series || candidate->series != run->series)
            return true;
        const StepGroup *group = series_find(run->series, candidate->name.step);
        *score = INFINITY;
        if (group - run_step_group(run, 0) < lag)
            return true;
        candidate = (group - lag)->candidates[0];
    }
    if (!metric_score(metric, run, candidate, score, error))
        return false;
    if (metric->running && *score == 0)
        *score = INFINITY;
    return true;
}

bool best_score(const Metric *metric, Run *run, const Candidate *candidate, double *score,
                GError **error)
{
    bool ok = find_score(metric, run, candidate, score, error);
    *score = isfinite(*score) ? *score : NAN;
    return ok;
}

typedef struct {
    const Candidate *candidate;
    double score;
} Scored;

typedef struct {
    Run *run;
    const Metric *metric;
    GArray *scored;
} Scoring;

/* Of two versions the newer counts, so only it may be scored. */
static bool score_one(size_t index, void *data, GError **error)
{
    const Scoring *scoring = data;
    Scored *scored = &g_array_index(scoring->scored, Scored, index);
    g_autoptr(GError) failure = NULL;
    const Checkpoint *newer = scored->candidate->next_version
                                  ? run_get_current(scoring->run, scored->candidate, &failure)
                                  : NULL;
    if (newer)
        scored->candidate = run_candidate_of(scoring->run, newer);
    if (!run_may_skip(error, &failure))
        return false;
    const Entry *entry = run_entry(scoring->run, scored->candidate);
    const Checkpoint *folder = entry->kind == ENTRY_DIR && strchr(entry->name, '=')
                                   ? run_get(scoring->run, scored->candidate, &failure)
                                   : NULL;
    if (!error_ignore_permanent(error, &failure) ||
        (folder && !evidence_check_single(scoring->run, folder, error)))
        return false;
    if (find_score(scoring->metric, scoring->run, scored->candidate, &scored->score, &failure))
        return true;
    scored->score = NAN;
    return (run_is_other_name(scoring->run, scored->candidate) ? error_ignore_permanent
                                                               : error_propagate)(error, &failure);
}

/* Who wins a tie: the run's own series before copies, and of those the earliest. */
static int tie_rank(const Run *run, const Candidate *candidate)
{
    if (candidate->series && candidate->series == run->series)
        return 0;
    return candidate->name.role == ROLE_NUMBERED ? 1
           : candidate->name.role == ROLE_BEST   ? 2
           : candidate->name.role == ROLE_PLAIN  ? 3
                                                 : 4;
}

static int best_first(const void *a, const void *b, void *data)
{
    const Scoring *scoring = data;
    const Scored *one = a, *other = b;
    int order = (one->score > other->score) - (one->score < other->score);
    if (order)
        return scoring->metric->direction == DIRECTION_MIN ? order : -order;
    order = tie_rank(scoring->run, one->candidate) - tie_rank(scoring->run, other->candidate);
    int64_t step = one->candidate->name.step, other_step = other->candidate->name.step;
    return order ? order : (step > other_step) - (step < other_step);
}

/* One score among many checkpoints says nothing about the others, unless the trainer chose by it.
 */
static bool check_comparable(const Scoring *scoring, GError **error)
{
    Run *run = scoring->run;
    const GArray *all = scoring->scored;
    const Candidate *only = NULL;
    for (guint i = 0; i < all->len; i++) {
        if (isnan(g_array_index(all, Scored, i).score))
            continue;
        if (only || scoring->metric->trust == TRUST_TRAINER)
            return true;
        only = g_array_index(all, Scored, i).candidate;
    }
    for (guint i = 0; only && i < all->len; i++) {
        const Candidate *other = g_array_index(all, Scored, i).candidate;
        g_autoptr(GError) failure = NULL;
        if (other != only && (other->name.role != ROLE_PLAIN || !run->series) &&
            run_get_complete(run, other, &failure))
            return fail(error, CKPT_ERROR_ABSENT, "%s: only %s has a '%s', so it ranks nothing",
                        run->dir->name, run_entry(run, only)->name, scoring->metric->name);
        if (!error_ignore_permanent(error, &failure))
            return false;
    }
    return true;
}

static bool check_one_fold(const Run *run, const GArray *scored, GError **error)
{
    g_autofree char *first = NULL;
    const char *example = NULL;
    for (guint i = 0; i < scored->len; i++) {
        const Candidate *candidate = g_array_index(scored, Scored, i).candidate;
        g_autofree char *fold = name_fields_key(&candidate->fields, 1U << FIELD_FOLD);
        if (*fold && first && !g_str_equal(fold, first))
            return evidence_doubt(run, example, run_entry(run, candidate)->name, "is the best",
                                  "scores of different folds or seeds cannot be compared",
                                  "choose one fold with --pattern=REGEX", error);
        if (*fold && !first) {
            first = g_steal_pointer(&fold);
            example = run_entry(run, candidate)->name;
        }
    }
    return true;
}

/* An array of Scored, best first. */
static GArray *rank(Run *run, const Metric *metric, GError **error)
{
    if (metric->may_be_negated && !run->options->direction)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: cannot tell whether the highest or the lowest '%s' is the best: it "
                         "is negative, and trainers such as Ignite negate a loss; say which with "
                         "--metric=:max or --metric=:min",
                         run->dir->name, metric->name);
    g_autoptr(GArray) scored = g_array_new(FALSE, FALSE, sizeof(Scored));
    for (guint i = 0; i < run->candidates->all->len; i++) {
        Scored entry = {.candidate = &g_array_index(run->candidates->all, Candidate, i)};
        if (takes_part(run, entry.candidate))
            g_array_append_val(scored, entry);
    }
    Scoring scoring = {run, metric, scored};
    if (!parallel_for(scored->len, score_one, &scoring, error) ||
        !check_comparable(&scoring, error))
        return NULL;
    for (guint i = scored->len; i-- > 0;)
        if (!isfinite(g_array_index(scored, Scored, i).score))
            g_array_remove_index(scored, i);
    g_array_sort_with_data(scored, best_first, &scoring);
    return check_one_fold(run, scored, error) ? g_steal_pointer(&scored) : NULL;
}

/* NULL with ABSENT for another network that happens to lie in the run's folder. */
static const Checkpoint *get_ranked(Run *run, const Candidate *candidate, GError **error)
{
    const Checkpoint *checkpoint = run_get_complete(run, candidate, error), *top = NULL;
    Likeness likeness = LIKENESS_UNKNOWN;
    if (!checkpoint || tie_rank(run, candidate) == 0 || candidate->name.role == ROLE_BEST ||
        !*candidate->fields.qualifier)
        return checkpoint;
    if (!run_highest_complete(run, &top, error) ||
        (top && !likeness_compare(checkpoint, top, &likeness, error)))
        return NULL;
    return !likeness_is_other_network(likeness)
               ? checkpoint
               : fail_null(error, CKPT_ERROR_ABSENT, "%s: is another network", checkpoint->address);
}

/* The complete checkpoint with the best score; with `only_named`, among those that say "best". */
static const Scored *find_first(Run *run, const Metric *metric, const GArray *ranked,
                                bool only_named, GError **error)
{
    for (guint i = 0; i < ranked->len; i++) {
        const Scored *scored = &g_array_index(ranked, Scored, i);
        g_autoptr(GError) failure = NULL;
        if ((!only_named || scored->candidate->name.role == ROLE_BEST) &&
            get_ranked(run, scored->candidate, &failure))
            return scored;
        if (!run_may_skip(error, &failure))
            return NULL;
    }
    return fail_null(error, CKPT_ERROR_ABSENT, "%s: no complete checkpoint has a usable '%s' yet",
                     run->dir->name, metric->name);
}

/*
 * Whether the stored best is to be taken although a metric has a winner. A running best reaches the
 * numbered checkpoints only at the next save, and a training metric is not what the trainer chose
 * by.
 */
static bool prefers_stored(Run *run, const Metric *metric, const Scored *winner,
                           const Checkpoint *stored, bool *prefers, GError **error)
{
    const Checkpoint *won = run_get(run, winner->candidate, error);
    g_auto(Evidence) evidence = {0};
    double score;
    if (!won || !best_score(metric, run, run_candidate_of(run, stored), &score, error) ||
        !evidence_by_progress(run, stored, won, &evidence, error))
        return false;
    bool is_copy =
        evidence.relation == ORDER_LEVEL || (!evidence.relation && score == winner->score);
    if (metric->running && !isnan(score))
        *prefers = score == winner->score && !is_copy;
    else
        *prefers = !is_copy && !run->options->metric;
    return true;
}

static const Checkpoint *explain_winner(Run *run, const Metric *metric, const Scored *winner,
                                        GString *why, GError **error)
{
    if (why)
        g_string_append_printf(why, "the complete checkpoint with the %s %s, %g, going by %s",
                               metric->direction == DIRECTION_MIN ? "lowest" : "highest",
                               metric->name, winner->score, metric->origin);
    return run_get(run, winner->candidate, error);
}

const Checkpoint *best_explain(Run *run, GString *why, GError **error)
{
    g_autoptr(GError) reason = NULL, failure = NULL;
    g_autoptr(Metric) metric = best_metric(run, &reason);
    if ((metric || stored_best_is_named(run)) && !run_is_certain(run, error))
        return NULL;
    g_autoptr(GArray) ranked = metric ? rank(run, metric, &reason) : NULL;
    const Scored *winner = ranked ? find_first(run, metric, ranked, false, &reason) : NULL;
    if (winner && !metric->running && (metric->trust >= TRUST_HELD_OUT || run->options->metric))
        return explain_winner(run, metric, winner, why, error);
    /* A stored best could be the best by another metric than the one that is asked for. */
    if (!winner && (!error_is(reason, CKPT_ERROR_ABSENT) || run->options->metric)) {
        error_propagate(error, &reason);
        return NULL;
    }
    const Scored *named =
        winner && metric->in_name ? find_first(run, metric, ranked, true, &failure) : NULL;
    if (!run_may_skip(error, &failure))
        return NULL;
    const Checkpoint *stored = stored_best_find(run, named ? named->candidate : NULL, &failure);
    bool is_stored = stored != NULL;
    if (stored && winner && !prefers_stored(run, metric, winner, stored, &is_stored, error))
        return NULL;
    if (is_stored && why && winner)
        g_string_append_printf(why, "its name calls it the best, and '%s' is %s", metric->name,
                               metric->running ? "only the best value so far"
                                               : "not known to be measured on held-out data");
    else if (is_stored && why)
        g_string_append(why, "its name calls it the best, and no metric ranks the others");
    if (is_stored)
        return stored;
    bool is_settled = !failure || error_is(failure, CKPT_ERROR_ABSENT) ||
                      (error_is(failure, CKPT_ERROR_UNSUPPORTED) && winner &&
                       (metric->trust >= TRUST_HELD_OUT || run->options->metric));
    if (winner && is_settled)
        return explain_winner(run, metric, winner, why, error);
    error_propagate(error, is_settled ? &reason : &failure);
    return NULL;
}

const Checkpoint *best_find(Run *run, GError **error)
{
    return best_explain(run, NULL, error);
}

/* Whether the newest checkpoint and the one before it both have a score that could win. */
static bool is_plainly_ranked(Run *run, const Metric *metric, const Checkpoint *newest,
                              GError **error)
{
    const Candidate *candidate = run_candidate_of(run, newest);
    double score;
    if (run_step_count(run) <= run->options->metric_lag || candidate->series != run->series ||
        !metric_score(metric, run, candidate, &score, error) || !isfinite(score))
        return false;
    const StepGroup *before = series_find(run->series, candidate->name.step) + 1;
    return metric->trust == TRUST_TRAINER ||
           (before <= run_step_group(run, run_step_count(run) - 1) &&
            metric_score(metric, run, before->candidates[0], &score, error) && !isnan(score));
}

bool best_exists(Run *run, bool *exists, GError **error)
{
    g_autoptr(GError) failure = NULL;
    const Checkpoint *newest = find_newest(run, &failure);
    g_autoptr(Metric) metric = newest ? metric_find(run, newest, &failure) : NULL;
    double score = NAN;
    if (metric && metric->running)
        metric_score(metric, run, run_candidate_of(run, newest), &score, &failure);
    bool is_usable = metric && !failure && score != 0;
    *exists = is_usable && is_plainly_ranked(run, metric, newest, &failure);
    if (!error_ignore_permanent(error, &failure))
        return false;
    if (*exists || (!is_usable && !stored_best_is_named(run)))
        return true;
    /* Looking for the metric in such an archive would decode it. */
    if (!is_usable && newest && checkpoint_is_undecoded(newest))
        *exists = !run->options->metric && stored_best_find(run, NULL, &failure);
    else
        *exists = best_find(run, &failure) || !error_is(failure, CKPT_ERROR_ABSENT);
    return error_ignore_permanent(error, &failure);
}

/* Outside the run's series, one with the score of another series' checkpoint is its copy. */
static bool is_copy(const Run *run, const GArray *ranked, guint index)
{
    const Scored *scored = &g_array_index(ranked, Scored, index);
    const Series *series = scored->candidate->series;
    for (guint i = index; i-- > 0 && g_array_index(ranked, Scored, i).score == scored->score;) {
        const Candidate *other = g_array_index(ranked, Scored, i).candidate;
        if (series && other->series == series ? other->name.step == scored->candidate->name.step
                                              : tie_rank(run, scored->candidate) > 0)
            return true;
    }
    return false;
}

GPtrArray *best_order(Run *run, GError **error)
{
    g_autoptr(Metric) metric = best_metric(run, error);
    if (!metric || !run_is_certain(run, error))
        return NULL;
    if (metric->running)
        return fail_null(error, CKPT_ERROR_ABSENT,
                         "%s: '%s' is the best value so far, so it cannot rank the others",
                         run->dir->name, metric->name);
    g_autoptr(GArray) ranked = rank(run, metric, error);
    if (!ranked)
        return NULL;
    GPtrArray *order = g_ptr_array_new();
    for (guint i = 0; i < ranked->len; i++)
        if (!is_copy(run, ranked, i))
            g_ptr_array_add(order, (void *)g_array_index(ranked, Scored, i).candidate);
    return order;
}
