#include "run/completeness.h"

#include "archive/archive.h"
#include "base/path.h"
#include "checkpoint/likeness.h"
#include "checkpoint/numbered_parts.h"
#include "checkpoint/sidecar.h"

/* How many earlier checkpoints show what a save consists of. */
#define EARLIER_TO_CHECK 2
/* Of the files that lie beside one, such as its optimizer's and the other ranks'. */
#define MAX_BESIDE 16
/* Of the other series, whose content may show them to be such files. */
#define MAX_COMPARED 4

#define WEIGHTS_KINDS (1U << KIND_MODEL | 1U << KIND_SEVERAL_PARTS)
#define TRAINING_KINDS                                                                             \
    (1U << KIND_OPTIMIZER | 1U << KIND_SCHEDULER | 1U << KIND_RANDOM | 1U << KIND_OTHER)

static bool check_unmarked(const Run *run, const Checkpoint *checkpoint, GError **error)
{
    if (listing_find(run->listing, checkpoint->name)->flags & ENTRY_OPEN)
        return fail(error, CKPT_ERROR_INCOMPLETE, "%s: is open for writing; let the save finish",
                    checkpoint->address);
    g_autofree char *stem = file_stem(checkpoint->name);
    for (const char *const *marker = unfinished_markers; *marker; marker++) {
        g_autofree char *name = g_strconcat(stem, *marker, NULL);
        if (listing_find(run->listing, name))
            return fail(error, CKPT_ERROR_INCOMPLETE,
                        "%s: is marked by %s; let the save finish, or remove that file",
                        checkpoint->address, name);
    }
    return true;
}

/* Where the files cannot be checked against each other, the trainer's own record counts. */
static bool check_tracked(const Run *run, const Checkpoint *checkpoint, GError **error)
{
    if (!checkpoint->layout || !checkpoint->layout->unsupported)
        return true;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Blob) file = run_open_file(run, tracker_file, &failure);
    g_auto(GStrv) lines = file ? sidecar_read_lines(file, &failure) : NULL;
    if (lines && *lines && sidecar_number(*lines) < (double)checkpoint->step)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: comes after %s, the last save that %s records; let the save finish",
                    checkpoint->address, *lines, tracker_file);
    return error_ignore_permanent(error, &failure);
}

/* How many of the groups from `first` on count as the earlier ones. */
static size_t count_earlier(const Series *series, const StepGroup *first)
{
    return MIN(EARLIER_TO_CHECK, series->groups->len - (size_t)(first - series_group(series, 0)));
}

typedef bool (*CheckAgainst)(const Checkpoint *checkpoint, const Checkpoint *earlier,
                             GError **error);

static bool check_each_earlier(Run *run, const Checkpoint *checkpoint, const Series *series,
                               const StepGroup *first, CheckAgainst check, GError **error)
{
    for (size_t i = 0; i < count_earlier(series, first); i++) {
        g_autoptr(GError) failure = NULL;
        const Checkpoint *earlier = run_get(run, first[i].candidates[0], &failure);
        if (!error_ignore_permanent(error, &failure) ||
            (earlier && !check(checkpoint, earlier, error)))
            return false;
    }
    return true;
}

/* A marker is expected if one of the earlier ones has it, and a kind of state if all have. */
static bool check_like_earlier(Run *run, const Checkpoint *checkpoint, const Series *series,
                               const StepGroup *first, unsigned kinds, GError **error)
{
    if (likeness_count_ranks(checkpoint) > 0 &&
        !check_each_earlier(run, checkpoint, series, first, likeness_check_ranks, error))
        return false;
    bool wants_marker = kinds & TRAINING_KINDS && checkpoint_may_lack(checkpoint);
    const Checkpoint *example = NULL;
    for (size_t i = 0; i < count_earlier(series, first) && (kinds || wants_marker); i++) {
        g_autoptr(GError) failure = NULL;
        const Checkpoint *earlier = run_get(run, first[i].candidates[0], &failure);
        if (!error_ignore_permanent(error, &failure))
            return false;
        if (!earlier)
            continue;
        const char *marker = wants_marker ? checkpoint_lacks_marker(checkpoint, earlier) : NULL;
        if (marker)
            return fail(
                error, CKPT_ERROR_INCOMPLETE,
                "%s: lacks %s, which the trainer writes last and %s has; let the save finish",
                checkpoint->address, marker, earlier->name);
        kinds &= checkpoint_lacks_kinds(checkpoint, earlier);
        example = example ? example : earlier;
    }
    /* The trainer may have gone over to saving everything in one file. */
    bool is_inside = false;
    if (example && kinds & 1U << KIND_OPTIMIZER &&
        !checkpoint_is_resumable(checkpoint, &is_inside, error))
        return false;
    kinds &= is_inside ? ~TRAINING_KINDS : ~0U;
    return !example || !kinds ||
           fail(error, CKPT_ERROR_INCOMPLETE,
                "%s: has nothing like the %s of %s; let the save or the copy finish",
                checkpoint->address, example->layout->kinds[g_bit_nth_lsf(kinds, -1)],
                example->name);
}

/* Another rank need not be there, as a job may resume on fewer. */
static bool check_one_beside(Run *run, const Candidate *candidate, const Series *beside,
                             GError **error)
{
    const StepGroup *own = series_find(candidate->series, candidate->name.step);
    const StepGroup *group = series_find(beside, own->step);
    if (group) {
        g_autoptr(GError) failure = NULL;
        const Checkpoint *file = run_get(run, group->candidates[0], &failure);
        if (file && run_entry(run, group->candidates[0])->flags & ENTRY_OPEN)
            return check_unmarked(run, file, error);
        if (file)
            checkpoint_check(file, &failure);
        return error_is(failure, CKPT_ERROR_INCOMPLETE) ? error_propagate(error, &failure)
                                                        : error_ignore_permanent(error, &failure);
    }
    size_t earlier = count_earlier(candidate->series, own + 1);
    if (beside->is_other_rank || earlier == 0 || !series_find(beside, own[1].step) ||
        !series_find(beside, own[earlier].step))
        return true;
    return fail(error, CKPT_ERROR_INCOMPLETE,
                "%s/%s: has nothing beside it like %s; let the save or the copy finish",
                run->dir->name, run_entry(run, candidate)->name,
                run_entry(run, series_find(beside, own[1].step)->candidates[0])->name);
}

/* Whether a series that is named like any other holds training state and no weights. */
static bool is_nameless_part(Run *run, const Candidate *candidate, const Series *series,
                             bool *is_part, GError **error)
{
    const StepGroup *own = series_find(candidate->series, candidate->name.step);
    const StepGroup *before =
        count_earlier(candidate->series, own + 1) > 0 ? series_find(series, own[1].step) : NULL;
    if (!before || series == candidate->series || series->tier > TIER_UNSURE_LABELLED)
        return true;
    g_autoptr(GError) failure = NULL;
    const Checkpoint *earlier = run_get(run, before->candidates[0], &failure);
    bool has_weights = true;
    if (earlier && checkpoint_has_weights(earlier, &has_weights, &failure) && !has_weights)
        checkpoint_is_resumable(earlier, is_part, &failure);
    return error_ignore_permanent(error, &failure);
}

/* A save may be several files side by side: model_10.pt, ema_10.pt and optimizer_10.pt. */
static bool check_beside(Run *run, const Candidate *candidate, GError **error)
{
    const Series *own = candidate->series;
    int count = 0;
    for (guint i = 0; i < run->candidates->series->len && count < MAX_BESIDE; i++) {
        const Series *series = run->candidates->series->pdata[i];
        const Candidate *first = series_first(series);
        bool is_part = series->is_other_rank ||
                       (first->fields.holds >= HOLDS_EMA && first->name.role != ROLE_BEST);
        if (!g_str_equal(series->fold, own->fold) ||
            (series->unit && own->unit && series->unit != own->unit))
            continue;
        if (!is_part && i < MAX_COMPARED &&
            !is_nameless_part(run, candidate, series, &is_part, error))
            return false;
        if (!is_part)
            continue;
        count++;
        if (!check_one_beside(run, candidate, series, error))
            return false;
    }
    return true;
}

/* Listing an earlier archive is costly, and one with a marker and an optimizer was packed whole. */
static bool is_packed_whole(const Checkpoint *checkpoint)
{
    return !checkpoint_may_lack(checkpoint) &&
           archive_stem_length(path_base_name(checkpoint->address)) > 0;
}

/* The name of a file in its folder that holds an optimizer, whatever it is called; or NULL. */
static bool find_optimizer(const Layout *layout, const char **name, GError **error)
{
    *name = layout->kinds[KIND_OPTIMIZER];
    for (guint i = 0; i < MIN(layout->required_files->len, MAX_BESIDE) && !*name; i++) {
        const FileRef *ref = &g_array_index(layout->required_files, FileRef, i);
        g_autoptr(GError) failure = NULL;
        g_autoptr(State) state = file_ref_open_state(ref, &failure);
        if (!error_ignore_permanent(error, &failure))
            return false;
        *name = state && state_has_optimizer(state) ? ref->entry->name : NULL;
    }
    return true;
}

/* Only where it has fewer files than each earlier one is it worth reading what those hold. */
static bool check_optimizer(Run *run, const Candidate *candidate, const Checkpoint *checkpoint,
                            GError **error)
{
    const Layout *own = checkpoint->layout;
    if (!candidate->series || !own || own->kinds[KIND_OPTIMIZER] || !own->weights.entry)
        return true;
    const StepGroup *first = series_find(candidate->series, candidate->name.step) + 1;
    const char *theirs = NULL, *found;
    const Checkpoint *earlier = NULL;
    for (size_t i = 0; i < count_earlier(candidate->series, first); i++) {
        g_autoptr(GError) failure = NULL;
        earlier = run_get(run, first[i].candidates[0], &failure);
        if (!earlier || !earlier->layout ||
            earlier->layout->required_files->len <= own->required_files->len)
            return error_ignore_permanent(error, &failure);
        if (!find_optimizer(earlier->layout, &theirs, error))
            return false;
        if (!theirs)
            return true;
    }
    return !theirs || (find_optimizer(own, &found, error) &&
                       (found || fail(error, CKPT_ERROR_INCOMPLETE,
                                      "%s: has nothing like the %s of %s; let the save or the copy "
                                      "finish",
                                      checkpoint->address, theirs, earlier->name)));
}

static bool check_parts(Run *run, const Candidate *candidate, const Checkpoint *checkpoint,
                        GError **error)
{
    const Series *series = candidate->series;
    return !checkpoint->parts || !series ||
           check_each_earlier(run, checkpoint, series,
                              series_find(series, candidate->name.step) + 1,
                              numbered_parts_check_against, error);
}

static bool check_in_series(Run *run, const Candidate *candidate, const Checkpoint *checkpoint,
                            unsigned kinds, GError **error)
{
    const Series *series = candidate->series;
    return !series || !checkpoint->layout || is_packed_whole(checkpoint) ||
           check_like_earlier(run, checkpoint, series,
                              series_find(series, candidate->name.step) + 1, kinds, error);
}

bool completeness_check(Run *run, const Candidate *candidate, const Checkpoint *checkpoint,
                        GError **error)
{
    bool is_model = candidate->series && candidate->series->tier < TIER_BESIDE &&
                    candidate->name.role == ROLE_NUMBERED;
    return check_unmarked(run, checkpoint, error) && check_tracked(run, checkpoint, error) &&
           checkpoint_check(checkpoint, error) &&
           check_in_series(run, candidate, checkpoint, ~0U, error) &&
           check_parts(run, candidate, checkpoint, error) &&
           check_optimizer(run, candidate, checkpoint, error) &&
           (!is_model || check_beside(run, candidate, error));
}

bool completeness_check_weights(Run *run, const Candidate *candidate, const Checkpoint *checkpoint,
                                GError **error)
{
    bool is_adapter = checkpoint->layout && checkpoint->layout->kinds[KIND_ADAPTER];
    return check_unmarked(run, checkpoint, error) && check_tracked(run, checkpoint, error) &&
           checkpoint_check_weights(checkpoint, error) &&
           check_parts(run, candidate, checkpoint, error) &&
           check_in_series(run, candidate, checkpoint, is_adapter ? 0 : WEIGHTS_KINDS, error);
}

bool completeness_check_after(Run *run, const Checkpoint *checkpoint, const Checkpoint *top,
                              GError **error)
{
    const Candidate *highest = run_candidate_of(run, top);
    return numbered_parts_check_against(checkpoint, top, error) &&
           (!checkpoint->layout ||
            check_like_earlier(run, checkpoint, highest->series,
                               series_find(highest->series, highest->name.step), ~0U, error));
}
