#include "upload/send/send.h"

#include "base/access.h"
#include "base/log.h"
#include "base/path.h"
#include "base/time.h"
#include "checkpoint/name.h"
#include "upload/local/writes.h"
#include "upload/send/modes.h"
#include "upload/send/removal.h"
#include "upload/send/upload.h"

#include <unistd.h>

#define TRIES 8

static SavedFile describe(const Upload *upload, const char *path, const struct stat *status)
{
    Access access = {status->st_uid, status->st_gid, status->st_mode & 0777};
    if (!*path)
        access =
            modes_within_folders_above(upload->context, upload->unit->path, access,
                                       upload->unit->kind == UNIT_FOLDER ? ENTRY_DIR : ENTRY_FILE);
    return (SavedFile){.path = arena_text(upload->session->arena, path),
                       .node = upload->session->own.node,
                       .mtime = nanoseconds(&status->st_mtim),
                       .mode = access.mode,
                       .has_owner = true,
                       .uid = access.uid,
                       .gid = access.gid};
}

static SavedFile describe_folder(const Upload *upload, const char *path)
{
    g_autofree char *full = path_join(upload->unit->path, path);
    struct stat status;
    bool is_there = upload->local && upload_stat(upload->context, full, &status);
    if (!is_there &&
        !hardlinks_stat_folder(upload->context->hardlinks, upload->unit->path, &status))
        status = (struct stat){.st_mode = 0700, .st_uid = geteuid(), .st_gid = getegid()};
    SavedFile folder = describe(upload, path, &status);
    folder.is_folder = true;
    if (is_there && upload->local->files->len == upload->unit->files->len)
        return folder;
    folder.mtime = 0;
    for (guint i = 0; i < upload->unit->files->len; i++)
        folder.mtime = MAX(folder.mtime, upload_file_mtime(unit_file(upload->unit, i)));
    return folder;
}

static bool add_item(Upload *upload, const UploadFile *file, Blob *content)
{
    Session *session = upload->session;
    if (!arena_take(session->arena, content, (GDestroyNotify)blob_unref))
        return false;
    Item item = {.file = file, .content = content};
    item.saved = file ? describe(upload, unit_relative(upload->unit, file), &file->status)
                      : describe_folder(upload, "");
    item.saved.is_folder = false;
    item.saved.size = (int64_t)content->size;
    item.saved.is_state = !upload->is_folder || file_is_state(item.saved.path);
    item.path = session_file_path(session, item.saved.path);
    /* Whoever can read a tar can read all that is in it. */
    for (guint i = 0; !file && i < upload->unit->files->len; i++)
        item.saved.mode &= unit_file(upload->unit, i)->status.st_mode | 0600;
    item.saved.mode &= file ? 0777 : 0666;
    g_ptr_array_add(upload->items, ARENA_COPY(session->arena, &item));
    return true;
}

static void add_with_folders(const Upload *upload, FileSet *files, const SavedFile *file)
{
    Arena *arena = upload->session->arena;
    file_set_add(arena, files, file);
    for (const char *path = file->path; upload->is_folder && *path;) {
        path = arena_take(arena, path_parent(path), g_free);
        if (file_set_find(files, path))
            return;
        SavedFile folder = describe_folder(upload, path);
        file_set_add(arena, files, &folder);
    }
}

static FileSet *part_files(const Upload *upload)
{
    FileSet *files = file_set_new(upload->session->arena);
    for (guint i = 0; i < upload->items->len; i++)
        add_with_folders(upload, files, &((Item *)upload->items->pdata[i])->saved);
    return files;
}

static bool holds_tensors(const Upload *upload, const Item *item)
{
    return item->saved.is_state && (!upload->is_folder || name_holds_state(item->path));
}

/* If not, what there is to send are side files, which go alone. */
static bool is_save(const Upload *upload)
{
    const StoredName *stored = upload->session->stored;
    const Save *own = &upload->session->own.part;
    bool has_tensors = false, is_all_shown = true;
    guint count = 0;
    for (guint i = 0; i < upload->items->len; i++) {
        const Item *item = upload->items->pdata[i];
        if (!holds_tensors(upload, item))
            continue;
        if (!item->saved.version && (!item->file || needs_upload(upload->context, item->file)))
            return true;
        has_tensors = true;
        count++;
        is_all_shown &= file_set_has_version(stored->files, &item->saved);
    }
    FOR_EACH_FILE(file, stored->files)
    count -= file->is_state && (!upload->is_folder || name_holds_state(file->path));
    if (stored->state == SAVE_ABSENT || upload->name.was_emptied ||
        (stored->state >= SAVE_REMOVED &&
         upload_store_time(upload->context, upload->name.began) > stored->removal.time))
        return true;
    if (!has_tensors)
        return own->time >= session_next_time(upload->session);
    bool is_recorded = stored->save && stored->save->stored;
    return !upload->name.closed && upload->attempt.round &&
           (!is_all_shown || count || (!is_recorded && (own->time || stored->holder)) ||
            own->time >= session_next_time(upload->session));
}

static bool reload(Session *session, GError **error)
{
    bool has_changed;
    return session_write(session, error) && session_reload(session, &has_changed, error);
}

static bool has_same_attributes(const SavedFile *one, const SavedFile *other)
{
    return other && one->mode == other->mode && one->uid == other->uid && one->gid == other->gid &&
           one->has_owner == other->has_owner && (one->is_folder || one->mtime == other->mtime);
}

static bool send_side_files(Upload *upload, GError **error)
{
    Session *session = upload->session;
    const StoredName *stored = session->stored;
    /* A copy that is out of date has nothing to say but what was changed in it. */
    for (guint i = upload->items->len; i-- > 0;) {
        const Item *item = upload->items->pdata[i];
        if (!item->saved.version && item->file && !needs_upload(upload->context, item->file))
            g_ptr_array_remove_index(upload->items, i);
    }
    if (!conflicts_check_side_files(upload, error) || !transfer_keep(upload, false, error) ||
        !transfer_send(upload, error))
        return false;
    if (!stored->save && stored->state != SAVE_SHOWN)
        return true;
    Save before = session->own.save, *save = session_revise(session);
    bool has_news = !stored->save;
    FileSet *own = part_files(upload);
    FOR_EACH_FILE(file, own)
    {
        const SavedFile *shown =
            file_set_find(stored->save ? stored->save->files : NULL, file->path);
        g_auto(JournalEntry) entry =
            journal_get(upload->context->journal, session_file_path(session, file->path));
        bool is_same = shown && g_strcmp0(shown->version, file->version) == 0;
        /* The folders of a save are the saver's, whoever adds to them. */
        bool is_others = shown && shown->has_owner && !session_is_own(session, shown->node);
        if (is_same && (has_same_attributes(file, shown) || (file->is_folder && is_others)))
            continue;
        if (file->is_folder && !shown && !*file->path && !upload->attempt.round)
            continue;
        const char *node = is_same                          ? shown->node
                           : entry.owned || file->is_folder ? file->node
                                                            : NULL;
        file_set_add(session->arena, save->files, file)->node = node;
        has_news = true;
    }
    if (!has_news)
        session->own.save = before;
    return !has_news || reload(session, error);
}

static void begin_part(Upload *upload, bool extends)
{
    Session *session = upload->session;
    const StoredName *stored = session->stored;
    Save *part = &session->own.part, before = *part;
    int64_t latest = MAX(stored->holder ? stored->holder->save.time : 0, session->own.save.time);
    *part = (Save){.time = extends ? latest : MAX(upload->attempt.written, latest + 1),
                   .replaces = stored->state == SAVE_SHOWN || stored->holder ? latest : 0,
                   .attempt = upload->attempt,
                   .files = part_files(upload),
                   .dropped = file_set_new(session->arena)};
    /* One that began once the removal was known comes after it, whatever the clocks say. */
    if (g_strcmp0(upload->name.seen, "") == 0 && upload->name.seen_time == stored->removal.time)
        part->time = MAX(part->time, stored->removal.time + 1);
    FOR_EACH_FILE(plain, stored->plain)
    {
        const Record *claimant = stored_name_claimant(stored, plain);
        if (claimant && session_is_own(session, claimant->node) &&
            !file_set_has_version(stored->files, plain) &&
            !file_set_has_version(part->files, plain))
            file_set_add(session->arena, part->dropped, plain);
    }
    if (before.is_done)
        session->own.withdrawn = before.attempt;
    transfer_retire_slots(session);
}

static bool replaces_any(const Upload *upload, bool only_tensors)
{
    for (guint i = 0; i < upload->items->len; i++) {
        const Item *item = upload->items->pdata[i];
        if (item->plain && !item->saved.version && (!only_tensors || holds_tensors(upload, item)))
            return true;
    }
    return false;
}

/* What this node wrote for an earlier save is no part of one that replaces it. */
static void leave_out_old_files(Upload *upload)
{
    for (guint i = upload->items->len; upload->is_folder && i-- > 0;)
        if (writes_is_old(upload->context, upload->unit, &upload->name,
                          ((Item *)upload->items->pdata[i])->file))
            g_ptr_array_remove_index(upload->items, i);
}

/* Sends readers that have listed the folder's parent before now to the records. */
static bool announce_records(Session *session, GError **error)
{
    g_autoptr(GBytes) nothing = g_bytes_new(NULL, 0);
    const char *path = session_file_path(session, RECORDS_FOLDER);
    g_auto(ObjectInfo) info = {0};
    return target_stat(session->context->target, path, &info, error) &&
           (info.version || session_put_bytes(session, path, nothing, NULL, &info, error));
}

/* One file that anyone may read appears in a single step, with nothing to say beforehand. */
static bool needs_announcing(const Upload *upload)
{
    const StoredName *stored = upload->session->stored;
    const Item *item = upload->items->pdata[0];
    bool is_there = true;
    for (guint i = 0; i < upload->items->len; i++)
        is_there &= ((Item *)upload->items->pdata[i])->saved.version != NULL;
    return !is_there && (upload->is_folder || !(item->saved.mode & S_IROTH) ||
                         stored->removal.time || (g_tree_nnodes(stored->plain) && !item->is_own));
}

/* Sets *is_ready once the store has not changed since the checks. */
static bool prepare_save(Upload *upload, bool *is_ready, GError **error)
{
    Session *session = upload->session;
    const StoredName *stored = session->stored;
    if (stored->state == SAVE_SHOWN && replaces_any(upload, true))
        leave_out_old_files(upload);
    FileSet *files = part_files(upload);
    bool extends = conflicts_extends(upload, files);
    if (!conflicts_check_save(upload, extends, error) ||
        (stored->state == SAVE_SHOWN && !extends && upload->is_folder &&
         !whole_check_covers(upload, files, stored->files, error)))
        return false;
    bool announces = needs_announcing(upload);
    if (stored->state == SAVE_SHOWN && (announces || upload->is_folder))
        session_adopt(session);
    begin_part(upload, extends);
    bool has_changed = false, is_adopted = session->own.save.time && !stored->save;
    if ((announces || is_adopted) &&
        (!session_write(session, error) || !session_reload(session, &has_changed, error)))
        return false;
    *is_ready = !has_changed;
    return true;
}

static bool send_save(Upload *upload, bool is_all, char **unfinished, GError **error)
{
    Session *session = upload->session;
    bool is_ready = false;
    for (int try = 0; !is_ready; try++) {
        if (try == TRIES)
            return fail(error, CKPT_ERROR_STALE, "%s: keeps changing in the store", session->path);
        if (try > 0 && !transfer_inspect(upload, error))
            return false;
        if (!is_all && (session->stored->state > SAVE_UNFINISHED || replaces_any(upload, false)))
            return true;
        if (!prepare_save(upload, &is_ready, error))
            return false;
    }
    const Save *old = session->stored->save;
    bool was_plain = upload->is_folder && old && !old->stored && replaces_any(upload, false);
    if ((was_plain && !announce_records(session, error)) ||
        !transfer_clear_other_kind(upload, error) || !transfer_keep(upload, true, error) ||
        !transfer_send(upload, error))
        return false;
    session->own.part.files = part_files(upload);
    if (!is_all)
        return true;
    if (!whole_finish(upload, unfinished, error))
        return false;
    if (old && !old->stored && upload->is_folder && !*unfinished)
        target_remove(upload->context->target, session_file_path(session, RECORDS_FOLDER), NULL);
    return true;
}

static bool has_new_tensors(const UploadContext *context, const UploadUnit *unit)
{
    for (guint i = 0; i < unit->files->len; i++)
        if (name_holds_state(unit_file(unit, i)->path) && needs_upload(context, unit_file(unit, i)))
            return true;
    return false;
}

static FileSet *local_files(const Upload *upload, Arena *arena)
{
    FileSet *files = file_set_new(arena);
    for (guint i = 0; i < upload->unit->files->len; i++) {
        const char *path = unit_relative(upload->unit, unit_file(upload->unit, i));
        file_set_add(arena, files, &(SavedFile){.path = path, .is_state = file_is_state(path)});
    }
    return files;
}

/* Whether the local files are a new save, rather than additions to `old`. */
static bool supersedes(const Upload *upload, FileSet *old)
{
    const UploadUnit *unit = upload->unit;
    bool has_state = false;
    FOR_EACH_FILE(file, old)
    has_state |= file->is_state;
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *file = unit_file(unit, i);
        if (name_holds_state(file->path) && needs_upload(upload->context, file) &&
            file_set_find(old, unit_relative(unit, file)))
            return true;
    }
    return upload->name.was_emptied || !has_state;
}

static bool add_tar(Upload *upload, GError **error)
{
    g_autoptr(GHashTable) blobs = g_hash_table_new(g_str_hash, g_str_equal);
    FileSet *old = tar_list_stored(upload->session, blobs, error);
    if (!old)
        return false;
    if (!supersedes(upload, old))
        return add_item(upload, NULL, tar_pack(upload->unit, old, blobs, error));
    FormatVerdict verdict;
    g_autofree char *reason = NULL;
    if (!whole_check_covers(upload, local_files(upload, upload->session->arena), old, error) ||
        !whole_judge_local(upload->context, upload->unit, &verdict, &reason, error))
        return false;
    if (verdict == FORMATS_INCOMPLETE)
        return fail(error, CKPT_ERROR_INCOMPLETE, "%s: is incomplete: %s", upload->unit->path,
                    reason);
    return add_item(upload, NULL, tar_pack(upload->unit, NULL, NULL, error));
}

/* Whether this node knows of the folder being stored in the other --upload-format. */
static bool may_have_other_form(const Upload *upload, bool packs)
{
    const JournalEntry *name = &upload->name;
    for (guint i = 0; i < upload->unit->files->len; i++) {
        g_auto(JournalEntry) entry =
            journal_get(upload->context->journal, unit_file(upload->unit, i)->path);
        if (packs ? entry.version && !entry.packed : entry.packed)
            return true;
    }
    return name->seen && *name->seen && name->seen_tar != packs;
}

/* Additions take the form that is stored. A new save replaces it, and *other is then left set. */
static bool choose_form(Upload *upload, bool *packs, Session **other, GError **error)
{
    const UploadUnit *unit = upload->unit;
    if (unit->kind != UNIT_FOLDER || !may_have_other_form(upload, *packs))
        return true;
    g_autofree char *tar = unit_tar_path(unit->path);
    g_autoptr(Session) session =
        session_open(upload->context, *packs ? unit->path : tar, RECORD_OF_SAVES, error);
    g_autoptr(GHashTable) blobs = g_hash_table_new(g_str_hash, g_str_equal);
    FileSet *old = !session ? NULL
                   : *packs ? session->stored->files
                            : tar_list_stored(session, blobs, error);
    if (!old || session->stored->state != SAVE_SHOWN)
        return old != NULL;
    if (!supersedes(upload, old) ||
        (!has_new_tensors(upload->context, unit) && !upload->name.was_emptied)) {
        *packs = !*packs;
        return true;
    }
    if (!conflicts_was_seen(session, &upload->name))
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s/%s: conflict: someone else wrote it, so it is not replaced; rename the "
                    "local copy",
                    upload->context->target->top->name, session->path);
    if (!whole_check_covers(upload, local_files(upload, session->arena), old, error))
        return false;
    *other = g_steal_pointer(&session);
    return true;
}

static bool note_packed(const UploadContext *context, const UploadUnit *unit, GError **error)
{
    for (guint i = 0; i < unit->files->len; i++) {
        JournalEntry *entry = journal_edit(context->journal, unit_file(unit, i)->path);
        journal_set_text(&entry->stamp, unit_file(unit, i)->stamp);
        journal_set_text(&entry->version, NULL);
        entry->packed = true;
        if (!journal_commit(context->journal, error))
            return false;
    }
    return true;
}

static SaveAttempt attempt_by_store(const UploadContext *context, const JournalEntry *name,
                                    bool is_folder)
{
    const SaveAttempt *own = &name->attempt;
    int64_t written = is_folder && own->round ? own->written : name->last_write;
    return (SaveAttempt){.since = upload_store_time(context, own->since),
                         .round = own->round,
                         .previous = upload_store_time(context, own->previous),
                         .written = upload_store_time(context, written ? written : 1)};
}

static bool add_items(Upload *upload, const SendRequest *request, GError **error)
{
    for (guint i = 0; i < request->files->len; i++) {
        const UploadFile *file = request->files->pdata[i];
        if (!add_item(
                upload, file,
                (request->is_open_log ? upload_file_open_start : upload_file_open)(file, error)))
            return false;
    }
    return true;
}

bool send_unit(const UploadContext *context, const SendRequest *request, SendResult *result,
               GError **error)
{
    const UploadUnit *unit = request->held;
    Upload upload = {context, unit, request->local, *request->name, .sent = request->sent};
    bool packs = upload_packs(context, unit);
    g_autoptr(Session) other = NULL;
    if (!modes_close_folders_above(context, unit->path, error) ||
        !choose_form(&upload, &packs, &other, error))
        return false;
    if (!request->is_all && (packs || other))
        return true;
    g_autofree char *tar = unit_tar_path(unit->path);
    g_autoptr(Session) session =
        session_open(context, packs ? tar : unit->path, RECORD_OF_SAVES, error);
    if (!session)
        return false;
    upload.session = session;
    upload.is_folder = unit->kind == UNIT_FOLDER && !packs;
    /* A rolling file is spared the copy: whoever removes it makes one. See removal.c. */
    upload.keeps_own =
        upload.is_folder ||
        (unit->kind != UNIT_LOOSE && has_new_tensors(context, unit) &&
         discover_step(&context->discovery, unit->path, unit->kind == UNIT_FOLDER) >= 0);
    upload.attempt = attempt_by_store(context, request->name, upload.is_folder);
    upload.items = arena_array(session->arena);
    if (!(packs ? add_tar(&upload, error) : add_items(&upload, request, error)) ||
        !transfer_inspect(&upload, error))
        return false;
    uint64_t before = *request->sent;
    if (!(!request->is_all || is_save(&upload)
              ? send_save(&upload, request->is_all, &result->unfinished, error)
              : send_side_files(&upload, error)))
        return false;
    if (!request->is_all)
        return true;
    const Save *save = result->unfinished ? NULL : session->stored->save;
    for (guint i = 0; save && i < unit->files->len && upload.is_folder; i++) {
        g_auto(JournalEntry) entry = journal_get(context->journal, unit_file(unit, i)->path);
        SavedFile file = {.path = unit_relative(unit, unit_file(unit, i)),
                          .version = entry.version};
        result->is_outdated |= !file_set_has_version(save->files, &file);
    }
    result->save_time = save ? save->time : 0;
    result->save_revision = save ? save->revision : 0;
    if ((other && save && !records_remove_name(context, other->path, upload_now(), NULL, error)) ||
        (!result->unfinished && !session_summarize(session, error)) ||
        (packs && !note_packed(context, unit, error)))
        return false;
    if (unit->kind != UNIT_LOOSE && *request->sent > before)
        log_info("%s: uploaded %u file%s to %s", unit->path, request->files->len,
                 request->files->len == 1 ? "" : "s", context->target->top->name);
    return journal_flush(context->journal, error);
}
