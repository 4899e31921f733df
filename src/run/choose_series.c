#include "run/choose_series.h"

#include "archive/archive.h"
#include "base/path.h"
#include "checkpoint/likeness.h"
#include "run/evidence.h"

/* Bounds on the probes that a folder costs when its numbered names are not checkpoints at all. */
#define MAX_SERIES 8
#define MAX_UNSURE_SERIES 2
#define MAX_MISSES 8
#define MAX_UNSURE_MISSES 2

#define QUESTION "is the run's newest checkpoint"
#define BY_PATTERN "say which names make the run with --pattern=REGEX"

/* A series that may be the run, and what probing it has found. */
typedef struct {
    const Series *series;
    bool is_real; /* It has a checkpoint, complete or not. */
    const Checkpoint *top;
    bool is_past_limit;
} ProbedSeries;

static bool find_top(Run *run, ProbedSeries *probed, GError **error)
{
    const GPtrArray *members = probed->series->candidates;
    bool is_unsure = !probed->is_real && series_first(probed->series)->is_unsure;
    for (guint i = 0, misses = 0; i < members->len && !probed->top; i++) {
        g_autoptr(GError) failure = NULL;
        probed->top = run_get_current(run, members->pdata[i], &failure);
        if (is_unsure && error_is(failure, CKPT_ERROR_DENIED))
            break;
        probed->is_real |= is_unsure ? !failure : !error_is(failure, CKPT_ERROR_ABSENT);
        probed->is_past_limit |= error_is(failure, CKPT_ERROR_LIMIT);
        if (!error_ignore_permanent(error, &failure))
            return false;
        if (!probed->is_real && ++misses == (is_unsure ? MAX_UNSURE_MISSES : MAX_MISSES))
            break;
    }
    return true;
}

bool series_find_top(Run *run, const Series *series, const Checkpoint **top, GError **error)
{
    ProbedSeries probed = {.series = series, .is_real = true};
    bool ok = find_top(run, &probed, error);
    *top = probed.top;
    return ok;
}

static void doubt(Run *run, const char *one, const char *other, const char *reason,
                  const char *remedy)
{
    if (!run->doubt)
        evidence_doubt(run, one, other, QUESTION, reason, remedy, &run->doubt);
}

static const char *top_name(const Run *run, const ProbedSeries *probed)
{
    return probed->top ? probed->top->name : run_entry(run, series_first(probed->series))->name;
}

/* UNKNOWN if `candidate` cannot be read. It need not be complete. */
static bool compare_with(Run *run, const Checkpoint *top, const Candidate *candidate,
                         Likeness *likeness, GError **error)
{
    g_autoptr(GError) failure = NULL;
    const Checkpoint *other = run_get(run, candidate, &failure);
    *likeness = LIKENESS_UNKNOWN;
    return other ? likeness_compare(top, other, likeness, error)
                 : error_ignore_permanent(error, &failure);
}

/* Numbered archives that nothing calls checkpoints are a data set, and costly to look into. */
static bool is_worth_probing(const Run *run, const Series *series)
{
    const Entry *entry = run_entry(run, series_first(series));
    if (series->tier != TIER_UNSURE || entry->kind != ENTRY_DIR)
        return series->tier != TIER_UNSURE || series->groups->len > 1;
    g_autoptr(Dir) dir = dir_open_dir(run->dir, entry);
    return !archive_stem_length(path_base_name(dir->name));
}

/* Content makes unsure names a series: weights, in two of one network or in one that can resume. */
static bool confirm(Run *run, ProbedSeries *probed, GError **error)
{
    const Series *series = probed->series;
    bool is_sound = false;
    if (probed->top && !checkpoint_has_weights(probed->top, &is_sound, error))
        return false;
    if (is_sound && series->tier == TIER_UNSURE && series->groups->len == 1) {
        g_autoptr(GError) failure = NULL;
        checkpoint_is_resumable(probed->top, &is_sound, &failure);
        if (!error_ignore_permanent(error, &failure))
            return false;
    } else if (is_sound && series->tier == TIER_UNSURE) {
        /* A later one is unfinished, and may hold only some of the parts. */
        const StepGroup *own = series_find(series, run_candidate_of(run, probed->top)->name.step);
        const StepGroup *other =
            own < series_group(series, series->groups->len - 1) ? own + 1 : own - 1;
        Likeness likeness;
        if (!compare_with(run, probed->top, other->candidates[0], &likeness, error))
            return false;
        is_sound = !likeness_is_other_network(likeness);
    }
    if (!is_sound)
        *probed = (ProbedSeries){.series = series};
    return true;
}

/* Higher is likelier to be the run: weights first, then an optimizer, then a format of models. */
static bool find_merit(const Checkpoint *top, int *merit, GError **error)
{
    bool has_weights, is_resumable = false;
    g_autoptr(GError) failure = NULL;
    if (!checkpoint_has_weights(top, &has_weights, error))
        return false;
    checkpoint_is_resumable(top, &is_resumable, &failure);
    const FileFormat *format = top->format;
    int by_format = format == &file_formats[FORMAT_PICKLE]                            ? 1
                    : format && format->is_ambiguous && !file_format_is_torch(format) ? 2
                                                                                      : 3;
    *merit = has_weights ? 4 * is_resumable + by_format : 0;
    return error_ignore_permanent(error, &failure);
}

static const NameFields *fields_of(const ProbedSeries *probed)
{
    return &series_first(probed->series)->fields;
}

/* Whether the names differ only in a fold, a seed or a setting. */
static bool are_parallel(const ProbedSeries *one, const ProbedSeries *other)
{
    unsigned kinds = 1U << FIELD_FOLD | 1U << FIELD_NAME | 1U << FIELD_RANK;
    if (name_fields_find(fields_of(one), FIELD_SETTING) &&
        series_first(one->series)->name.format == series_first(other->series)->name.format)
        kinds |= 1U << FIELD_SETTING;
    g_autofree char *key = name_fields_key(fields_of(one), kinds);
    g_autofree char *other_key = name_fields_key(fields_of(other), kinds);
    return (g_str_equal(fields_of(one)->shape, fields_of(other)->shape) &&
            !g_str_equal(key, other_key)) ||
           (*one->series->fold && *other->series->fold &&
            !g_str_equal(one->series->fold, other->series->fold));
}

/* What the two series hold at the highest step that both have reached; UNKNOWN if there is none. */
static bool compare_at_shared_step(Run *run, const ProbedSeries *one, const ProbedSeries *other,
                                   bool *is_shared, Likeness *likeness, GError **error)
{
    *is_shared = false;
    *likeness = LIKENESS_UNKNOWN;
    if (one->series->unit && other->series->unit && one->series->unit != other->series->unit)
        return true;
    const StepGroup *own = NULL, *others = NULL;
    for (guint i = 0; i < one->series->groups->len && !others; i++) {
        own = series_group(one->series, i);
        if (own->step <= MIN(run_candidate_of(run, one->top)->name.step,
                             run_candidate_of(run, other->top)->name.step))
            others = series_find(other->series, own->step);
    }
    g_autoptr(GError) failure = NULL;
    g_auto(Evidence) evidence = {0};
    const Checkpoint *first = others ? run_get_complete(run, own->candidates[0], &failure) : NULL;
    const Checkpoint *second =
        first ? run_get_complete(run, others->candidates[0], &failure) : NULL;
    if (second && evidence_by_progress(run, first, second, &evidence, &failure)) {
        *is_shared = evidence.relation != ORDER_AHEAD && evidence.relation != ORDER_BEHIND;
        if (*is_shared)
            likeness_compare(first, second, likeness, &failure);
    }
    return error_ignore_permanent(error, &failure);
}

/* Of two networks, the generator is the model; or the one called so, if they were saved together.
 */
static int count_claims(const Run *run, const ProbedSeries *probed, const ProbedSeries *other)
{
    bool together = run_candidate_of(run, probed->top)->name.step ==
                    run_candidate_of(run, other->top)->name.step;
    const NameFields *fields = fields_of(probed);
    if (fields->flags & SAYS_OUTPUT)
        return -1;
    return 2 * !!(fields->flags & SAYS_GENERATOR) +
           (together && !*fields->qualifier && !(fields->flags & SAYS_E));
}

static void decide(Run *run, ProbedSeries *holder, const ProbedSeries *challenger, bool wins,
                   const char *reason)
{
    g_string_append_printf(run->why, "; %s is not of the run's series, as %s",
                           top_name(run, wins ? holder : challenger), reason);
    if (wins)
        *holder = *challenger;
}

static void compare_networks(Run *run, ProbedSeries *holder, const ProbedSeries *challenger,
                             const char *reason)
{
    int difference = count_claims(run, challenger, holder) - count_claims(run, holder, challenger);
    if (difference == 0)
        doubt(run, holder->top->name, challenger->top->name, reason, BY_PATTERN);
    else
        decide(run, holder, challenger, difference > 0, "another is named as the model");
}

/* Two series that are equally fit to be the run: one training saved under two names, or not? */
static bool compare_series(Run *run, ProbedSeries *holder, const ProbedSeries *challenger,
                           GError **error)
{
    const Checkpoint *held = holder->top, *other = challenger->top;
    bool is_shared,
        same_words = g_str_equal(fields_of(holder)->qualifier, fields_of(challenger)->qualifier) &&
                     !((fields_of(holder)->flags ^ fields_of(challenger)->flags) &
                       (SAYS_E | SAYS_GENERATOR));
    Likeness tops, shared;
    g_auto(Evidence) evidence = {0};
    if (!likeness_compare(held, other, &tops, error) ||
        !compare_at_shared_step(run, holder, challenger, &is_shared, &shared, error) ||
        !evidence_by_progress(run, other, held, &evidence, error))
        return false;
    Relation by_time = evidence_by_time(other, held), relation = evidence.relation;
    bool is_one_training =
        same_words || shared == LIKENESS_SAME_VALUES || tops == LIKENESS_SAME_VALUES;
    if (likeness_is_other_network(tops) && (!same_words || is_shared))
        compare_networks(run, holder, challenger, "they hold different networks");
    else if (is_shared && !is_one_training)
        compare_networks(run, holder, challenger,
                         "their series hold different weights for one step");
    else if (run->options->by_mtime)
        decide(run, holder, challenger, other->mtime > held->mtime, "it was saved earlier");
    else if (relation && !is_one_training && by_time != ORDER_LEVEL && by_time != relation)
        doubt(run, held->name, other->name,
              "the one that was saved last has not trained for longer",
              BY_PATTERN ", or use --order=mtime");
    else if (relation)
        decide(run, holder, challenger, relation == ORDER_AHEAD, evidence.reason);
    else if (by_time != ORDER_LEVEL || tops == LIKENESS_SAME_VALUES)
        decide(run, holder, challenger, by_time == ORDER_AHEAD, "it was not saved later");
    else
        doubt(run, held->name, other->name,
              "neither their counters nor their times say which is further", BY_PATTERN);
    return true;
}

typedef struct {
    ProbedSeries holder;
    int merit;
    int doubted_merit; /* The highest among the series that are in doubt. */
    guint probed, unsure, real;
} SeriesChoice;

static bool consider(Run *run, SeriesChoice *state, const Series *series, GError **error)
{
    ProbedSeries challenger = {.series = series}, *holder = &state->holder;
    bool is_unsure = series_first(series)->is_unsure;
    if (!is_worth_probing(run, series) || (is_unsure && ++state->unsure > MAX_UNSURE_SERIES))
        return true;
    state->probed++;
    if (!find_top(run, &challenger, error) || (is_unsure && !confirm(run, &challenger, error)))
        return false;
    int merit = 1;
    bool is_alone = run->candidates->series->len == 1 && series->tier != TIER_BESIDE;
    if (challenger.top && !is_alone && !find_merit(challenger.top, &merit, error))
        return false;
    if (!challenger.is_real || (merit == 0 && series->tier == TIER_BESIDE))
        return true;
    state->real += merit > 0;
    if (!holder->is_real) {
        *holder = challenger;
    } else if (merit > 0 && state->merit > 0 && holder->series->tier == series->tier &&
               are_parallel(holder, &challenger) && !run->options->by_mtime) {
        state->doubted_merit = MAX(state->doubted_merit, MAX(merit, state->merit));
        doubt(run, top_name(run, holder), top_name(run, &challenger),
              "they are of different folds, seeds or settings",
              BY_PATTERN ", or use --order=mtime");
    } else if (holder->is_past_limit != challenger.is_past_limit && merit > 0) {
        /* The file that cannot be judged must not be passed over for an older one. */
        *holder = holder->is_past_limit ? *holder : challenger;
    } else if (!challenger.top || !holder->top) {
        *holder = challenger.top && merit > 0 ? challenger : *holder;
    } else if (merit != state->merit) {
        /* Which of two snapshots is meant is moot beside a series that can resume. */
        if (state->doubted_merit > 0 && merit > MAX(state->doubted_merit, state->merit))
            g_clear_error(&run->doubt);
        decide(run, holder, &challenger, merit > state->merit,
               MIN(merit, state->merit) == 0 ? "it holds no weights"
                                             : "another is fitter to resume from");
    } else if (merit > 0 && are_parallel(holder, &challenger)) {
        decide(run, holder, &challenger, challenger.top->mtime > holder->top->mtime,
               "it was saved earlier");
    } else if (merit > 0) {
        g_autoptr(GError) failure = NULL;
        if (!compare_series(run, holder, &challenger, &failure) && !error_is_permanent(failure))
            return error_propagate(error, &failure);
        run->doubt = run->doubt ? run->doubt : g_steal_pointer(&failure);
    }
    state->merit = holder->series == series ? merit : state->merit;
    return true;
}

static const Candidate *find_saved_last(const Run *run, const Series *series)
{
    const Candidate *last = series_first(series);
    for (guint i = 1; i < series->candidates->len; i++)
        if (run_entry(run, series->candidates->pdata[i])->mtime > run_entry(run, last)->mtime)
            last = series->candidates->pdata[i];
    return last;
}

/* The member whose name is that of `one` with the next higher number in `field`, or NULL. */
static const Candidate *find_next(const Series *series, const Candidate *one, unsigned field)
{
    for (guint i = 0; i < series->candidates->len; i++) {
        const Candidate *other = series->candidates->pdata[i];
        g_assert(other);
        bool is_next = true;
        for (unsigned j = 0; j < one->fields.count; j++)
            is_next &= other->fields.fields[j].value == one->fields.fields[j].value + (j == field);
        if (is_next)
            return other;
    }
    return NULL;
}

/* Of two numbers, as in hf_model_0001_3, one counts shards if its first two files share no name. */
static bool find_part_number(Run *run, const Series *series, GError **error)
{
    const NameFields *fields = &series_first(series)->fields;
    if (run->options->pattern || name_fields_ordering(fields) < 2)
        return true;
    for (unsigned field = 0; field < fields->count && !run->part.shape; field++) {
        const Candidate *one = NULL, *next = NULL;
        for (guint i = series->candidates->len, tried = 0;
             i-- > 0 && !next && tried < MAX_MISSES;) {
            one = series->candidates->pdata[i];
            if (fields->fields[field].kind != FIELD_NUMBER || one->fields.fields[field].value > 1)
                continue;
            next = find_next(series, one, field);
            tried++;
        }
        g_autoptr(GError) failure = NULL;
        const Checkpoint *file = next ? run_get(run, one, &failure) : NULL;
        Likeness likeness = LIKENESS_UNKNOWN;
        if (!error_ignore_permanent(error, &failure) ||
            (file && file->file && !compare_with(run, file, next, &likeness, error)))
            return false;
        if (likeness == LIKENESS_DISJOINT)
            run->part = (PartNumber){g_strdup(fields->shape), field};
    }
    return true;
}

/* What the names alone left open in the chosen series. */
static bool examine(Run *run, const ProbedSeries *chosen, GError **error)
{
    const Series *series = chosen->series;
    const Candidate *part = series->maybe_other_part;
    Likeness likeness = LIKENESS_UNKNOWN;
    if (!find_part_number(run, series, error))
        return false;
    if (part && chosen->top->file && !compare_with(run, chosen->top, part, &likeness, error))
        return false;
    if (likeness == LIKENESS_DISJOINT)
        doubt(run, chosen->top->name, run_entry(run, part)->name,
              "they have no tensor in common, so each may be only a shard of the model",
              "join the shards with the trainer's own tool, or choose one series with "
              "--pattern=REGEX");
    g_autoptr(GError) failure = NULL;
    const Candidate *other_reading =
        series->is_clock ? find_saved_last(run, series) : series->disputed;
    const Checkpoint *disputed = other_reading && !run->options->by_mtime
                                     ? run_get_complete(run, other_reading, &failure)
                                     : NULL;
    if (disputed && evidence_by_time(disputed, chosen->top) == ORDER_AHEAD)
        doubt(run, chosen->top->name, disputed->name,
              "the numbers in their names can be read in two ways, and the second was saved later",
              "use --order=mtime, or name the step with --pattern=REGEX");
    return error_ignore_permanent(error, &failure);
}

/* A series of EMAs or discriminators is the run only where nothing else could be. */
static bool is_settled(const SeriesChoice *state, Tier next)
{
    const ProbedSeries *holder = &state->holder;
    if (next == TIER_NEVER || !holder->is_real || next == holder->series->tier)
        return next == TIER_NEVER;
    return state->merit > 0 && (holder->top || next >= TIER_BESIDE || next == TIER_UNSURE);
}

static bool has_unnumbered_model(const Run *run)
{
    for (guint i = 0; i < run->candidates->unnumbered->len; i++) {
        const Candidate *candidate = run->candidates->unnumbered->pdata[i];
        if (candidate->fields.holds == HOLDS_MODEL && !candidate->is_unsure &&
            (candidate->name.role == ROLE_LAST ||
             (candidate->name.role == ROLE_PLAIN && !*candidate->fields.qualifier)))
            return true;
    }
    return false;
}

bool choose_series(Run *run, GError **error)
{
    SeriesChoice state = {0};
    const GPtrArray *all = run->candidates->series;
    for (guint i = 0; i < all->len; i++) {
        const Series *series = all->pdata[i];
        if (is_settled(&state, series->tier) ||
            (series->tier == TIER_BESIDE && series_first(series)->fields.holds < HOLDS_STATE &&
             has_unnumbered_model(run)) ||
            (state.holder.is_real && state.merit > 0 &&
             fields_of(&state.holder)->holds < series_first(series)->fields.holds))
            break;
        if (state.probed == MAX_SERIES) {
            if (state.real > 1)
                doubt(run, top_name(run, &state.holder), run_entry(run, series_first(series))->name,
                      "the folder holds too many series to compare", BY_PATTERN);
            break;
        }
        if (!consider(run, &state, series, error))
            return false;
    }
    run->series = state.holder.series;
    return !state.holder.top || examine(run, &state.holder, error);
}
