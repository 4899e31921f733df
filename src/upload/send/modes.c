#include "upload/send/modes.h"

#include "base/path.h"
#include "upload/local/writes.h"
#include "upload/send/removal_private.h"

#define OPEN_TO_ALL 0055

static Access access_of_status(const struct stat *status)
{
    return (Access){status->st_uid, status->st_gid, status->st_mode & 0777};
}

Access modes_within_folders_above(const UploadContext *context, const char *path, Access access,
                                  EntryKind kind)
{
    g_autofree char *above = g_strdup(path);
    while (*above) {
        char *slash = strrchr(above, '/');
        *(slash ? slash : above) = '\0';
        struct stat status;
        if (upload_stat(context, above, &status))
            access = access_within(access, kind, access_searchers(access_of_status(&status)));
    }
    return access;
}

static bool stat_folder(const UploadContext *context, const char *path, struct stat *status)
{
    return upload_stat(context, path, status) && S_ISDIR(status->st_mode);
}

bool modes_note(const UploadContext *context, const char *path)
{
    struct stat status;
    if (!*path || discover_ignores(&context->discovery, path) ||
        !stat_folder(context, path, &status))
        return false;
    journal_edit(context->journal, path)->access_set = upload_now();
    journal_commit(context->journal, NULL);
    return true;
}

static bool is_due(const JournalEntry *entry)
{
    return entry->access_set != 0;
}

bool modes_are_due(const UploadContext *context)
{
    g_autoptr(GPtrArray) paths = journal_find(context->journal, "", is_due);
    return paths->len > 0;
}

/* `plain` is the folder in the store, or its tar. `records` are those beside it. */
static bool record(const UploadContext *context, const char *path, const Entry *plain,
                   const Listing *records, Access access, int64_t time, GError **error)
{
    bool is_tar = plain->kind != ENTRY_DIR, is_one = is_tar;
    if (!is_tar && !removal_is_checkpoint(context, path, records, &is_one, error))
        return false;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->removals);
    g_autoptr(Session) session = is_one ? session_open(context, path, RECORD_OF_REMOVALS, error)
                                        : session_open_records(context, path, error);
    if (!session)
        return false;
    SavedFile file = is_one ? stored_name_summary(session->stored).attributes : (SavedFile){0};
    stored_name_apply_access(session->stored, &file);
    Entry entry = *plain;
    if (file.has_owner)
        saved_file_describe(&file, &entry);
    Access shown = access_of_entry(&entry);
    /* A tar may be closed for the sake of one member, so it is never opened. */
    if (is_tar)
        access = access_within(shown, ENTRY_FILE, access_searchers(access));
    if (access.mode == shown.mode && access.uid == shown.uid && access.gid == shown.gid)
        return true;
    session->own.access =
        (AccessNote){upload_store_time(context, time), access.mode, access.uid, access.gid};
    return is_one ? removal_commit(session, error) : session_write(session, error);
}

/* Records inside a checkpoint would make it a run, so its save has the modes of its subfolders. */
static bool record_subfolder(const UploadContext *context, const char *checkpoint, const char *path,
                             Access access, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->removals);
    g_autoptr(Session) session = session_open(context, checkpoint, RECORD_OF_REMOVALS, error);
    if (!session)
        return false;
    const StoredName *stored = session->stored;
    const char *within = path_within(path, checkpoint);
    const SavedFile *shown = file_set_find(stored->files, within);
    SavedFile folder = shown ? *shown : (SavedFile){.path = within, .is_folder = true};
    bool is_there = false;
    FOR_EACH_FILE(file, stored->files)
    is_there |= path_is_within(file->path, within);
    if (stored->state != SAVE_SHOWN || !is_there || !folder.is_folder ||
        (folder.has_owner && folder.mode == access.mode && folder.uid == access.uid &&
         folder.gid == access.gid))
        return true;
    folder.has_owner = true;
    folder.mode = access.mode;
    folder.uid = access.uid;
    folder.gid = access.gid;
    file_set_add(session->arena, session_revise(session)->files, &folder);
    return removal_commit(session, error);
}

static bool publish(const UploadContext *context, const char *path, int64_t time, bool *is_absent,
                    GError **error)
{
    struct stat status;
    if (!stat_folder(context, path, &status))
        return true;
    g_autofree char *checkpoint = NULL;
    if (!removal_find_enclosing(context, path, &checkpoint, error))
        return false;
    if (checkpoint)
        return record_subfolder(context, checkpoint, path, access_of_status(&status), error);
    g_autofree char *above = path_parent(path), *tar = unit_tar_path(path);
    g_auto(StoredFolder) beside = {0};
    if (!stored_folder_read(context, above, path_base_name(path), &beside, error))
        return false;
    Access access = modes_within_folders_above(context, path, access_of_status(&status), ENTRY_DIR);
    const Entry *folder = listing_find(beside.plain, path_base_name(path));
    const Entry *packed = listing_find(beside.plain, path_base_name(tar));
    *is_absent = !folder && !packed;
    return (!folder || folder->kind != ENTRY_DIR ||
            record(context, path, folder, beside.records, access, time, error)) &&
           (!packed || packed->kind != ENTRY_FILE ||
            record(context, tar, packed, beside.records, access, time, error));
}

bool modes_publish(const UploadContext *context, const char *path, bool is_idle, GError **error)
{
    g_autoptr(GPtrArray) paths = journal_find(context->journal, "", is_due);
    for (guint i = 0; i < paths->len; i++) {
        const char *own = paths->pdata[i];
        g_auto(JournalEntry) name = journal_get(context->journal, own);
        bool is_absent = false;
        if (!name.access_set || !(path_within(own, path) || path_within(path, own)))
            continue;
        if (!publish(context, own, name.access_set, &is_absent, error)) {
            g_prefix_error(error, "%s: other nodes do not have its new mode or owner yet: ", own);
            return false;
        }
        source_expire(context->source);
        JournalEntry *entry = journal_edit(context->journal, own);
        if (entry->access_set == name.access_set && (is_idle || !is_absent))
            entry->access_set = 0;
        journal_commit(context->journal, NULL);
    }
    return true;
}

/* As on a disk, whoever makes a folder gives it its mode. */
static bool record_if_new(const UploadContext *context, const char *path, Access access,
                          GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->removals);
    g_autofree char *above = path_parent(path);
    g_autoptr(Listing) beside = target_list(context->target, above, path_base_name(path), error);
    if (!beside || listing_find(beside, path_base_name(path)))
        return beside != NULL;
    g_autoptr(Session) session = session_open_records(context, path, error);
    if (!session)
        return false;
    session->own.access =
        (AccessNote){MAX(upload_store_time(context, upload_now()), session_next_time(session)),
                     access.mode, access.uid, access.gid};
    return session_write(session, error);
}

bool modes_close_folders_above(const UploadContext *context, const char *path, GError **error)
{
    for (const char *slash = path;
         !context->target->ops->has_modes && (slash = strchr(slash + 1, '/'));) {
        g_autofree char *folder = g_strndup(path, (size_t)(slash - path));
        struct stat status;
        if (discover_is_checkpoint_name(&context->discovery, folder))
            return true;
        if (!stat_folder(context, folder, &status))
            continue;
        Access access =
            modes_within_folders_above(context, folder, access_of_status(&status), ENTRY_DIR);
        if ((access.mode & OPEN_TO_ALL) == OPEN_TO_ALL)
            continue;
        g_auto(LastSeen) seen = writes_last_seen(context, folder);
        if (!seen.entry && !record_if_new(context, folder, access, error))
            return false;
    }
    return true;
}
