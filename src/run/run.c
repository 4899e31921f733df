#include "run/run.h"

#include "base/parallel.h"
#include "base/request.h"
#include "checkpoint/sidecar.h"
#include "checkpoint/step_counter.h"
#include "checkpoint/undecoded.h"

/* Bounds on the probes that a folder costs when its numbered names are not checkpoints at all. */
#define MAX_SERIES 4
#define MAX_MISSES 8
/* How many earlier checkpoints show which file the trainer writes last. */
#define EARLIER_TO_CHECK 2

/* What is known of one candidate. Guarded by the run's lock; each field is set once. */
typedef struct {
    Checkpoint *checkpoint;
    Checkpoint *decoded; /* What a undecoded one turned out to hold. */
    GError *reason;
    bool complete;
} Probe;

static void probe_free(void *data)
{
    Probe *probe = data;
    checkpoint_free(probe->checkpoint);
    checkpoint_free(probe->decoded);
    g_clear_error(&probe->reason);
    g_free(probe);
}

const Entry *run_entry(const Run *run, const Candidate *candidate)
{
    return &run->listing->entries[candidate->index];
}

const Candidate *run_find(const Run *run, const char *name)
{
    const Entry *entry = listing_find(run->listing, name);
    return entry ? candidates_find(run->candidates, (size_t)(entry - run->listing->entries)) : NULL;
}

size_t run_step_count(const Run *run)
{
    return run->series ? run->series->groups->len : 0;
}

const StepGroup *run_step_group(const Run *run, size_t index)
{
    return &g_array_index(run->series->groups, StepGroup, index);
}

Blob *run_open_file(const Run *run, const char *name, GError **error)
{
    const Entry *entry = listing_find(run->listing, name);
    if (!entry)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: has no %s", run->dir->name, name);
    return dir_open_blob(run->dir, entry, error);
}

/* Merges `news`, which it empties, into what is known, and returns a borrowed copy of the result.
 */
static Probe record(Run *run, const Candidate *candidate, Probe *news)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&run->lock);
    Probe *probe = g_hash_table_lookup(run->probes, candidate);
    if (!probe) {
        probe = g_new0(Probe, 1);
        g_hash_table_insert(run->probes, (void *)candidate, probe);
    }
    if (!probe->checkpoint)
        probe->checkpoint = g_steal_pointer(&news->checkpoint);
    if (!probe->decoded)
        probe->decoded = g_steal_pointer(&news->decoded);
    if (!probe->reason && !probe->complete) {
        probe->reason = g_steal_pointer(&news->reason);
        probe->complete = news->complete;
    }
    checkpoint_free(news->checkpoint);
    checkpoint_free(news->decoded);
    g_clear_error(&news->reason);
    return *probe;
}

/* Passes an error on, and records it if it is permanent. */
static const Checkpoint *reject(Run *run, const Candidate *candidate, GError *cause, GError **error)
{
    error_stale_to_incomplete(cause, run->dir->is_relisted);
    if (error_is_permanent(cause))
        record(run, candidate, &(Probe){.reason = g_error_copy(cause)});
    g_propagate_error(error, cause);
    return NULL;
}

static const Entry *find_sibling(const Run *run, const char *name, const char *addition,
                                 bool keep_suffix)
{
    g_autofree char *stem = file_stem(name);
    g_autofree char *sibling =
        g_strconcat(stem, addition, keep_suffix ? name + strlen(stem) : NULL, NULL);
    return listing_find(run->listing, sibling);
}

const Checkpoint *run_get(Run *run, const Candidate *candidate, GError **error)
{
    Probe known = record(run, candidate, &(Probe){0});
    if (known.checkpoint)
        return known.checkpoint;
    if (known.reason)
        return reject(run, candidate, g_error_copy(known.reason), error);
    const Entry *entry = run_entry(run, candidate);
    GError *cause = NULL;
    g_autoptr(Dir) dir = entry->kind == ENTRY_DIR ? dir_open_dir(run->dir, entry) : NULL;
    g_autoptr(Checkpoint) checkpoint =
        dir ? checkpoint_open_undecoded(dir, entry, &candidate->name, run->options, &cause)
            : checkpoint_open(run->dir, entry, &candidate->name, run->options, &cause);
    const Entry *ema = find_sibling(run, entry->name, "-EMA", true);
    if (checkpoint && ema && ema->kind == ENTRY_FILE)
        checkpoint->ema_file = dir_open_blob(run->dir, ema, &cause);
    if (cause)
        return reject(run, candidate, cause, error);
    return record(run, candidate, &(Probe){.checkpoint = g_steal_pointer(&checkpoint)}).checkpoint;
}

static const Series *series_of(const Run *run, const Candidate *candidate)
{
    if (candidate->name.role != ROLE_NUMBERED)
        return run->series;
    for (guint i = 0; i < run->candidates->series->len; i++) {
        const Series *series = run->candidates->series->pdata[i];
        const StepGroup *group = series_find(series, candidate->name.step);
        for (size_t j = 0; group && j < group->count; j++)
            if (group->candidates[j] == candidate)
                return series;
    }
    return NULL;
}

static bool check_like_earlier(Run *run, const Candidate *candidate, const Checkpoint *checkpoint,
                               GError **error)
{
    if (candidate->name.role != ROLE_NUMBERED || !checkpoint_may_lack(checkpoint))
        return true;
    const Series *series = series_of(run, candidate);
    const StepGroup *group = series_find(series, candidate->name.step);
    const StepGroup *lowest = &g_array_index(series->groups, StepGroup, series->groups->len - 1);
    for (const StepGroup *below = group + 1; below <= lowest && below - group <= EARLIER_TO_CHECK;
         below++) {
        g_autoptr(GError) failure = NULL;
        const Checkpoint *earlier = run_get(run, below->candidates[0], &failure);
        const char *missing = earlier ? checkpoint_lacks(checkpoint, earlier) : NULL;
        if (missing)
            return fail(error, CKPT_ERROR_INCOMPLETE,
                        "%s: lacks %s, which the trainer writes last and %s has; let the save "
                        "finish",
                        checkpoint->address, missing, earlier->name);
        if (!error_ignore_permanent(error, &failure))
            return false;
    }
    return true;
}

static bool check_unmarked(const Run *run, const Checkpoint *checkpoint, GError **error)
{
    if (listing_find(run->listing, checkpoint->name)->flags & ENTRY_OPEN)
        return fail(error, CKPT_ERROR_INCOMPLETE, "%s: is open for writing; let the save finish",
                    checkpoint->address);
    for (const char *const *marker = unfinished_markers; *marker; marker++) {
        const Entry *entry = find_sibling(run, checkpoint->name, *marker, false);
        if (entry)
            return fail(error, CKPT_ERROR_INCOMPLETE,
                        "%s: is marked by %s; let the save finish, or remove that file",
                        checkpoint->address, entry->name);
    }
    return true;
}

/* Where the files cannot be checked against each other, the trainer's word on its last save counts.
 */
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

const Checkpoint *run_get_complete(Run *run, const Candidate *candidate, GError **error)
{
    const Checkpoint *checkpoint = run_get(run, candidate, error);
    if (!checkpoint)
        return NULL;
    Probe known = record(run, candidate, &(Probe){0});
    if (known.complete)
        return checkpoint;
    GError *cause = known.reason ? g_error_copy(known.reason) : NULL;
    if (cause || !check_unmarked(run, checkpoint, &cause) ||
        !check_tracked(run, checkpoint, &cause) || !checkpoint_check(checkpoint, &cause) ||
        !check_like_earlier(run, candidate, checkpoint, &cause))
        return reject(run, candidate, cause, error);
    record(run, candidate, &(Probe){.complete = true});
    return checkpoint;
}

const Checkpoint *run_unpack(Run *run, const Checkpoint *checkpoint, GError **error)
{
    if (!checkpoint_is_undecoded(checkpoint))
        return checkpoint;
    const Candidate *candidate = run_find(run, checkpoint->name);
    g_autoptr(Checkpoint) decoded =
        checkpoint_open(run->dir, run_entry(run, candidate), &candidate->name, run->options, error);
    if (!decoded || !checkpoint_check(decoded, error) ||
        !check_like_earlier(run, candidate, decoded, error))
        return NULL;
    return record(run, candidate, &(Probe){.decoded = g_steal_pointer(&decoded)}).decoded;
}

/* With equal times, "x-v1.ckpt" came after "x.ckpt". */
static bool is_newer(const Checkpoint *one, const Checkpoint *other)
{
    if (one->mtime != other->mtime)
        return one->mtime > other->mtime;
    size_t len = strlen(one->name), other_len = strlen(other->name);
    return len != other_len ? len > other_len : strcmp(one->name, other->name) > 0;
}

const Checkpoint *run_get_complete_at_step(Run *run, const StepGroup *group, GError **error)
{
    const Checkpoint *newest = NULL;
    g_autoptr(GError) reason = NULL;
    for (size_t i = 0; i < group->count; i++) {
        g_clear_error(&reason);
        const Checkpoint *checkpoint = run_get_complete(run, group->candidates[i], &reason);
        if (!checkpoint && !error_is_permanent(reason)) {
            newest = NULL;
            break;
        }
        if (checkpoint && (!newest || is_newer(checkpoint, newest)))
            newest = checkpoint;
    }
    if (!newest)
        error_propagate(error, &reason);
    return newest;
}

typedef struct {
    Run *run;
    void **groups;
    const Checkpoint **found;
} Batch;

static bool probe_step(size_t index, void *data, GError **error)
{
    Batch *batch = data;
    g_autoptr(GError) failure = NULL;
    batch->found[index] = run_get_complete_at_step(batch->run, batch->groups[index], &failure);
    return error_ignore_permanent(error, &failure);
}

GPtrArray *run_first_complete(Run *run, const GPtrArray *groups, size_t wanted, GError **error)
{
    g_autoptr(GPtrArray) taken = g_ptr_array_new();
    for (size_t next = 0; next < groups->len && taken->len < wanted;) {
        size_t count = MIN(wanted - taken->len, groups->len - next);
        g_autofree const Checkpoint **found = g_new0(const Checkpoint *, count);
        if (!parallel_for(count, probe_step, &(Batch){run, groups->pdata + next, found}, error))
            return NULL;
        for (size_t i = 0; i < count; i++)
            if (found[i])
                g_ptr_array_add(taken, (void *)found[i]);
        next += count;
    }
    return g_steal_pointer(&taken);
}

/* How a series stands in the contest to be the run. */
typedef struct {
    const Series *series;
    bool is_real; /* It has a checkpoint, complete or not. */
    const Checkpoint *top;
    bool resumable;
} Standing;

static bool find_top(Run *run, Standing *standing, GError **error)
{
    const GArray *groups = standing->series->groups;
    for (guint i = 0, misses = 0; i < groups->len && !standing->top; i++) {
        g_autoptr(GError) failure = NULL;
        standing->top =
            run_get_complete_at_step(run, &g_array_index(groups, StepGroup, i), &failure);
        standing->is_real |= !error_is(failure, CKPT_ERROR_ABSENT);
        if (!error_ignore_permanent(error, &failure))
            return false;
        if (!standing->is_real && ++misses == MAX_MISSES)
            break;
    }
    return true;
}

bool run_highest_complete(Run *run, const Checkpoint **top, GError **error)
{
    Standing standing = {.series = run->series, .is_real = true};
    bool ok = !run->series || find_top(run, &standing, error);
    *top = standing.top;
    return ok;
}

static bool contest(Standing *holder, Standing *challenger, GError **error)
{
    bool wins = challenger->top ? !holder->top : challenger->is_real && !holder->is_real;
    if (holder->top && challenger->top &&
        challenger->series->low_priority == holder->series->low_priority) {
        if (!checkpoint_is_resumable(holder->top, &holder->resumable, error) ||
            !checkpoint_is_resumable(challenger->top, &challenger->resumable, error))
            return false;
        wins = challenger->resumable && !holder->resumable;
        if (challenger->resumable && holder->resumable &&
            !step_counter_is_ahead(challenger->top, holder->top, &wins, error))
            return false;
    }
    if (wins)
        *holder = *challenger;
    return true;
}

static bool choose_series(Run *run, GError **error)
{
    Standing holder = {0};
    for (guint i = 0; i < MIN(run->candidates->series->len, MAX_SERIES); i++) {
        Standing challenger = {.series = run->candidates->series->pdata[i]};
        if (!find_top(run, &challenger, error) || !contest(&holder, &challenger, error))
            return false;
    }
    run->series = holder.series;
    return true;
}

static bool find_any_unnumbered(Run *run, GError **error)
{
    for (guint i = 0; i < MIN(run->candidates->unnumbered->len, MAX_MISSES); i++) {
        g_autoptr(GError) failure = NULL;
        run_get_complete(run, run->candidates->unnumbered->pdata[i], &failure);
        if (!error_is(failure, CKPT_ERROR_ABSENT))
            return error_ignore_permanent(error, &failure);
    }
    return fail(error, CKPT_ERROR_ABSENT, "%s: holds no checkpoint", run->dir->name);
}

Run *run_open(Dir *dir, const RunOptions *options, GError **error)
{
    g_autoptr(Run) run = g_new0(Run, 1);
    run->options = options;
    run->dir = dir_ref(dir);
    g_mutex_init(&run->lock);
    run->probes = g_hash_table_new_full(NULL, NULL, NULL, probe_free);
    run->listing = dir_list(dir, error);
    run->candidates = run->listing ? candidates_get(run->listing, options->pattern, error) : NULL;
    if (!run->candidates || !choose_series(run, error) ||
        (!run->series && !find_any_unnumbered(run, error)))
        return NULL;
    return g_steal_pointer(&run);
}

void run_free(Run *run)
{
    g_hash_table_unref(run->probes);
    g_mutex_clear(&run->lock);
    g_clear_pointer(&run->candidates, candidates_unref);
    listing_unref(run->listing);
    dir_unref(run->dir);
    g_free(run);
}
