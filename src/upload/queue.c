#include "upload/queue.h"

#include "base/log.h"
#include "base/path.h"
#include "upload/local/writes.h"

#include <unistd.h>

static void pending_free(void *data)
{
    Pending *pending = data;
    g_free(pending->path);
    g_clear_error(&pending->problem);
    g_free(pending);
}

bool queue_measure(const UploadQueue *queue, const UploadUnit *unit, uint64_t *bytes)
{
    g_auto(JournalEntry) name = journal_get(queue->context->journal, unit->path);
    bool is_due = name.is_dirty && unit->files->len > 0;
    *bytes = 0;
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *file = unit_file(unit, i);
        bool goes = needs_upload(queue->context, file);
        if (goes || upload_packs(queue->context, unit))
            *bytes += (uint64_t)file->status.st_size;
        is_due |= goes;
    }
    return is_due;
}

static Pending *enter(UploadQueue *queue, const UploadUnit *unit, uint64_t bytes)
{
    Pending *pending = g_hash_table_lookup(queue->pending, unit->path);
    if (!pending) {
        pending = g_new0(Pending, 1);
        pending->path = g_strdup(unit->path);
        pending->step =
            discover_step(&queue->context->discovery, unit->path, unit->kind == UNIT_FOLDER);
        pending->since = g_get_monotonic_time();
        g_hash_table_insert(queue->pending, pending->path, pending);
        g_cond_broadcast(&queue->changed);
    }
    if (!pending->is_sending) {
        pending->kind = unit->kind;
        pending->bytes = bytes;
    }
    for (guint i = 0; i < unit->files->len; i++)
        pending->mtime = MAX(pending->mtime, upload_file_mtime(unit_file(unit, i)));
    return pending;
}

static void recover(UnitKind kind, const char *path, void *data)
{
    UploadQueue *queue = data;
    g_autoptr(GError) failure = NULL;
    g_autoptr(UploadUnit) held = hardlinks_list(queue->context->hardlinks, kind, path, &failure);
    uint64_t bytes = 0;
    if (held)
        queue_measure(queue, held, &bytes);
    /* The first walk of the source tells what has been renamed since. */
    if (held)
        enter(queue, held, bytes)->next_try = g_get_monotonic_time() + G_TIME_SPAN_SECOND;
    else if (error_is(failure, CKPT_ERROR_STALE))
        hardlinks_release(queue->context->hardlinks, path);
    else
        log_error("%s; the upload of %s cannot go on", failure->message, path);
}

void queue_init(UploadQueue *queue, const UploadContext *context)
{
    queue->context = context;
    g_mutex_init(&queue->lock);
    g_cond_init(&queue->changed);
    queue->pending = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, pending_free);
    queue->links = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    hardlinks_recover(context->hardlinks, recover, queue);
}

void queue_clear(UploadQueue *queue)
{
    g_hash_table_unref(queue->pending);
    g_hash_table_unref(queue->links);
    g_free(queue->rescued);
    g_cond_clear(&queue->changed);
    g_mutex_clear(&queue->lock);
}

void queue_drop(UploadQueue *queue, Pending *pending)
{
    hardlinks_release(queue->context->hardlinks, pending->path);
    g_hash_table_remove(queue->pending, pending->path);
    g_cond_broadcast(&queue->changed);
}

Pending *queue_find(const UploadQueue *queue, const char *path)
{
    g_autofree char *above = g_strdup(path);
    Pending *pending = NULL;
    for (char *end = above + strlen(above); end && !pending; end = strrchr(above, '/')) {
        *end = '\0';
        pending = g_hash_table_lookup(queue->pending, above);
    }
    return pending;
}

static bool may_have_moved(const UploadContext *context, const Pending *pending)
{
    struct stat status;
    return !pending->is_removed && !upload_stat(context, pending->path, &status);
}

bool queue_take_back(UploadQueue *queue, Pending *pending)
{
    bool stays = !pending->has_moved || !may_have_moved(queue->context, pending);
    pending->is_sending = pending->has_moved = false;
    if (!stays)
        queue_drop(queue, pending);
    return stays;
}

static bool has_moved_to(const UploadContext *context, const Pending *pending,
                         const UploadUnit *local)
{
    if (!may_have_moved(context, pending))
        return false;
    g_autoptr(UploadUnit) held =
        hardlinks_list(context->hardlinks, pending->kind, pending->path, NULL);
    g_autoptr(GHashTable) stamps = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < local->files->len; i++)
        g_hash_table_add(stamps, (void *)unit_file(local, i)->stamp);
    for (guint i = 0; held && i < held->files->len; i++)
        if (!g_hash_table_contains(stamps, unit_file(held, i)->stamp))
            return false;
    return held != NULL;
}

/* What was renamed goes under its new name only. Its old hold shows as a second link. */
static void drop_old_names(UploadQueue *queue, const UploadUnit *local)
{
    bool is_new = false;
    for (guint i = 0; i < local->files->len && !is_new; i++) {
        const UploadFile *file = unit_file(local, i);
        is_new = file->status.st_nlink > 1 &&
                 !hardlinks_has(queue->context->hardlinks, local->path, file->path, &file->status);
    }
    g_autoptr(GList) all = is_new ? g_hash_table_get_values(queue->pending) : NULL;
    for (const GList *link = all; link; link = link->next) {
        Pending *pending = link->data;
        if (!has_moved_to(queue->context, pending, local))
            continue;
        pending->has_moved = true;
        if (!pending->is_sending)
            queue_drop(queue, pending);
    }
}

bool queue_has_tar_of(const UploadQueue *queue, const UploadUnit *unit)
{
    g_autofree char *tar = unit_tar_path(unit->path);
    struct stat status;
    return upload_packs(queue->context, unit) && (upload_stat(queue->context, tar, &status) ||
                                                  g_hash_table_contains(queue->pending, tar));
}

static bool offer(UploadQueue *queue, const UploadUnit *local, bool is_leaving, GError **error)
{
    writes_observe(queue->context, local);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    for (guint i = 0; i < local->files->len; i++)
        if (unit_file(local, i)->is_link)
            g_hash_table_insert(queue->links, g_strdup(unit_file(local, i)->path),
                                g_strdup(unit_file(local, i)->file));
    Pending *pending = g_hash_table_lookup(queue->pending, local->path);
    if (queue_has_tar_of(queue, local)) {
        if (pending && !pending->is_sending)
            queue_drop(queue, pending);
        return true;
    }
    uint64_t bytes;
    if (!queue_measure(queue, local, &bytes))
        return true;
    /* A file has taken the name of a folder that is still to go, or the other way round. */
    if (pending && (pending->kind == UNIT_FOLDER) != (local->kind == UNIT_FOLDER)) {
        if (pending->is_sending)
            return true;
        queue_drop(queue, g_steal_pointer(&pending));
    }
    bool is_part = pending && pending->is_removed;
    drop_old_names(queue, local);
    if (!hardlinks_add(queue->context->hardlinks, local, is_leaving, error))
        return false;
    pending = g_hash_table_lookup(queue->pending, local->path);
    pending = enter(queue, local, is_part && pending ? MAX(bytes, pending->bytes) : bytes);
    /* What was wrong with it may have been put right, which is quickly seen. */
    if (error_is(pending->problem, CKPT_ERROR_INCOMPLETE) && !pending->is_sending) {
        pending->next_try = MIN(pending->next_try, g_get_monotonic_time() + G_TIME_SPAN_SECOND);
        g_cond_broadcast(&queue->changed);
    }
    return true;
}

bool queue_offer(UploadQueue *queue, const UploadUnit *local, GError **error)
{
    return offer(queue, local, false, error);
}

bool queue_send_again(UploadQueue *queue, const UploadUnit *unit, GError **error)
{
    journal_edit(queue->context->journal, unit->path)->is_dirty = true;
    bool ok = journal_commit(queue->context->journal, error) && queue_offer(queue, unit, error);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    queue->doubted = g_get_monotonic_time();
    return ok;
}

bool queue_doubt(UploadQueue *queue, const UploadUnit *local, GError **error)
{
    Journal *journal = queue->context->journal;
    for (guint i = 0; i < local->files->len; i++) {
        journal_set_text(&journal_edit(journal, unit_file(local, i)->path)->stamp, NULL);
        if (!journal_commit(journal, error))
            return false;
    }
    return queue_send_again(queue, local, error);
}

void queue_note_write(UploadQueue *queue)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    g_clear_pointer(&queue->rescued, g_free);
}

/* True if `path` is held. */
static bool secure(UploadQueue *queue, const char *path, const struct stat *status, bool is_removal)
{
    HardlinkStore *hardlinks = queue->context->hardlinks;
    Pending *pending = queue_find(queue, path);
    if (!pending || !hardlinks_has(hardlinks, pending->path, path, status))
        return false;
    g_autoptr(GError) failure = NULL;
    pending->is_removed |= is_removal;
    if (is_removal && pending->kind != UNIT_LOOSE &&
        !hardlinks_secure(hardlinks, pending->path, path, &failure))
        log_error("%s; %s is removed before its upload", failure->message, path);
    return true;
}

/*
 * The whole unit is held at its first removal, whatever the state of that one file: what is left
 * at the last may no longer look like a checkpoint. It is not listed again for each further file.
 */
void queue_rescue(UploadQueue *queue, const char *path, bool is_removal)
{
    const UploadContext *context = queue->context;
    struct stat status;
    if (!upload_stat(context, path, &status) || !discover_may_hold(&context->discovery, path))
        return;
    char stamp[LOCAL_VERSION_SIZE];
    local_content_version(&status, stamp);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    if (queue->rescued && path_is_within(path, queue->rescued) &&
        (secure(queue, path, &status, is_removal) ||
         journal_has_stamp(context->journal, path, stamp)))
        return;
    g_clear_pointer(&locker, g_mutex_locker_free);
    g_autoptr(GError) failure = NULL;
    g_autoptr(UploadUnit) local = discover_locate(&context->discovery, path);
    if (local && local->kind != UNIT_LOOSE && !offer(queue, local, is_removal, &failure))
        log_error("%s; %s cannot be kept for its upload", failure->message, path);
    locker = g_mutex_locker_new(&queue->lock);
    g_free(queue->rescued);
    queue->rescued = local && is_removal && !failure ? g_strdup(local->path) : NULL;
    secure(queue, path, &status, is_removal);
}

bool pending_is_below(const Pending *pending, const char *folder)
{
    return folder && path_is_within(pending->path, folder) && !g_str_equal(pending->path, folder);
}
