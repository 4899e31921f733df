#include "upload/send/removal_private.h"

#include "archive/archive.h"
#include "base/log.h"
#include "base/path.h"
#include "base/time.h"
#include "checkpoint/checkpoint.h"
#include "upload/local/writes.h"

#define TRIES 8

bool removal_commit(Session *session, GError **error)
{
    bool has_changed;
    return session_write(session, error) && session_reload(session, &has_changed, error) &&
           session_summarize(session, error);
}

/* Whether the store has no later save than the one that was removed. */
static bool is_meant(const Session *session, int64_t removed, const JournalEntry *name)
{
    const StoredName *stored = session->stored;
    if (stored->state != SAVE_SHOWN)
        return true;
    if (stored->save && stored->save->attempt.written > removed)
        return false;
    if (!name || conflicts_was_seen(session, name) ||
        (stored->save && attempt_is_same_save(&stored->save->attempt, &name->attempt) &&
         name->unfinished))
        return true;
    log_warning("%s: is not removed from %s, which has a version that this node had not seen",
                session->path, session->context->target->top->name);
    return false;
}

static bool is_rolling_file(const UploadContext *context, const char *path)
{
    const Discovery *discovery = &context->discovery;
    g_autofree char *stem = g_strndup(path, archive_stem_length(path));
    if (*stem && discover_is_checkpoint_name(discovery, stem))
        return discover_step(discovery, stem, true) < 0;
    return discover_may_be(discovery, path) && discover_step(discovery, path, false) < 0;
}

/*
 * A node overwrites its own last.ckpt without keeping it, and may have read the records already.
 * Returns the version of such a file, which has to be copied before it counts as removed; or NULL.
 */
static const char *find_unprotected(const Session *session)
{
    const StoredName *stored = session->stored;
    const SavedFile *plain = file_set_find(stored->plain, "");
    if (stored->state != SAVE_SHOWN || !plain || !file_set_has_version(stored->files, plain))
        return NULL;
    const Record *claimant = stored_name_claimant(stored, plain);
    const char *node = file_set_find(stored->files, "")->node;
    node = !node && claimant ? claimant->node : node;
    return node && !session_is_own(session, node) &&
                   is_rolling_file(session->context, session->path)
               ? plain->version
               : NULL;
}

static bool publish(Session *session, int64_t time, const JournalEntry *name, GError **error)
{
    int64_t removed = upload_store_time(session->context, time);
    const char *copied = NULL;
    for (int try = 0;; try++) {
        if (!is_meant(session, removed, name))
            return true;
        const char *version = find_unprotected(session);
        if (!version || g_strcmp0(version, copied) == 0)
            break;
        if (try == TRIES)
            return fail(error, CKPT_ERROR_STALE, "%s: keeps changing in the store", session->path);
        g_autoptr(GError) failure = NULL;
        /* One may remove what one may not read. */
        if (transfer_keep_copy(session, &failure) || error_is(failure, CKPT_ERROR_DENIED))
            copied = version;
        else if (!error_is(failure, CKPT_ERROR_STALE))
            return error_propagate(error, &failure);
        bool has_changed;
        session->stored = NULL; /* So that the file is looked at again too. */
        if (!session_reload(session, &has_changed, error))
            return false;
    }
    const StoredName *stored = session->stored;
    if (stored->state == SAVE_SHOWN)
        session_adopt(session);
    if (stored->state < SAVE_REMOVED || stored->removal.time < removed)
        session->own.removal = (RemovalNote){.time = MAX(removed, session_next_time(session)),
                                             .is_pruned = stored->state == SAVE_PRUNED};
    return removal_commit(session, error);
}

bool records_remove_name(const UploadContext *context, const char *path, int64_t time,
                         const JournalEntry *name, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->removals);
    g_autoptr(Session) session = session_open(context, path, RECORD_OF_REMOVALS, error);
    return session &&
           (session->stored->state == SAVE_ABSENT || publish(session, time, name, error));
}

bool stored_folder_read(const UploadContext *context, const char *path, const char *name,
                        StoredFolder *folder, GError **error)
{
    g_autofree char *records = path_join(path, RECORDS_FOLDER);
    g_autofree char *key = record_key(name);
    g_autofree char *start = g_strconcat(key, *key ? "." : "", NULL);
    return (folder->plain = target_list(context->target, path, name, error)) &&
           (folder->records = target_list(context->target, records, start, error));
}

bool removal_is_checkpoint(const UploadContext *context, const char *path, const Listing *records,
                           bool *is_one, GError **error)
{
    g_autofree char *above = path_parent(path);
    g_autoptr(Dir) parent = store_folder(context->target->top, above);
    g_autoptr(StoredName) stored = stored_name_new(parent, path_base_name(path));
    RemovalNote removal;
    if (!stored_name_read_records(stored, records, error))
        return false;
    g_auto(Name) name;
    const RunOptions *options = discover_parse(&context->discovery, path, true, &name);
    *is_one = stored_name_latest(stored, &removal) || stored_name_has_parts(stored);
    if (*is_one || name.role == ROLE_NONE)
        return true;
    g_autoptr(GError) failure = NULL;
    Entry entry = {.name = stored->name, .kind = ENTRY_DIR};
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(parent, &entry, &name, options, &failure);
    *is_one = checkpoint != NULL;
    return error_is(failure, CKPT_ERROR_STALE) || error_ignore_permanent(error, &failure);
}

/* A run's record only hides the folder while it is empty, so it need never be taken back. */
bool removal_set_of_run(const UploadContext *context, const char *path, RemovalNote removal,
                        GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->removals);
    g_autoptr(Session) session = session_open_records(context, path, error);
    if (!session)
        return false;
    session->own.removal = removal;
    session->own.removal.time = MAX(removal.time, session_next_time(session));
    return session_write(session, error);
}

static bool publish_run(const UploadContext *context, const char *path, int64_t time,
                        GError **error)
{
    g_auto(StoredFolder) folder = {0};
    if (!stored_folder_read(context, path, "", &folder, error))
        return false;
    int64_t removed = upload_store_time(context, time);
    for (size_t i = 0; i < folder.plain->count; i++) {
        const Entry *entry = &folder.plain->entries[i];
        g_autofree char *child = path_join(path, entry->name), *key = record_key(entry->name);
        g_autoptr(GPtrArray) records = record_entries(folder.records, key);
        Summary summary;
        bool is_one = entry->kind != ENTRY_DIR;
        if (g_str_has_prefix(entry->name, RECORDS_FOLDER) ||
            (is_one && !records->len && entry->mtime > removed + NANO) ||
            (summary_find(records, &summary) && summary.state >= SAVE_REMOVED))
            continue;
        if ((!is_one && !removal_is_checkpoint(context, child, folder.records, &is_one, error)) ||
            !(is_one ? records_remove_name(context, child, time, NULL, error)
                     : publish_run(context, child, time, error)))
            return false;
    }
    return removal_set_of_run(context, path, (RemovalNote){.time = removed}, error);
}

/* Sets *checkpoint if `path` lies within one in the store. */
bool removal_find_enclosing(const UploadContext *context, const char *path, char **checkpoint,
                            GError **error)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        g_autofree char *above = g_strndup(path, (size_t)(slash - path));
        g_auto(JournalEntry) entry = journal_get(context->journal, above);
        g_autofree char *folder = path_parent(above);
        g_auto(StoredFolder) beside = {0};
        bool is_one = false;
        if ((entry.kind || discover_may_be(&context->discovery, above)) &&
            (!stored_folder_read(context, folder, path_base_name(above), &beside, error) ||
             !removal_is_checkpoint(context, above, beside.records, &is_one, error)))
            return false;
        if (is_one) {
            *checkpoint = g_steal_pointer(&above);
            return true;
        }
    }
    return true;
}

static bool drop_files(const UploadContext *context, const char *checkpoint, const char *path,
                       int64_t time, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->removals);
    g_autoptr(Session) session = session_open(context, checkpoint, RECORD_OF_REMOVALS, error);
    if (!session)
        return false;
    const StoredName *stored = session->stored;
    int64_t removed = upload_store_time(context, time);
    if (stored->state != SAVE_SHOWN || (stored->save && stored->save->attempt.written > removed))
        return true;
    Save *save = NULL;
    FOR_EACH_FILE(file, stored->files)
    {
        struct stat status;
        if (!path_is_within(file->path, path_within(path, checkpoint)) ||
            upload_stat(context, session_file_path(session, file->path), &status))
            continue;
        save = save ? save : session_revise(session);
        g_tree_remove(save->files, file->path);
        if (!file->is_folder)
            file_set_add(session->arena, save->dropped, file)->is_removed = true;
    }
    return !save || removal_commit(session, error);
}

/* A folder above `path` may be stored as a tar. */
static bool drop_from_tars(const UploadContext *context, const char *path, GError **error)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        g_autofree char *above = g_strndup(path, (size_t)(slash - path));
        g_auto(JournalEntry) entry = journal_get(context->journal, above);
        g_auto(LastSeen) seen = writes_last_seen(context, above);
        bool may_be_packed = entry.kind && context->options->format == UPLOAD_TAR;
        if ((may_be_packed || seen.is_tar ||
             (!seen.is_known && discover_is_checkpoint_name(&context->discovery, above))) &&
            !tar_drop_removed(context, above, error))
            return false;
    }
    return true;
}

bool records_remove(const UploadContext *context, const char *path, const JournalEntry *name,
                    bool is_pending, bool with_tar, GError **error)
{
    g_autofree char *checkpoint = NULL, *above = path_parent(path);
    if (!removal_find_enclosing(context, path, &checkpoint, error))
        return false;
    if (checkpoint)
        return drop_files(context, checkpoint, path, name->removed, error);
    const char *own = path_base_name(path);
    g_auto(StoredFolder) folder = {0};
    if (!drop_from_tars(context, path, error) ||
        !stored_folder_read(context, above, own, &folder, error))
        return false;
    for (size_t i = 0; i < folder.plain->count && with_tar; i++) {
        const Entry *entry = &folder.plain->entries[i];
        g_autofree char *archive = path_join(above, entry->name);
        if (entry->kind == ENTRY_FILE && archive_stem_length(entry->name) == strlen(own) &&
            !records_remove_name(context, archive, name->removed, NULL, error))
            return false;
    }
    const Entry *entry = listing_find(folder.plain, own);
    bool is_one = !entry || entry->kind != ENTRY_DIR;
    if (!is_one && !removal_is_checkpoint(context, path, folder.records, &is_one, error))
        return false;
    if (!is_one)
        return publish_run(context, path, name->removed, error);
    /* Another node's part of a checkpoint may be on its way too. */
    bool may_come = is_pending || name->kind == 1 + UNIT_FOLDER;
    g_autofree char *tar = unit_tar_path(path);
    bool packs = !entry && name->kind == 1 + UNIT_FOLDER && context->options->format == UPLOAD_TAR;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->removals);
    if (packs && !(with_tar && is_pending))
        return true;
    g_autoptr(Session) session =
        session_open(context, packs ? tar : path, RECORD_OF_REMOVALS, error);
    return session && ((session->stored->state == SAVE_ABSENT && !may_come) ||
                       publish(session, name->removed, packs ? NULL : name, error));
}
