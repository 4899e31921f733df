#include "upload/queue.h"

#include "base/log.h"
#include "base/path.h"
#include "upload/send/transfer.h"

#include <unistd.h>

/* A search that took this long stands for its folder for a moment. */
#define SLOW_SEARCH (20 * G_TIME_SPAN_MILLISECOND)
#define SEARCH_LIFE G_TIME_SPAN_SECOND

static void pending_free(void *data)
{
    Pending *pending = data;
    g_free(pending->path);
    g_clear_error(&pending->problem);
    g_free(pending);
}

bool queue_measure(const UploadQueue *queue, const UploadUnit *unit, uint64_t *bytes)
{
    bool is_owed = false;
    *bytes = 0;
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *member = unit_file(unit, i);
        bool owes = needs_upload(queue->context, member);
        if (owes || depot_packs(queue->context, unit))
            *bytes += (uint64_t)member->status.st_size;
        is_owed |= owes;
    }
    return is_owed;
}

static Pending *enter(UploadQueue *queue, const UploadUnit *unit, uint64_t bytes)
{
    Pending *pending = g_hash_table_lookup(queue->pending, unit->path);
    if (!pending) {
        pending = g_new0(Pending, 1);
        pending->path = g_strdup(unit->path);
        pending->step = discover_step(&queue->context->discovery, unit);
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
    if (held)
        enter(queue, held, bytes);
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
    hardlinks_recover(context->hardlinks, recover, queue);
}

void queue_clear(UploadQueue *queue)
{
    g_hash_table_unref(queue->pending);
    g_free(queue->searched);
    g_cond_clear(&queue->changed);
    g_mutex_clear(&queue->lock);
}

void queue_drop(UploadQueue *queue, Pending *pending)
{
    hardlinks_release(queue->context->hardlinks, pending->path);
    g_hash_table_remove(queue->pending, pending->path);
    g_cond_broadcast(&queue->changed);
}

static bool is_in_source(const UploadContext *context, const char *path, struct stat *status)
{
    g_autofree char *file = g_build_filename(context->discovery.top->name, path, NULL);
    return lstat(file, status) == 0;
}

static bool has_moved_to(const UploadContext *context, const Pending *pending,
                         const UploadUnit *local)
{
    struct stat status;
    if (pending->is_sending || pending->is_removed || is_in_source(context, pending->path, &status))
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
        const UploadFile *member = unit_file(local, i);
        is_new =
            member->status.st_nlink > 1 &&
            !hardlinks_has(queue->context->hardlinks, local->path, member->path, &member->status);
    }
    g_autoptr(GList) all = is_new ? g_hash_table_get_values(queue->pending) : NULL;
    for (const GList *link = all; link; link = link->next)
        if (has_moved_to(queue->context, link->data, local))
            queue_drop(queue, link->data);
}

bool queue_has_tar_of(const UploadQueue *queue, const UploadUnit *unit)
{
    g_autofree char *tar = transfer_tar_path(unit);
    struct stat status;
    return depot_packs(queue->context, unit) && is_in_source(queue->context, tar, &status);
}

static bool offer(UploadQueue *queue, const UploadUnit *local, bool is_leaving, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    Pending *pending = g_hash_table_lookup(queue->pending, local->path);
    if (queue_has_tar_of(queue, local)) {
        if (pending && !pending->is_sending)
            queue_drop(queue, pending);
        return true;
    }
    uint64_t bytes;
    if (!queue_measure(queue, local, &bytes))
        return true;
    bool is_part = pending && pending->is_removed;
    drop_old_names(queue, local);
    if (!hardlinks_add(queue->context->hardlinks, local, is_leaving, error))
        return false;
    pending = g_hash_table_lookup(queue->pending, local->path);
    enter(queue, local, is_part && pending ? MAX(bytes, pending->bytes) : bytes);
    return true;
}

bool queue_offer(UploadQueue *queue, const UploadUnit *local, GError **error)
{
    return offer(queue, local, false, error);
}

/* True if `path` is held. */
static bool secure(UploadQueue *queue, const char *path, const struct stat *status, bool is_removal)
{
    HardlinkStore *hardlinks = queue->context->hardlinks;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    g_autofree char *above = g_strdup(path);
    for (char *end = above + strlen(above); end; end = strrchr(above, '/')) {
        *end = '\0';
        Pending *pending = g_hash_table_lookup(queue->pending, above);
        if (!pending || !hardlinks_has(hardlinks, above, path, status))
            continue;
        g_autoptr(GError) failure = NULL;
        pending->is_removed |= is_removal;
        if (is_removal && !hardlinks_secure(hardlinks, above, path, &failure))
            log_error("%s; %s is removed before its upload", failure->message, path);
        return true;
    }
    return false;
}

/*
 * Keeps the removal of a large folder from listing it again for every file. A search before a
 * rename will not do for a removal, as it has missed the file's new name.
 */
static bool was_searched(UploadQueue *queue, const char *folder, bool is_removal, bool *is_barren)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    *is_barren = queue->is_barren;
    queue->has_renamed |= !is_removal;
    return g_get_monotonic_time() < queue->searched_until && g_str_equal(queue->searched, folder) &&
           (*is_barren || !is_removal || !queue->has_renamed);
}

static void note_search(UploadQueue *queue, const char *folder, bool is_removal, bool is_barren)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    g_free(queue->searched);
    queue->searched = g_strdup(folder);
    queue->searched_until = g_get_monotonic_time() + SEARCH_LIFE;
    queue->is_barren = is_barren;
    queue->has_renamed = !is_removal;
}

static bool is_safe(UploadQueue *queue, const char *path, const struct stat *status,
                    bool is_removal, bool is_barren)
{
    const UploadContext *context = queue->context;
    char stamp[LOCAL_VERSION_SIZE];
    local_content_version(status, stamp);
    if (is_barren)
        return S_ISREG(status->st_mode) &&
               !discover_may_hold(&context->discovery, path_base_name(path));
    return secure(queue, path, status, is_removal) ||
           journal_has_stamp(context->journal, path, stamp);
}

/*
 * The whole unit is held at its first removal, whatever the state of that one file: what is left
 * at the last may no longer look like a checkpoint.
 */
void queue_rescue(UploadQueue *queue, const char *path, bool is_removal)
{
    const UploadContext *context = queue->context;
    struct stat status;
    if (!is_in_source(context, path, &status))
        return;
    g_autofree char *folder = path_parent(path);
    bool is_barren;
    if (was_searched(queue, folder, is_removal, &is_barren) &&
        is_safe(queue, path, &status, is_removal, is_barren))
        return;
    gint64 began = g_get_monotonic_time();
    g_autoptr(UploadUnit) local = discover_may_hold(&context->discovery, path)
                                      ? discover_locate(&context->discovery, path)
                                      : NULL;
    g_autoptr(GError) failure = NULL;
    if (local && local->kind != UNIT_LOOSE && !offer(queue, local, is_removal, &failure))
        log_error("%s; %s cannot be kept for its upload", failure->message, path);
    else if (local && g_get_monotonic_time() - began > SLOW_SEARCH)
        note_search(queue, folder, is_removal, local->kind == UNIT_LOOSE);
    secure(queue, path, &status, is_removal);
}
