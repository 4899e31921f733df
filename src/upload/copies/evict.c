#include "upload/copies/evict.h"

#include "base/log.h"
#include "base/path.h"
#include "base/time.h"
#include "store/local/own_changes.h"
#include "upload/local/writes.h"
#include "upload/send/upload.h"

#include <unistd.h>

bool evict_prepare_readers(Session *session, const UploadUnit *unit, GError **error)
{
    StoredName cached = *session->stored;
    g_autoptr(Dir) top =
        cache_wrap(session->context->discovery.options->cache, session->context->target->top);
    g_autoptr(Dir) parent = cached.parent = store_folder(top, session->folder);
    g_autoptr(GHashTable) members = g_hash_table_new(g_str_hash, g_str_equal);
    bool is_tar = !g_str_equal(session->path, unit->path);
    if (is_tar && !tar_list_stored(session, members, error))
        return false;
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *file = unit_file(unit, i);
        const SavedFile *saved =
            is_tar ? NULL : file_set_find(cached.files, unit_relative(unit, file));
        g_autoptr(Blob) plain = saved ? stored_name_open(&cached, saved, NULL) : NULL;
        Blob *blob = is_tar ? g_hash_table_lookup(members, unit_relative(unit, file)) : plain;
        char version[LOCAL_VERSION_SIZE];
        local_version(&file->status, version);
        if (blob)
            local_set_fallback(version, blob);
    }
    return true;
}

static bool is_unchanged(const UploadContext *context, const UploadUnit *listed)
{
    g_autoptr(UploadUnit) now = discover_locate(&context->discovery, listed->path);
    if (!now || !unit_equal(now, listed) || g_strcmp0(now->unfinished, listed->unfinished) != 0 ||
        g_strcmp0(now->stray, listed->stray) != 0)
        return false;
    for (guint i = 0; i < now->files->len; i++)
        if (local_change_time(&unit_file(now, i)->status) !=
                local_change_time(&unit_file(listed, i)->status) ||
            upload_file_is_written(unit_file(now, i)))
            return false;
    return !local_layer_is_open(context->local, listed->path);
}

static bool take_out(const UploadContext *context, const char *path, bool sets_aside,
                     const char *why, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (!local_layer_uncover(context->local, path, &failure))
        log_warning("%s", failure->message);
    g_autofree char *aside =
        sets_aside ? hardlinks_set_aside(context->hardlinks, path, false, error) : NULL;
    if (sets_aside ? !aside : !hardlinks_discard(context->hardlinks, path, error))
        return false;
    if (aside)
        log_warning("%s: %s; the local copy is now %s", path, why, aside);
    else
        log_info("%s: freed the local copy, as %s", path, why);
    return true;
}

static bool evict_paused(UploadQueue *queue, const UploadUnit *unit, const GPtrArray *files,
                         Eviction how, const char *why, GError **error)
{
    const UploadContext *context = queue->context;
    if (!is_unchanged(context, unit))
        return false;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    Pending *pending = g_hash_table_lookup(queue->pending, unit->path);
    if (pending && how == EVICT_STORED && !files)
        return false;
    for (guint i = 0; files && i < files->len; i++) {
        const UploadFile *file = files->pdata[i];
        if (!local_layer_mark_written(context->local, unit->path, error) ||
            !take_out(context, file->path, needs_upload(context, file), why, error))
            return false;
        if (pending)
            hardlinks_drop(context->hardlinks, unit->path, file->path);
    }
    if (files)
        return true;
    /* Only an upload that may yet go outlives its local copy. Any other would be in the way of the
     * next write, which starts from the stored save. */
    Pending *ended = pending && !pending->is_sending && how == EVICT_SUPERSEDED ? pending : NULL;
    pending = ended || unit->kind == UNIT_LOOSE ? NULL : pending;
    for (guint i = 0; pending && i < unit->files->len; i++)
        if (!hardlinks_secure(context->hardlinks, unit->path, unit_file(unit, i)->path, error))
            return false;
    /* What is left out of uploads exists nowhere else. */
    bool is_only_copy = unit->stray || (unit->has_excluded && !pending);
    if (!take_out(context, unit->path, is_only_copy || (how != EVICT_STORED && !pending), why,
                  error))
        return false;
    if (ended)
        queue_drop(queue, ended);
    g_auto(JournalEntry) name = journal_get(context->journal, unit->path);
    if (pending) {
        pending->is_removed = false;
        pending->next_try = 0;
        g_cond_broadcast(&queue->changed);
    } else {
        writes_settle(context, unit->path, name.last_write, NULL);
    }
    return true;
}

bool evict_unit(UploadQueue *queue, const UploadUnit *unit, const GPtrArray *files, Eviction how,
                const char *why, GError **error)
{
    local_layer_pause(queue->context->local);
    bool is_gone = evict_paused(queue, unit, files, how, why, error);
    local_layer_resume(queue->context->local);
    return is_gone;
}

bool evict_empty_folder(const UploadContext *context, const char *path, int64_t removed)
{
    struct stat status;
    if (!upload_stat(context, path, &status) || !S_ISDIR(status.st_mode) ||
        nanoseconds(&status.st_ctim) + target_clock_offset(context->target) >= removed)
        return false;
    g_autofree char *folder = g_build_filename(context->discovery.top->name, path, NULL);
    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        g_autofree char *child = path_join(path, name);
        if (!evict_empty_folder(context, child, removed))
            return false;
    }
    return rmdir(folder) == 0;
}
