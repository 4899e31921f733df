#include "run/best/stored_best.h"

#include "checkpoint/likeness.h"
#include "checkpoint/sidecar.h"
#include "run/evidence.h"

#include <limits.h>

/* More than this are not the best by different measures, but a history of improvements. */
#define MAX_COMPARED 32

/* Beside a series, top_model.pt is its best; unless it holds a network's top layers. */
static bool may_mean_best(const Run *run, const Candidate *candidate)
{
    static Pattern synonym = {.source = "^(?:top|optimal|optimum|champion|winner|winning)$"};
    return run_is_other_name(run, candidate) && candidate->fields.count == 0 &&
           pattern_matches(&synonym, candidate->fields.qualifier);
}

/* Higher is likelier to be what `best` means: the plain name, then one for held-out data. */
static int rank_stored(const Run *run, const Candidate *candidate)
{
    static Pattern training = {.source = "(?:^|[^a-z])train"};
    const NameFields *fields = &candidate->fields;
    if ((candidate->name.role != ROLE_BEST && !may_mean_best(run, candidate)) ||
        !run_find(run, run_entry(run, candidate)->name) ||
        (fields->holds != HOLDS_MODEL && fields->holds != HOLDS_EMA) ||
        (candidate->series && candidate->series->is_other_rank))
        return 0;
    if (candidate->name.role != ROLE_BEST)
        return 1 + 4 * (fields->holds == HOLDS_MODEL);
    g_autoptr(GArray) scores = name_metrics(candidate->name.stem);
    bool is_held_out = pattern_matches(&held_out_metric, candidate->name.stem);
    int rank =
        !is_held_out && pattern_matches(&training, candidate->name.stem) && *fields->qualifier ? 1
        : !*fields->qualifier && scores->len == 0                                              ? 4
                                                  : 2 + is_held_out;
    return rank + 4 * (fields->holds == HOLDS_MODEL);
}

bool stored_best_is_named(const Run *run)
{
    for (guint i = 0; i < run->candidates->unnumbered->len; i++)
        if (rank_stored(run, run->candidates->unnumbered->pdata[i]) > 0)
            return true;
    return false;
}

/* Sets *score to the first one in its name, and returns what it claims to be the best at. */
static char *claim_of(const Candidate *candidate, bool *is_scored, double *score)
{
    g_autoptr(GArray) pairs = name_metrics(candidate->name.stem);
    g_autofree char *fold =
        name_fields_key(&candidate->fields, 1U << FIELD_FOLD | 1U << FIELD_NAME);
    const char *metric = "";
    *is_scored = false;
    for (guint i = 0; i < pairs->len && !*is_scored; i++) {
        const NameMetric *pair = &g_array_index(pairs, NameMetric, i);
        *is_scored = name_direction(pair->name) ||
                     (!pair->is_integer && !pattern_matches(&counter_label, pair->name));
        *score = pair->value;
        metric = *is_scored ? pair->name : "";
    }
    return g_strjoin("\n", candidate->fields.qualifier, fold, metric, NULL);
}

typedef struct {
    const Candidate *name;
    const Checkpoint *checkpoint;
} StoredBest;

/* A trainer saves a new best only when it has improved, unless it keeps the top few by score. */
static bool challenge(Run *run, StoredBest *holder, StoredBest stored, const Candidate *top_scored,
                      GError **error)
{
    const Candidate *held = holder->name, *other = stored.name;
    const Checkpoint *next = stored.checkpoint;
    bool is_scored, other_is_scored;
    double score = 0, other_score = 0;
    g_autofree char *claim = claim_of(held, &is_scored, &score);
    g_autofree char *other_claim = claim_of(other, &other_is_scored, &other_score);
    if (!g_str_equal(claim, other_claim)) {
        Likeness likeness;
        if (!likeness_compare(holder->checkpoint, next, &likeness, error))
            return false;
        int by_name = (int)(other->fields.flags & SAYS_GENERATOR) -
                      (int)(held->fields.flags & SAYS_GENERATOR);
        *holder = by_name > 0 ? stored : *holder;
        return by_name != 0 || likeness == LIKENESS_SAME_VALUES ||
               evidence_doubt(run, holder->checkpoint->name, next->name, "is the best",
                              "their names claim it for different measures, networks or folds",
                              "choose a metric with --metric=NAME, or name the checkpoint itself",
                              error);
    }
    if (is_scored && score != other_score) {
        *holder =
            top_scored && other->first_version == top_scored->first_version ? stored : *holder;
        return top_scored ||
               fail(error, CKPT_ERROR_ABSENT,
                    "%s: whether the scores in the names of %s and %s should be high or low is not "
                    "recorded; say so with --metric=:max or --metric=:min",
                    run->dir->name, holder->checkpoint->name, next->name);
    }
    g_auto(Evidence) evidence = {0};
    if (!evidence_by_progress(run, next, holder->checkpoint, &evidence, error))
        return false;
    if (evidence.relation == ORDER_AHEAD ||
        (evidence.relation != ORDER_BEHIND &&
         evidence_saved_at(next) > evidence_saved_at(holder->checkpoint)))
        *holder = stored;
    return true;
}

/* A link that a copy has turned into a file holds the name that it led to. A path may lead to
 * another run, whose checkpoints have the same names. */
static const Checkpoint *get_or_follow(Run *run, const Candidate *candidate, GError **error)
{
    const Entry *entry = run_entry(run, candidate);
    g_autoptr(GError) failure = NULL;
    bool is_short = entry->kind == ENTRY_FILE && entry->size > 0 && entry->size <= NAME_MAX;
    g_autoptr(Blob) file = is_short ? run_open_file(run, entry->name, &failure) : NULL;
    g_auto(GStrv) lines = file ? sidecar_read_lines(file, &failure) : NULL;
    const Candidate *target =
        lines && *lines ? run_find(run, *lines + (g_str_has_prefix(*lines, "./") ? 2 : 0)) : NULL;
    return error_ignore_permanent(error, &failure)
               ? run_get_current(run, target ? target : candidate, error)
               : NULL;
}

static const Checkpoint *get_stored(Run *run, const Candidate *candidate, GError **error)
{
    const Checkpoint *checkpoint = get_or_follow(run, candidate, error), *top;
    if (!checkpoint || candidate->name.role == ROLE_BEST)
        return checkpoint;
    Likeness likeness = LIKENESS_UNKNOWN;
    if (!run_highest_complete(run, &top, error) ||
        (top && !likeness_compare(checkpoint, top, &likeness, error)))
        return NULL;
    return likeness >= LIKENESS_SAME_SHAPES
               ? checkpoint
               : fail_null(error, CKPT_ERROR_ABSENT, "%s: is another network", checkpoint->address);
}

static int likeliest_first(const void *a, const void *b, void *run)
{
    const Candidate *one = *(const Candidate *const *)a, *other = *(const Candidate *const *)b;
    int64_t step = run_step_of(run, one), other_step = run_step_of(run, other);
    int order = rank_stored(run, other) - rank_stored(run, one);
    return order
               ? order
               : ((uint64_t)step < (uint64_t)other_step) - ((uint64_t)step > (uint64_t)other_step);
}

const Checkpoint *stored_best_find(Run *run, const Candidate *top_scored, GError **error)
{
    g_autoptr(GPtrArray) named = g_ptr_array_new();
    for (guint i = 0; i < run->candidates->unnumbered->len; i++) {
        const Candidate *candidate = run->candidates->unnumbered->pdata[i];
        if (candidate->first_version == candidate && rank_stored(run, candidate) > 0)
            g_ptr_array_add(named, (void *)candidate);
    }
    g_ptr_array_sort_with_data(named, likeliest_first, run);
    StoredBest holder = {0};
    for (guint i = 0, compared = 0; i < named->len; i++) {
        const Candidate *candidate = named->pdata[i];
        if (holder.name && rank_stored(run, candidate) < rank_stored(run, holder.name))
            break;
        /* While the model's best is being rewritten, its EMA's does not stand in. */
        if (candidate->fields.holds != ((const Candidate *)named->pdata[0])->fields.holds)
            break;
        if (compared >= MAX_COMPARED && (!top_scored || candidate != top_scored->first_version))
            continue;
        g_autoptr(GError) failure = NULL;
        const Checkpoint *next = get_stored(run, candidate, &failure);
        if (!run_may_skip(error, &failure) ||
            (next && holder.name &&
             !challenge(run, &holder, (StoredBest){candidate, next}, top_scored, error)))
            return NULL;
        compared += next != NULL;
        if (next && !holder.name)
            holder = (StoredBest){candidate, next};
    }
    return holder.name ? holder.checkpoint
                       : fail_null(error, CKPT_ERROR_ABSENT,
                                   "%s: no complete checkpoint is named the best", run->dir->name);
}
