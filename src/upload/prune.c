/* What `unhide` and `prune` ask of the store, by the tree's paths. */
#include "upload/uploader_private.h"

#include "archive/archive.h"
#include "base/path.h"
#include "upload/copies/evict.h"
#include "upload/removals.h"

static void add_prefix(const Uploader *uploader, char **path)
{
    g_autofree char *relative = *path;
    *path = path_join(local_layer_prefix(uploader->context.local), relative);
}

GPtrArray *uploader_find_removed(Uploader *uploader, const char *path, GError **error)
{
    const char *relative = uploader_relative(uploader, path);
    GPtrArray *paths = relative ? records_find_removed(&uploader->context, relative, false, error)
                                : g_ptr_array_new();
    for (guint i = 0; paths && i < paths->len; i++)
        add_prefix(uploader, (char **)&paths->pdata[i]);
    return paths;
}

bool uploader_restore(Uploader *uploader, const char *path, GError **error)
{
    const char *relative = uploader_relative(uploader, path);
    if (!relative)
        return true;
    /* One that is being published would land after this. */
    UploadQueue *queue = &uploader->queue;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    while (uploader->is_removing)
        if (!context_wait(&queue->changed, &queue->lock, error))
            return false;
    removals_cancel(&uploader->context, relative, false);
    g_clear_pointer(&locker, g_mutex_locker_free);
    g_autoptr(GPtrArray) restored = records_find_removed(&uploader->context, relative, true, error);
    source_expire(uploader->context.source);
    return restored != NULL;
}

GPtrArray *uploader_find_leftovers(Uploader *uploader, const char *path, GError **error)
{
    const char *relative = uploader_relative(uploader, path);
    GPtrArray *leftovers =
        relative ? records_find_leftovers(&uploader->context, relative, error) : g_ptr_array_new();
    for (guint i = 0; leftovers && i < leftovers->len; i++)
        add_prefix(uploader, &((Leftover *)leftovers->pdata[i])->path);
    return leftovers;
}

static bool check_idle(Uploader *uploader, const char *path, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    return !queue_find(&uploader->queue, path) ||
           fail(error, CKPT_ERROR_UNSUPPORTED,
                "%s: is still to be uploaded; run 'ckptfs sync' first", path);
}

bool uploader_prune_leftover(Uploader *uploader, const Leftover *leftover, GError **error)
{
    const char *path = uploader_relative(uploader, leftover->path);
    bool ok =
        check_idle(uploader, path, error) && records_prune(&uploader->context, path, true, error);
    source_expire(uploader->context.source);
    return ok;
}

static bool prune_archives(const UploadContext *context, const char *path, GError **error)
{
    g_autofree char *run = path_parent(path), *start = g_strconcat(path_base_name(path), ".", NULL);
    g_autoptr(Listing) listing = target_list(context->target, run, start, error);
    for (size_t i = 0; listing && i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        g_autofree char *archive = path_join(run, entry->name);
        if (entry->kind == ENTRY_FILE && archive_stem_length(entry->name) == strlen(start) - 1 &&
            !records_prune(context, archive, false, error))
            return false;
    }
    return listing != NULL;
}

bool uploader_check_prune(Uploader *uploader, const char *path, bool is_leftover, GError **error)
{
    const char *relative = uploader_relative(uploader, path);
    if (is_leftover)
        return check_idle(uploader, relative, error);
    if (!relative || !*relative)
        return fail(error, CKPT_ERROR_USAGE, "%s: is not in the store that this mount uploads to",
                    path);
    g_autoptr(UploadUnit) unit = discover_locate(&uploader->context.discovery, relative);
    return (!unit || unit->kind == UNIT_LOOSE || queue_offer(&uploader->queue, unit, error)) &&
           check_idle(uploader, relative, error);
}

bool uploader_prune(Uploader *uploader, const char *path, GError **error)
{
    const UploadContext *context = &uploader->context;
    const char *relative = uploader_relative(uploader, path);
    g_autoptr(UploadUnit) unit = relative ? discover_locate(&context->discovery, relative) : NULL;
    if (!uploader_check_prune(uploader, path, false, error))
        return false;
    bool ok =
        prune_archives(context, relative, error) && records_prune(context, relative, false, error);
    source_expire(context->source);
    if (!ok)
        return false;
    g_autoptr(GError) failure = NULL;
    if (unit && g_str_equal(unit->path, relative))
        evict_unit(&uploader->queue, unit, NULL, EVICT_STORED, "it was pruned", &failure);
    hardlinks_empty_trash(context->hardlinks);
    journal_edit(context->journal, relative)->is_freed = false;
    journal_commit(context->journal, NULL);
    return !failure || error_propagate(error, &failure);
}
