#include "upload/removals.h"

#include "base/path.h"
#include "upload/local/writes.h"
#include "upload/send/removal.h"

static bool is_removed(const JournalEntry *entry)
{
    return entry->removed != 0;
}

GPtrArray *removals_find(const UploadContext *context, const char *path)
{
    return journal_find(context->journal, path, is_removed);
}

/* Unless the name has been removed once more since. */
static void close_removal(const UploadContext *context, const char *path, int64_t removed,
                          bool is_pending)
{
    struct stat status;
    bool is_gone = !is_pending && !upload_stat(context, path, &status);
    JournalEntry *entry = journal_edit(context->journal, path);
    if (entry->removed == removed) {
        entry->removed = 0;
        entry->removal_is_due = false;
        entry->is_dirty &= !is_gone;
    }
    journal_commit(context->journal, NULL);
    writes_lift_whiteout(context, path);
}

void removals_cancel(const UploadContext *context, const char *path, bool only_unsure)
{
    g_autoptr(GPtrArray) paths = removals_find(context, path);
    for (guint i = paths->len; i-- > 0;) {
        g_auto(JournalEntry) name = journal_get(context->journal, paths->pdata[i]);
        if (!only_unsure || !name.removal_is_due)
            close_removal(context, paths->pdata[i], name.removed, true);
    }
}

/* Whether a higher step has been begun since, which makes the removal a rotation. */
static bool was_rotation(const UploadContext *context, const char *path, const JournalEntry *name)
{
    const Discovery *discovery = &context->discovery;
    bool is_folder = name->kind ? name->kind == 1 + UNIT_FOLDER
                                : g_strcmp0(name->seen, "/") == 0 || name->seen_tar;
    int64_t step = discover_step(discovery, path, is_folder);
    g_autofree char *run = path_parent(path);
    g_autoptr(GPtrArray) names = step < 0 ? NULL : journal_children(context->journal, run);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *other = path_join(run, names->pdata[i]);
        g_auto(JournalEntry) entry = journal_get(context->journal, other);
        if (entry.last_write > name->removed && discover_step(discovery, other, is_folder) > step &&
            discover_same_series(discovery, path, other, is_folder))
            return true;
    }
    return false;
}

/* The time at which a folder above `path` was removed, if the store does not have that yet. */
static int64_t removed_above(const UploadContext *context, const char *path)
{
    g_autofree char *above = path_parent(path);
    if (!*above)
        return 0;
    g_auto(JournalEntry) entry = journal_get(context->journal, above);
    return MAX(entry.removed, removed_above(context, above));
}

/* Uploads that are still to come from below a removed folder finish unlisted too. */
static bool publish_pending_below(UploadQueue *queue, const char *path, int64_t removed,
                                  GError **error)
{
    const UploadContext *context = queue->context;
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_mutex_lock(&queue->lock);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, queue->pending);
    for (void *own, *pending; g_hash_table_iter_next(&iter, &own, &pending);)
        if (pending_is_below(pending, path))
            g_ptr_array_add(paths, g_strdup(own));
    g_mutex_unlock(&queue->lock);
    for (guint i = 0; i < paths->len; i++) {
        g_auto(JournalEntry) name = journal_get(context->journal, paths->pdata[i]);
        name.removed = removed;
        if (name.last_write < removed &&
            !records_remove(context, paths->pdata[i], &name, true, true, error))
            return false;
    }
    return true;
}

/* Needs the lock. */
static bool is_sending_below(UploadQueue *queue, const char *path)
{
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, queue->pending);
    for (void *value; g_hash_table_iter_next(&iter, NULL, &value);) {
        const Pending *pending = value;
        if (pending->is_sending && pending_is_below(pending, path))
            return true;
    }
    return false;
}

/*
 * Leaves it for later if the checkpoint that it is in, or one below it, is on its way: files that
 * arrive while a folder is gone through would be taken for some that were there before.
 */
static bool publish(UploadQueue *queue, const char *path, const JournalEntry *name, GError **error)
{
    const UploadContext *context = queue->context;
    g_autofree char *tar = unit_tar_path(path);
    g_mutex_lock(&queue->lock);
    Pending *pending = queue_find(queue, path);
    bool is_inside = pending && !g_str_equal(pending->path, path);
    bool waits = is_inside && pending->is_sending;
    struct stat status;
    if (is_inside && !waits && !upload_stat(context, path, &status)) {
        hardlinks_drop(context->hardlinks, pending->path, path);
        pending->next_try = 0;
    }
    bool is_pending = pending && !is_inside;
    bool with_tar =
        !g_hash_table_contains(queue->pending, tar) && !upload_stat(context, tar, &status);
    waits |= is_sending_below(queue, path);
    queue->removing = waits ? NULL : path;
    g_mutex_unlock(&queue->lock);
    if (waits)
        return true;
    bool is_stored = publish_pending_below(queue, path, name->removed, error) &&
                     records_remove(context, path, name, is_pending, with_tar, error);
    g_mutex_lock(&queue->lock);
    queue->removing = NULL;
    g_cond_broadcast(&queue->changed);
    g_mutex_unlock(&queue->lock);
    if (!is_stored)
        return false;
    source_expire(context->source);
    close_removal(context, path, name->removed, is_pending);
    return true;
}

static bool is_awaited(const GPtrArray *awaited, const char *path)
{
    for (guint i = 0; i < awaited->len; i++)
        if (path_within(path, awaited->pdata[i]) || path_within(awaited->pdata[i], path))
            return true;
    return false;
}

/* Returns whether it is now sure to be meant. */
static bool confirm(const UploadContext *context, const char *path, const GPtrArray *awaited)
{
    g_auto(JournalEntry) name = journal_get(context->journal, path);
    if (name.removal_is_due || !name.removed ||
        (upload_now() - name.removed < REMOVAL_DELAY * 1000 && !is_awaited(awaited, path)))
        return name.removal_is_due;
    if (removed_above(context, path) < name.removed && was_rotation(context, path, &name)) {
        close_removal(context, path, name.removed, true);
        return false;
    }
    JournalEntry *entry = journal_edit(context->journal, path);
    bool is_due = entry->removal_is_due = entry->removed == name.removed;
    journal_commit(context->journal, NULL);
    return is_due;
}

static bool is_freed(const JournalEntry *entry)
{
    return entry->is_freed;
}

bool removals_publish(UploadQueue *queue, const GPtrArray *awaited, gint64 *next, GError **error)
{
    const UploadContext *context = queue->context;
    g_autoptr(GPtrArray) paths = removals_find(context, "");
    g_autoptr(GPtrArray) due = g_ptr_array_new();
    for (guint i = 0; i < paths->len; i++)
        if (confirm(context, paths->pdata[i], awaited))
            g_ptr_array_add(due, paths->pdata[i]);
    /* What is in a folder comes before the folder, whose whiteout goes last. */
    for (guint i = due->len; i-- > 0;) {
        g_auto(JournalEntry) name = journal_get(context->journal, due->pdata[i]);
        g_autoptr(GPtrArray) freed = journal_find(context->journal, due->pdata[i], is_freed);
        for (guint j = 0; j < freed->len; j++)
            journal_forget(context->journal, freed->pdata[j]);
        if (name.removed && !name.kind && removed_above(context, due->pdata[i]) > name.removed) {
            journal_edit(context->journal, due->pdata[i])->removed = 0;
            journal_commit(context->journal, NULL);
        } else if (name.removed && !publish(queue, due->pdata[i], &name, error)) {
            return false;
        }
    }
    g_autoptr(GPtrArray) left = removals_find(context, "");
    *next = -1;
    for (guint i = 0; i < left->len; i++) {
        g_auto(JournalEntry) name = journal_get(context->journal, left->pdata[i]);
        gint64 wait =
            name.removal_is_due ? 0 : (name.removed - upload_now()) / 1000 + REMOVAL_DELAY;
        wait = CLAMP(wait, G_TIME_SPAN_SECOND / 10, REMOVAL_DELAY);
        *next = *next < 0 ? wait : MIN(*next, wait);
    }
    return true;
}
