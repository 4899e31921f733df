#include "run/readers.h"

#include "base/parallel.h"
#include "base/path.h"

static Access both(Access one, Access other)
{
    return access_limit(one, ENTRY_FILE, other);
}

static Access readers_in_run(const Run *run, const char *name)
{
    const Entry *entry = run ? listing_find(run->listing, name) : NULL;
    return entry ? entry_readers(entry) : access_default(ENTRY_FILE);
}

Access checkpoint_readers(const Run *run, const Checkpoint *checkpoint)
{
    const Layout *layout = checkpoint->layout;
    Access files = access_default(ENTRY_FILE);
    for (guint i = 0; layout && i < layout->subdirs->len; i++) {
        const Listing *listing = ((const Subdir *)layout->subdirs->pdata[i])->listing;
        for (size_t j = 0; j < listing->count; j++)
            files = both(files, entry_readers(&listing->entries[j]));
    }
    if (checkpoint->ema_file)
        files = both(files, readers_in_run(run, path_base_name(checkpoint->ema_file->name)));
    return both(files, readers_in_run(run, checkpoint->name));
}

typedef struct {
    Run *run;
    Access *readers; /* For each entry of the run's listing. */
} ReadTask;

static bool find_readers(size_t index, void *data, G_GNUC_UNUSED GError **error)
{
    const ReadTask *job = data;
    const Entry *entry = &job->run->listing->entries[index];
    const Candidate *candidate = run_find(job->run, entry->name);
    g_autoptr(GError) failure = NULL;
    const Checkpoint *checkpoint =
        candidate && entry->kind == ENTRY_DIR ? run_get(job->run, candidate, &failure) : NULL;
    Access *readers = &job->readers[index];
    *readers = access_default(ENTRY_FILE);
    if (checkpoint)
        *readers = checkpoint_readers(job->run, checkpoint);
    else if (failure && !error_is_permanent(failure))
        readers->mode = 0600;
    else if (candidate || (entry->kind == ENTRY_FILE && *entry->name != '.'))
        *readers = entry_readers(entry);
    return true;
}

Access run_readers(Run *run)
{
    g_autofree Access *each = g_new0(Access, run->listing->count + 1);
    parallel_for(run->listing->count, find_readers, &(ReadTask){run, each}, NULL);
    Access readers = access_default(ENTRY_FILE);
    for (size_t i = 0; i < run->listing->count; i++)
        readers = both(readers, each[i]);
    return readers;
}
