#include "run/run.h"

#include "base/parallel.h"
#include "base/request.h"
#include "checkpoint/undecoded.h"
#include "run/choose_series.h"
#include "run/completeness.h"
#include "run/names/copied_names.h"
#include "run/neighbours.h"

/* Bounds the probes that a folder costs when its unnumbered names are not checkpoints at all. */
#define MAX_MISSES 8

/* What is known of one candidate. Guarded by the run's lock; each field is set once. */
typedef struct {
    Checkpoint *checkpoint;
    Checkpoint *decoded; /* What an undecoded one turned out to hold. */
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

bool run_is_certain(const Run *run, GError **error)
{
    if (run->doubt)
        g_propagate_error(error, g_error_copy(run->doubt));
    return !run->doubt;
}

bool run_may_skip(GError **to, GError **from)
{
    return error_is(*from, CKPT_ERROR_LIMIT) ? error_propagate(to, from)
                                             : error_ignore_permanent(to, from);
}

static const Candidate *find_any(const Run *run, const char *name)
{
    const Entry *entry = listing_find(run->listing, name);
    return entry ? candidates_find(run->candidates, (size_t)(entry - run->listing->entries)) : NULL;
}

const Candidate *run_candidate_of(const Run *run, const Checkpoint *checkpoint)
{
    return find_any(run, checkpoint->name);
}

/* Such as gpt2-final/ beside gpt2-1000/, or checkpoint_best beside checkpoint_1000. */
static bool is_named_like_series(const Run *run, const Candidate *candidate)
{
    const Candidate *first = run->series ? series_first(run->series) : NULL;
    return first && candidate->name.role != ROLE_NUMBERED && !first->name.format &&
           run_entry(run, first)->kind == run_entry(run, candidate)->kind &&
           (!*candidate->fields.qualifier ||
            g_str_equal(first->fields.qualifier, candidate->fields.qualifier));
}

/* Such as best_tfmr/ or interrupted/ beside step_100/: one only if it holds a model's file. */
static bool is_stray_folder(const Run *run, const Candidate *candidate)
{
    return candidate->is_unsure && !candidate->name.format && run->series &&
           candidate->name.role != ROLE_NUMBERED && run_entry(run, candidate)->kind == ENTRY_DIR &&
           run_entry(run, series_first(run->series))->kind == ENTRY_DIR &&
           !is_named_like_series(run, candidate);
}

const Candidate *run_find(const Run *run, const char *name)
{
    const Candidate *candidate = find_any(run, name);
    if (!candidate || candidate->name.role == ROLE_NONE)
        return NULL;
    static Pattern after_suffix = {.source =
                                       "\\.(?:pth?|ckpt|bin|tar)\\.(?:best|last|latest|final)$"};
    bool is_sure = pattern_matches(&after_suffix, name) || is_stray_folder(run, candidate) ||
                   !candidate->is_unsure || candidate->name.format ||
                   (candidate->series && candidate->series == run->series);
    return is_sure || is_named_like_series(run, candidate) ? candidate : NULL;
}

bool run_is_other_name(const Run *run, const Candidate *candidate)
{
    const char *words = candidate->fields.qualifier;
    return run->series && candidate->series != run->series && candidate->name.role == ROLE_PLAIN &&
           *words && !g_str_equal(words, series_first(run->series)->fields.qualifier);
}

int64_t run_step_of(const Run *run, const Candidate *candidate)
{
    bool is_in_name = candidate->is_unsure && candidate->name.role == ROLE_PLAIN;
    return is_in_name && candidate->series != run->series ? -1 : candidate->name.step;
}

size_t run_step_count(const Run *run)
{
    return run->series ? run->series->groups->len : 0;
}

const StepGroup *run_step_group(const Run *run, size_t index)
{
    return series_group(run->series, index);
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

static bool has_usual_weights(const Layout *layout)
{
    return layout &&
           (layout->sharded ||
            (layout->weights.entry && file_weights_rank(layout->weights.entry->name) < G_MAXINT));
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
    if (checkpoint && is_stray_folder(run, candidate) && !has_usual_weights(checkpoint->layout))
        g_set_error(&cause, CKPT_ERROR, CKPT_ERROR_ABSENT, "%s: holds no model's saved state",
                    checkpoint->address);
    else if (checkpoint)
        neighbours_attach(run, candidate, checkpoint, &cause);
    if (cause)
        return reject(run, candidate, cause, error);
    return record(run, candidate, &(Probe){.checkpoint = g_steal_pointer(&checkpoint)}).checkpoint;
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
    if (cause || !completeness_check(run, candidate, checkpoint, &cause))
        return reject(run, candidate, cause, error);
    record(run, candidate, &(Probe){.complete = true});
    return checkpoint;
}

const Checkpoint *run_unpack(Run *run, const Checkpoint *checkpoint, GError **error)
{
    if (!checkpoint_is_undecoded(checkpoint))
        return checkpoint;
    const Candidate *candidate = run_candidate_of(run, checkpoint);
    g_autoptr(Checkpoint) decoded =
        checkpoint_open(run->dir, run_entry(run, candidate), &candidate->name, run->options, error);
    if (!decoded || !completeness_check(run, candidate, decoded, error))
        return NULL;
    return record(run, candidate, &(Probe){.decoded = g_steal_pointer(&decoded)}).decoded;
}

const Checkpoint *run_get_readable(Run *run, const Candidate *candidate, GError **error)
{
    g_autoptr(GError) failure = NULL;
    const Checkpoint *checkpoint = run_get_complete(run, candidate, &failure);
    if (checkpoint)
        return checkpoint;
    checkpoint = error_is(failure, CKPT_ERROR_INCOMPLETE) ? run_get(run, candidate, NULL) : NULL;
    if (!checkpoint) {
        error_propagate(error, &failure);
        return NULL;
    }
    g_clear_error(&failure);
    if (completeness_check_weights(run, candidate, checkpoint, &failure))
        return checkpoint;
    error_stale_to_incomplete(failure, run->dir->is_relisted);
    error_propagate(error, &failure);
    return NULL;
}

/* With equal times, "x-v1.ckpt" came after "x.ckpt". */
static bool is_newer(const Checkpoint *one, const Checkpoint *other)
{
    if (one->mtime != other->mtime)
        return one->mtime > other->mtime;
    size_t len = strlen(one->name), other_len = strlen(other->name);
    return len != other_len ? len > other_len : strcmp(one->name, other->name) > 0;
}

const Checkpoint *run_get_current(Run *run, const Candidate *candidate, GError **error)
{
    const Checkpoint *newest = NULL;
    g_autoptr(GError) reason = NULL;
    for (const Candidate *version = candidate->first_version; version;
         version = version->next_version) {
        g_clear_error(&reason);
        const Checkpoint *checkpoint = run_get_complete(run, version, &reason);
        if (!checkpoint && (!error_is_permanent(reason) || error_is(reason, CKPT_ERROR_LIMIT))) {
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
    void **candidates;
    const Checkpoint **found;
} Batch;

static bool probe_step(size_t index, void *data, GError **error)
{
    Batch *batch = data;
    g_autoptr(GError) failure = NULL;
    batch->found[index] = run_get_current(batch->run, batch->candidates[index], &failure);
    return run_may_skip(error, &failure);
}

GPtrArray *run_first_complete(Run *run, const GPtrArray *candidates, size_t wanted, GError **error)
{
    g_autoptr(GPtrArray) taken = g_ptr_array_new();
    for (size_t next = 0; next < candidates->len && taken->len < wanted;) {
        size_t count = MIN(wanted - taken->len, candidates->len - next);
        g_autofree const Checkpoint **found = g_new0(const Checkpoint *, count);
        if (!parallel_for(count, probe_step, &(Batch){run, candidates->pdata + next, found}, error))
            return NULL;
        for (size_t i = 0; i < count; i++)
            if (found[i])
                g_ptr_array_add(taken, (void *)found[i]);
        next += count;
    }
    return g_steal_pointer(&taken);
}

bool run_highest_complete(Run *run, const Checkpoint **top, GError **error)
{
    *top = NULL;
    return !run->series || series_find_top(run, run->series, top, error);
}

static bool find_any_unnumbered(Run *run, GError **error)
{
    for (guint i = 0, misses = 0; i < run->candidates->unnumbered->len && misses < MAX_MISSES;
         i++) {
        const Candidate *candidate = run->candidates->unnumbered->pdata[i];
        if (!run_find(run, run_entry(run, candidate)->name))
            continue;
        g_autoptr(GError) failure = NULL;
        run_get_complete(run, candidate, &failure);
        if (!error_is(failure, CKPT_ERROR_ABSENT))
            return error_ignore_permanent(error, &failure);
        misses++;
    }
    return fail(error, CKPT_ERROR_ABSENT, "%s: holds no checkpoint", run->dir->name);
}

/* Whether the number in a name such as net10.pt is a step is known only once a series is chosen. */
static void correct_step(void *candidate, void *data, void *run)
{
    Probe *probe = data;
    if (probe->checkpoint)
        probe->checkpoint->step = run_step_of(run, candidate);
}

static bool sort_names(Run *run, GError **error)
{
    g_hash_table_remove_all(run->probes);
    g_clear_error(&run->doubt);
    g_string_truncate(run->why, 0);
    g_clear_pointer(&run->candidates, candidates_unref);
    run->series = NULL;
    run->candidates = candidates_get(run->listing, run->options->pattern, run->part, error);
    return run->candidates && choose_series(run, error);
}

Run *run_open(Dir *dir, const RunOptions *options, GError **error)
{
    g_autoptr(Run) run = g_new0(Run, 1);
    run->options = options;
    run->dir = dir_ref(dir);
    g_mutex_init(&run->lock);
    run->probes = g_hash_table_new_full(NULL, NULL, NULL, probe_free);
    run->why = g_string_new(NULL);
    g_autoptr(Listing) stored = dir_list(dir, error);
    run->listing = stored ? copied_names_drop(dir, stored, false, error) : NULL;
    if (!run->listing || !sort_names(run, error) || (run->part.shape && !sort_names(run, error)) ||
        (!run->series && !find_any_unnumbered(run, error)))
        return NULL;
    g_hash_table_foreach(run->probes, correct_step, run);
    return g_steal_pointer(&run);
}

void run_free(Run *run)
{
    g_hash_table_unref(run->probes);
    g_clear_error(&run->doubt);
    g_string_free(run->why, TRUE);
    g_free(run->part.shape);
    g_free(run->ranking.metric);
    g_mutex_clear(&run->lock);
    g_clear_pointer(&run->candidates, candidates_unref);
    listing_unref(run->listing);
    dir_unref(run->dir);
    g_free(run);
}
