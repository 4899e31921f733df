#include "upload/copies/keep_local.h"

#include "base/log.h"
#include "base/path.h"
#include "base/time.h"
#include "checkpoint/name.h"
#include "upload/copies/evict.h"
#include "upload/copies/outdated.h"
#include "upload/local/writes.h"
#include "upload/ready.h"

#define GRACE (20 * G_TIME_SPAN_SECOND)

/* A numbered checkpoint in the source. */
typedef struct {
    char *path;
    char *series;
    int64_t rank; /* Its step, or its time under --order=mtime. */
    bool is_uploaded;
    bool is_folder;
    int64_t mtime;
} Local;

typedef struct {
    const UploadContext *context;
    GPtrArray *locals;
} LocalList;

static void local_free(void *data)
{
    Local *local = data;
    g_free(local->path);
    g_free(local->series);
    g_free(local);
}

static bool is_uploaded(const UploadContext *context, const UploadUnit *unit)
{
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *file = unit_file(unit, i);
        g_auto(JournalEntry) entry = journal_get(context->journal, file->path);
        if (g_strcmp0(entry.stamp, file->stamp) != 0 || !(entry.version || entry.packed))
            return false;
    }
    g_auto(JournalEntry) name = journal_get(context->journal, unit->path);
    return unit->files->len > 0 && !unit->unfinished && !unit->stray && !unit->has_excluded &&
           !name.is_dirty;
}

static void count_in(const UploadUnit *unit, void *data)
{
    const LocalList *list = data;
    int64_t step = discover_step(&list->context->discovery, unit->path, unit->kind == UNIT_FOLDER);
    if (step < 0)
        return;
    g_auto(Name) name;
    const RunOptions *options =
        discover_parse(&list->context->discovery, unit->path, unit->kind == UNIT_FOLDER, &name);
    Local local = {g_strdup(unit->path),
                   g_strdup(name.series ? name.series : ""),
                   options->by_mtime ? unit->mtime : step,
                   is_uploaded(list->context, unit),
                   unit->kind == UNIT_FOLDER,
                   unit->mtime};
    g_ptr_array_add(list->locals, g_memdup2(&local, sizeof local));
}

static int newest_first(const void *a, const void *b)
{
    const Local *one = *(Local *const *)a, *other = *(Local *const *)b;
    int order = strcmp(one->series, other->series);
    return order ? order : (one->rank < other->rank) - (one->rank > other->rank);
}

/* Whether a file that stays is a link into `path`. */
static bool is_linked_to(UploadQueue *queue, const char *path)
{
    const char *top = queue->context->discovery.top->name;
    g_autofree char *folder = g_build_filename(top, path, NULL);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, queue->links);
    for (void *link, *target; g_hash_table_iter_next(&iter, &link, &target);) {
        if (!path_is_within(target, folder) || path_is_within(link, path))
            continue;
        g_autofree char *file = g_build_filename(top, link, NULL);
        char real[PATH_MAX];
        if (realpath(file, real) && path_is_within(real, folder))
            return true;
        g_hash_table_iter_remove(&iter);
    }
    return false;
}

/* Its bytes may have changed under the same size and time, or its mode or owner. */
static bool was_touched(const UploadContext *context, const UploadUnit *unit,
                        const JournalEntry *name)
{
    struct stat status;
    bool is_touched = unit->kind == UNIT_FOLDER && upload_stat(context, unit->path, &status) &&
                      nanoseconds(&status.st_ctim) > name->closed;
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *file = unit_file(unit, i);
        g_auto(JournalEntry) entry = journal_get(context->journal, file->path);
        if (file->is_link || entry.ctime == upload_file_ctime(file))
            continue;
        journal_set_text(&journal_edit(context->journal, file->path)->stamp, NULL);
        journal_commit(context->journal, NULL);
        is_touched = true;
    }
    return is_touched;
}

static bool is_stored(const UploadContext *context, const UploadUnit *unit,
                      const StoredName *stored)
{
    g_autoptr(GHashTable) versions = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH_FILE(file, stored->files)
    g_hash_table_insert(versions, (void *)file->path, (void *)file->version);
    for (guint i = 0; i < unit->files->len; i++) {
        g_auto(JournalEntry) entry = journal_get(context->journal, unit_file(unit, i)->path);
        if (g_strcmp0(entry.version, "") != 0 &&
            !outdated_is_same(context, unit, unit_file(unit, i), versions))
            return false;
    }
    return true;
}

static bool free_copy(UploadQueue *queue, const char *path, GError **error)
{
    const UploadContext *context = queue->context;
    g_autoptr(UploadUnit) unit = discover_locate(&context->discovery, path);
    if (!unit || !g_str_equal(unit->path, path) || !is_uploaded(context, unit) ||
        is_linked_to(queue, path))
        return true;
    g_auto(JournalEntry) name = journal_get(context->journal, path);
    g_auto(JournalEntry) first = journal_get(context->journal, unit_file(unit, 0)->path);
    g_autofree char *tar = unit->kind == UNIT_FOLDER && first.packed ? unit_tar_path(path) : NULL;
    g_autoptr(Session) session = session_open(context, tar ? tar : path, RECORD_OF_SAVES, error);
    if (!session)
        return false;
    const StoredName *stored = session->stored;
    bool is_there = is_stored(context, unit, stored);
    /* Its other parts are still to come; or it is out of date, which the next lookup will find. */
    if (stored->state >= SAVE_REMOVED || (!is_there && name.unfinished) ||
        (!is_there && stored->save && name.save_time &&
         (stored->save->time != name.save_time || stored->save->revision != name.save_revision)))
        return true;
    if (!is_there) {
        log_warning("%s: is not what %s has of it, so the local copy is kept", path,
                    context->target->top->name);
        return queue_doubt(queue, unit, error);
    }
    /* The stored copy is to have the times, modes and owners that the local one has. */
    if (name.unfinished)
        writes_settle(context, path, name.last_write, &(StoredAs){0});
    if (was_touched(context, unit, &name) && !name.unfinished)
        return queue_send_again(queue, unit, error);
    if (!is_uploaded(context, unit) || !stored->save)
        return queue_send_again(queue, unit, error);
    if (!evict_prepare_readers(session, unit, error))
        return false;
    source_expire(context->source);
    g_autofree char *why = g_strconcat(context->target->top->name, " has it", NULL);
    g_autoptr(GError) failure = NULL;
    if (evict_unit(queue, unit, NULL, EVICT_STORED, why, &failure)) {
        journal_edit(context->journal, path)->is_freed = true;
        journal_commit(context->journal, NULL);
    }
    hardlinks_empty_trash(context->hardlinks);
    return !failure || error_propagate(error, &failure);
}

static bool is_complete(const UploadContext *context, const char *path)
{
    g_autoptr(UploadUnit) unit = discover_locate(&context->discovery, path);
    if (!unit || unit->files->len == 0 || local_layer_is_open(context->local, path))
        return false;
    if (unit->kind == UNIT_FOLDER)
        return discover_check(&context->discovery, unit, true, NULL);
    return !unit->unfinished && ready_check_file(unit_file(unit, 0), NULL);
}

/*
 * The index in one series from which on copies may be freed. Those that are kept are complete; but
 * a node with some of the ranks has none that is, and then counts what it has uploaded.
 */
static guint find_surplus(const UploadContext *context, Local *const *series, guint count)
{
    guint keep = context->options->keep_local, complete = 0, index = 0;
    for (; index < count && complete < keep; index++)
        complete += is_complete(context, series[index]->path);
    if (complete > 0)
        return index;
    index = 0;
    for (guint uploaded = 0; index < count && uploaded < keep; index++)
        uploaded += series[index]->is_uploaded;
    return index;
}

static const Local *find_spared(const GPtrArray *locals)
{
    const Local *last = NULL;
    for (guint i = 0; i < locals->len; i++) {
        const Local *local = locals->pdata[i];
        last = !last || local->mtime > last->mtime ? local : last;
    }
    return last && last->is_folder && ABS(g_get_real_time() - last->mtime / 1000) < GRACE ? last
                                                                                          : NULL;
}

bool keep_local_evict(UploadQueue *queue, const char *run, bool *is_unfinished, GError **error)
{
    const UploadContext *context = queue->context;
    g_autoptr(GPtrArray) locals = g_ptr_array_new_with_free_func(local_free);
    discover_walk(
        &context->discovery, run,
        &(Visitor){.found = count_in, .is_shallow = true, .data = &(LocalList){context, locals}});
    g_ptr_array_sort(locals, newest_first);
    const Local *spared = is_unfinished ? find_spared(locals) : NULL;
    Local *const *all = (Local *const *)locals->pdata;
    for (guint start = 0, end; start < locals->len; start = end) {
        for (end = start; end < locals->len && g_str_equal(all[end]->series, all[start]->series);)
            end++;
        guint surplus = start + find_surplus(context, all + start, end - start);
        for (guint i = surplus; i < end; i++) {
            if (spared && all[i] == spared)
                *is_unfinished = true;
            else if (all[i]->is_uploaded && !free_copy(queue, all[i]->path, error))
                return false;
        }
    }
    return true;
}
