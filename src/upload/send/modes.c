#include "upload/send/modes.h"

#include "base/path.h"
#include "upload/send/removal_private.h"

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

static bool publish(const UploadContext *context, const char *path, int64_t time, bool *is_absent,
                    GError **error)
{
    struct stat status;
    if (!stat_folder(context, path, &status))
        return true;
    /* Records inside a checkpoint would make it a run. */
    g_autofree char *checkpoint = NULL;
    if (!removal_find_enclosing(context, path, &checkpoint, error))
        return false;
    if (checkpoint)
        return true;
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
