/* Moves the bytes, and writes that down. */
#include "upload/send/upload.h"

#include "base/log.h"
#include "base/parallel.h"
#include "base/path.h"
#include "checkpoint/name.h"
#include "upload/send/send.h"

/* One item, or the copy of what it replaces, on the thread that sends it. */
typedef struct {
    const Upload *upload;
    Item *item;
    const char *path;
    SavedFile *kept;
    ObjectInfo result;
} Task;

static void task_clear(void *task)
{
    object_info_clear(&((Task *)task)->result);
}

static GArray *task_array_new(void)
{
    GArray *tasks = g_array_new(FALSE, FALSE, sizeof(Task));
    g_array_set_clear_func(tasks, task_clear);
    return tasks;
}

static char *owner_tag(const Upload *upload, const Item *item)
{
    g_autofree char *seed = g_strconcat(journal_sender(upload->context->journal),
                                        item->file ? " " : " tar ", item->path, NULL);
    return text_digest(seed, strlen(seed));
}

static bool find_owner(const Upload *upload, Item *item, const JournalEntry *entry, GError **error)
{
    const StoredName *stored = upload->session->stored;
    const SavedFile *shown = file_set_find(stored->files, item->saved.path);
    const Record *claimant = stored_name_claimant(stored, item->plain);
    bool is_shown = file_set_has_version(stored->files, item->plain);
    if (is_shown && shown->node)
        item->is_own = session_is_own(upload->session, shown->node);
    else if (g_strcmp0(entry->version, item->plain->version) == 0)
        item->is_own = entry->owned;
    else if (claimant && !is_shown &&
             (file_set_has_version(claimant->part.files, item->plain) ||
              file_set_has_version(claimant->part.dropped, item->plain)))
        item->is_own = session_is_own(upload->session, claimant->node);
    else if (entry->sending) {
        g_auto(ObjectInfo) info = {0};
        g_autofree char *tag = owner_tag(upload, item);
        if (!target_stat(upload->context->target, item->path, &info, error))
            return false;
        item->is_own = g_strcmp0(info.version, item->plain->version) == 0 &&
                       g_strcmp0(info.owner_tag, tag) == 0;
    }
    return true;
}

/* Ranks may each write the same config. As on a shared disk, one of them counts. */
static bool is_siblings_side_file(const Upload *upload, const Item *item)
{
    const StoredName *stored = upload->session->stored;
    const Record *other = stored_name_claimant(stored, item->plain);
    g_auto(JournalEntry) entry = journal_get(upload->context->journal, item->path);
    return upload->is_folder && !name_holds_state(item->path) && !item->is_own && other &&
           !upload->name.closed && g_strcmp0(entry.seen, item->plain->version) != 0 &&
           !session_is_own(upload->session, other->node) &&
           file_set_find(other->part.files, item->saved.path) &&
           !file_set_has_version(other->part.dropped, item->plain) &&
           (file_set_has_version(other->part.files, item->plain) ||
            !file_set_has_version(stored->files, item->plain)) &&
           attempt_is_same_save(&other->part.attempt, &upload->attempt);
}

static bool inspect(size_t index, void *data, GError **error)
{
    const Upload *upload = data;
    Item *item = upload->items->pdata[index];
    item->plain = file_set_find(upload->session->stored->plain, item->saved.path);
    item->saved.version = NULL;
    item->is_own = false;
    if (!item->plain)
        return true;
    g_auto(JournalEntry) entry = journal_get(upload->context->journal, item->path);
    if (!find_owner(upload, item, &entry, error))
        return false;
    bool is_known = item->file && entry.stamp && !entry.sending &&
                    g_strcmp0(entry.version, item->plain->version) == 0;
    bool is_same = is_known && g_str_equal(entry.stamp, item->file->stamp);
    ObjectInfo info = {.version = (char *)item->plain->version,
                       .size = (uint64_t)item->plain->size,
                       .mtime = item->plain->stored_time};
    if (!is_same && !(is_known && item->is_own) &&
        !target_compare(upload->context->target, item->path, &info, item->content, &is_same, error))
        return false;
    item->gives_way = !is_same && is_siblings_side_file(upload, item);
    is_same |= item->gives_way;
    item->saved.version = is_same ? item->plain->version : NULL;
    item->saved.size = is_same ? item->plain->size : (int64_t)item->content->size;
    return true;
}

bool transfer_inspect(Upload *upload, GError **error)
{
    size_t width = g_tree_nnodes(upload->session->stored->plain) ? TARGET_TRANSFERS : 1;
    return parallel_for_dedicated(upload->items->len, width, inspect, upload, error);
}

static bool keep_upload_id(const char *id, void *data, GError **error)
{
    const Task *task = data;
    Journal *journal = task->upload->context->journal;
    journal_set_text(&journal_edit(journal, task->path)->upload_id, id);
    return journal_commit(journal, error) && journal_flush(journal, error);
}

/* What cannot be removed for good, as without the permission, must not hold up the uploads. */
static bool abort_unfinished(const UploadContext *context, const char *path, GError **error)
{
    g_auto(JournalEntry) entry = journal_get(context->journal, path);
    g_autoptr(GError) failure = NULL;
    if (!entry.upload_id)
        return true;
    if (!target_abort(context->target, path, entry.upload_id, &failure)) {
        if (error_is(failure, CKPT_ERROR_IO))
            return error_propagate(error, &failure);
        log_warning("%s. An unfinished upload may be left there", failure->message);
    }
    journal_set_text(&journal_edit(context->journal, path)->upload_id, NULL);
    return journal_commit(context->journal, error);
}

static bool has_upload_id(const JournalEntry *entry)
{
    return entry->upload_id != NULL;
}

bool send_tidy(const UploadContext *context, const char *path, GError **error)
{
    g_autoptr(GPtrArray) paths = journal_find(context->journal, path, has_upload_id);
    for (guint i = 0; i < paths->len; i++)
        if (!abort_unfinished(context, paths->pdata[i], error))
            return false;
    return true;
}

static uint32_t folder_mode(const char *folder, void *data)
{
    return session_folder_mode(folder, ((const Task *)data)->upload->session);
}

static Put make_put(Task *task, const char *tag)
{
    return (Put){.path = task->path,
                 .content = task->item->content,
                 .owner_tag = tag,
                 .keep_upload_id = keep_upload_id,
                 .data = task,
                 .mode = task->item->file ? task->item->file->status.st_mode & 0777
                                          : (uint32_t)task->item->saved.mode,
                 .folder_mode = folder_mode,
                 .sent = task->upload->sent};
}

static bool keep_one(Task *task, GError **error)
{
    const UploadContext *context = task->upload->context;
    const SavedFile *plain = task->item->plain;
    Entry entry = {
        .size = (uint64_t)plain->size, .mtime = plain->stored_time, .version = plain->version};
    Put put = make_put(task, NULL);
    if (!abort_unfinished(context, task->path, error) ||
        !target_keep(context->target, task->item->path, &entry, &put, &task->result, error))
        return false;
    journal_forget(context->journal, task->path);
    return true;
}

static bool keep_nth(size_t index, void *tasks, GError **error)
{
    return keep_one(&g_array_index((GArray *)tasks, Task, index), error);
}

static const SavedFile *find_kept(const Session *session, const SavedFile *plain, const char *at)
{
    for (guint i = 0; i < session->own.kept->len; i++) {
        const SavedFile *kept = session->own.kept->pdata[i];
        if (at ? g_strcmp0(kept->kept_at, at) == 0
               : g_str_equal(kept->path, plain->path) && !g_strcmp0(kept->version, plain->version))
            return kept;
    }
    return NULL;
}

static const char *kept_place(Session *session, const char *slot, const SavedFile *plain)
{
    const StoredName *stored = session->stored;
    char *at = g_strconcat(KEPT_FOLDER "/", stored->key, "/", slot, "/",
                           *plain->path ? plain->path : stored->name, NULL);
    return arena_take(session->arena, at, g_free);
}

static bool has_own_state(const Session *session, const Save *save)
{
    FOR_EACH_FILE(file, save->files)
    if (file->is_state && session_is_own(session, file->node))
        return true;
    return false;
}

void transfer_retire_slots(Session *session)
{
    const StoredName *stored = session->stored;
    int64_t since = MAX(session->own.slots_since, stored->removal.time);
    for (guint i = 0; i < stored->records->len; i++) {
        const Save *save = &((const Record *)stored->records->pdata[i])->save;
        since = has_own_state(session, save) ? since : MAX(since, save->time);
    }
    session->own.slots_since = since;
}

static const char *free_slot(Session *session, const SavedFile *plain)
{
    transfer_retire_slots(session);
    for (int number = 0;; number++) {
        g_autofree char *slot = g_strdup_printf("%s-%" G_GINT64_FORMAT "-%d", session->own.node,
                                                session->own.slots_since, number);
        const char *at = kept_place(session, slot, plain);
        if (!find_kept(session, plain, at))
            return at;
    }
}

/*
 * The files that this node keeps of one save share a folder. Any other file has one of its own.
 * Nodes share none, or one's late copy of a replaced file could overwrite the other's good one.
 */
static const char *lasting_place(Session *session, const SavedFile *plain)
{
    const Save *save = session->stored->save;
    const SavedFile *saved = save ? file_set_find(save->files, plain->path) : NULL;
    g_autofree char *seed =
        saved && saved->is_state && file_set_has_version(save->files, plain)
            ? g_strdup_printf("%" G_GINT64_FORMAT " %d", save->time,
                              name_holds_state(plain->path) ? 0 : (int)save->revision)
            : g_strdup(plain->version);
    g_autofree char *own = g_strconcat(session->own.node, " ", seed, NULL);
    g_autofree char *digest = text_digest(own, strlen(own));
    return kept_place(session, digest, plain);
}

/* Whether the current save is one that no other job had a part in, and that nobody has removed. */
static bool is_own_save(const Upload *upload)
{
    const Session *session = upload->session;
    const StoredName *stored = session->stored;
    if (stored->state >= SAVE_REMOVED || upload->name.removed)
        return false;
    bool has_others = false;
    FOR_EACH_FILE(file, stored->files)
    has_others |= file->is_state && file->node && !session_is_own(session, file->node);
    return !has_others || attempt_overlaps(&stored->save->attempt, &upload->attempt);
}

/* Leaves `kept_at` NULL if the file may be overwritten. */
static SavedFile plan_keeping(const Upload *upload, const Item *item, bool is_new_save,
                              bool replaces_own)
{
    Session *session = upload->session;
    SavedFile kept = {.path = item->plain->path, .version = item->plain->version};
    bool is_shown = file_set_has_version(session->stored->files, item->plain);
    /* It may be what is left in its place of a save that has to last. */
    const Record *holder = session->stored->holder;
    bool is_dropped = holder && file_set_has_version(holder->save.dropped, item->plain);
    if (!item->is_own || is_dropped || (is_shown && is_new_save && !replaces_own)) {
        kept.kept_at = lasting_place(session, item->plain);
        const Record *claimant = stored_name_claimant(session->stored, item->plain);
        kept.kept_until = MAX(session->own.part.time, claimant ? claimant->part.time : 0);
    } else if (is_shown ? is_new_save && upload->keeps_own
                        : session_may_be_completed(session, &session->own.withdrawn)) {
        kept.kept_at = free_slot(session, item->plain);
        kept.kept_for = is_shown ? (SaveAttempt){0} : session->own.withdrawn;
    }
    return kept;
}

static bool keep_items(Upload *upload, const GPtrArray *items, bool is_new_save, bool replaces_own,
                       GError **error)
{
    Session *session = upload->session;
    g_autoptr(GArray) tasks = task_array_new();
    for (guint i = 0; i < items->len; i++) {
        Item *item = items->pdata[i];
        if (!item->plain || item->saved.version)
            continue;
        const SavedFile *earlier = find_kept(session, item->plain, NULL);
        SavedFile kept = earlier ? *earlier : plan_keeping(upload, item, is_new_save, replaces_own);
        item->keep_as = kept.kept_at ? session_record_path(session, kept.kept_at) : NULL;
        g_ptr_array_remove(session->own.kept, (void *)earlier);
        if (kept.kept_at)
            g_array_append_val(tasks, ((Task){upload, item, item->keep_as,
                                              .kept = ARENA_COPY(session->arena, &kept)}));
    }
    if (!parallel_for_dedicated(tasks->len, TARGET_TRANSFERS, keep_nth, tasks, error))
        return false;
    for (guint i = 0; i < tasks->len && is_new_save; i++) {
        const Task *task = &g_array_index(tasks, Task, i);
        task->kept->kept_version = arena_text(session->arena, task->result.version);
        g_ptr_array_add(session->own.kept, task->kept);
    }
    return !tasks->len || session_write(session, error);
}

bool transfer_keep(Upload *upload, bool is_new_save, GError **error)
{
    return keep_items(upload, upload->items, is_new_save, is_own_save(upload), error);
}

bool transfer_keep_copy(Session *session, GError **error)
{
    const UploadContext *context = session->context;
    const StoredName *stored = session->stored;
    _Atomic uint64_t sent = 0;
    Upload upload = {context, .session = session, .sent = &sent};
    Item item = {.path = session->path,
                 .saved = *file_set_find(stored->files, ""),
                 .plain = file_set_find(stored->plain, "")};
    g_autoptr(Blob) content = item.content = stored_name_open(stored, item.plain, error);
    Task task = {&upload, &item,
                 .path = session_record_path(session, lasting_place(session, item.plain))};
    bool ok = content && keep_one(&task, error);
    /* A store that cannot copy has done nothing yet, so the bytes pass through this node. */
    if (ok && !context->target->ops->copy) {
        g_auto(ObjectInfo) present = {0};
        g_autofree char *tag = owner_tag(&upload, &item);
        Put put = make_put(&task, tag);
        task_clear(&task);
        ok = target_stat(context->target, task.path, &present, error) &&
             (present.version || target_put(context->target, &put, &task.result, error));
        if (ok)
            journal_forget(context->journal, task.path);
    }
    task_clear(&task);
    return ok;
}

static bool put_item(Task *task, GError **error)
{
    const UploadContext *context = task->upload->context;
    const Item *item = task->item;
    g_auto(JournalEntry) before = journal_get(context->journal, item->path);
    journal_edit(context->journal, item->path)->sending = true;
    g_autofree char *tag = owner_tag(task->upload, item);
    Put put = make_put(task, tag);
    put.replaces = item->plain ? item->plain->version : NULL;
    put.keep_as = item->keep_as;
    put.resumes = before.upload_id;
    return journal_commit(context->journal, error) &&
           target_put(context->target, &put, &task->result, error);
}

static bool send_one(size_t index, void *tasks, GError **error)
{
    Task *task = (Task *)tasks + index;
    const UploadContext *context = task->upload->context;
    const Item *item = task->item;
    bool is_there = item->saved.version != NULL;
    if (is_there && (!item->file || needs_upload(context, item->file)))
        *task->upload->sent += item->content->size;
    if (!(is_there ? abort_unfinished(context, item->path, error) : put_item(task, error)))
        return false;
    JournalEntry *entry = journal_edit(context->journal, item->path);
    journal_set_text(&entry->version, item->gives_way ? ""
                                      : is_there      ? item->saved.version
                                                      : task->result.version);
    journal_set_text(&entry->stamp, item->file ? item->file->stamp : NULL);
    journal_set_text(&entry->upload_id, NULL);
    entry->owned = !is_there || item->is_own;
    entry->sending = false;
    entry->packed = !item->file;
    return journal_commit(context->journal, error);
}

/* For tools that know no records: the weights go after the rest, and the markers last. */
static int turn_of(const Task *task)
{
    FileRole role = file_role(path_base_name(task->path));
    return role == FILE_MARKER ? 2 : role == FILE_WEIGHTS || role == FILE_INDEX;
}

static int by_turn(const void *one, const void *other)
{
    return turn_of(one) - turn_of(other);
}

bool transfer_send(Upload *upload, GError **error)
{
    Session *session = upload->session;
    g_autoptr(GArray) tasks = task_array_new();
    for (guint i = 0; i < upload->items->len; i++) {
        Item *item = upload->items->pdata[i];
        g_array_append_val(tasks, ((Task){upload, item, .path = item->path}));
    }
    g_array_sort(tasks, by_turn);
    Task *all = (Task *)(void *)tasks->data;
    for (guint start = 0, end; start < tasks->len; start = end) {
        for (end = start; end < tasks->len && turn_of(&all[end]) == turn_of(&all[start]);)
            end++;
        if (!parallel_for_dedicated(end - start, TARGET_TRANSFERS, send_one, all + start, error))
            return false;
    }
    for (guint i = 0; i < tasks->len; i++) {
        const ObjectInfo *info = &all[i].result;
        if (!info->version)
            continue;
        all[i].item->saved.version = arena_text(session->arena, info->version);
        stored_name_add_plain(
            session->stored, all[i].item->saved.path,
            &(Entry){.size = info->size, .mtime = info->mtime, .version = info->version});
    }
    return true;
}

/* Only a put can move a file aside on every store, so an empty one takes its place for a moment. */
bool transfer_clear_other_kind(Upload *upload, GError **error)
{
    Session *session = upload->session;
    Target *target = upload->context->target;
    g_autoptr(GPtrArray) items = g_ptr_array_new();
    Blob *nothing = arena_take(session->arena, blob_zeros(0), (GDestroyNotify)blob_unref);
    FOR_EACH_FILE(plain, session->stored->plain)
    {
        Item item = {
            .path = session_file_path(session, plain->path), .content = nothing, .plain = plain};
        if (upload->is_folder == !*plain->path)
            g_ptr_array_add(items, ARENA_COPY(session->arena, &item));
    }
    if (!keep_items(upload, items, true, false, error))
        return false;
    for (guint i = 0; i < items->len; i++) {
        Task task = {upload, items->pdata[i], .path = ((Item *)items->pdata[i])->path};
        bool ok = put_item(&task, error) && target_remove(target, task.path, error);
        task_clear(&task);
        if (!ok)
            return false;
        journal_set_text(&journal_edit(upload->context->journal, task.path)->upload_id, NULL);
        journal_commit(upload->context->journal, NULL);
        g_tree_remove(session->stored->plain, task.item->plain->path);
        session_remove_empty_folders(session, task.path, session->folder);
    }
    return true;
}
