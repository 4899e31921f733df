#include "upload/send/removal.h"

#include "archive/archive.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/path.h"
#include "base/time.h"
#include "checkpoint/checkpoint.h"
#include "upload/send/upload.h"

/* An unfinished save of this age is abandoned, even if no later one of its run is whole. */
#define ABANDONED_AFTER (3600 * NANO)

static bool commit(Session *session, GError **error)
{
    bool has_changed;
    return session_write(session, error) && session_reload(session, &has_changed, error) &&
           session_summarize(session, error);
}

static bool has_parts(const StoredName *stored)
{
    for (guint i = 0; i < stored->records->len; i++)
        if (((Record *)stored->records->pdata[i])->part.time)
            return true;
    return false;
}

static bool publish(Session *session, int64_t time, const JournalEntry *name, GError **error)
{
    const StoredName *stored = session->stored;
    int64_t removed = upload_store_time(session->context, time);
    bool is_shown = stored->state == SAVE_SHOWN;
    if (is_shown && stored->save && stored->save->attempt.written > removed)
        return true;
    if (is_shown && name && !conflicts_was_seen(session, name) &&
        !(stored->save && attempt_is_same_save(&stored->save->attempt, &name->attempt) &&
          name->unfinished)) {
        log_warning("%s: is not removed from %s, which has a version that this node had not seen",
                    session->path, session->context->target->top->name);
        return true;
    }
    if (is_shown)
        session_adopt(session);
    if (stored->state < SAVE_REMOVED || stored->removal.time < removed)
        session->own.removal = (RemovalNote){.time = MAX(removed, session_next_time(session)),
                                             .is_pruned = stored->state == SAVE_PRUNED};
    return commit(session, error);
}

bool records_remove_name(const UploadContext *context, const char *path, int64_t time,
                         const JournalEntry *name, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->removals);
    g_autoptr(Session) session = session_open(context, path, RECORD_OF_REMOVALS, error);
    return session &&
           (session->stored->state == SAVE_ABSENT || publish(session, time, name, error));
}

/* What one stored folder holds, without a look into its subfolders. */
typedef struct {
    Listing *plain, *records;
} Folder;

static void folder_clear(Folder *folder)
{
    listing_unref(folder->plain);
    listing_unref(folder->records);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Folder, folder_clear)

static bool folder_read(const UploadContext *context, const char *path, const char *name,
                        Folder *folder, GError **error)
{
    g_autofree char *records = path_join(path, RECORDS_FOLDER);
    g_autofree char *key = record_key(name);
    g_autofree char *start = g_strconcat(key, *key ? "." : "", NULL);
    return (folder->plain = target_list(context->target, path, name, error)) &&
           (folder->records = target_list(context->target, records, start, error));
}

/* Whether a stored folder is saved and removed as one. `records` are those beside it. */
static bool is_checkpoint(const UploadContext *context, const char *path, const Listing *records,
                          bool *is_one, GError **error)
{
    g_autofree char *above = path_parent(path);
    g_autoptr(Dir) parent = store_folder(context->target->top, above);
    g_autoptr(StoredName) stored = stored_name_new(parent, path_base_name(path));
    RemovalNote removal;
    if (!stored_name_read_records(stored, records, error))
        return false;
    const RunOptions *options = context->discovery.options;
    g_auto(Name) name;
    name_parse(stored->name, true, options->pattern, &name);
    *is_one = stored_name_latest(stored, &removal) || has_parts(stored);
    if (*is_one || name.role == ROLE_NONE)
        return true;
    g_autoptr(GError) failure = NULL;
    Entry entry = {.name = stored->name, .kind = ENTRY_DIR};
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(parent, &entry, &name, options, &failure);
    *is_one = checkpoint != NULL;
    return error_is(failure, CKPT_ERROR_STALE) || error_ignore_permanent(error, &failure);
}

/* A run's record only hides the folder while it is empty, so it need never be taken back. */
static bool set_run_removal(const UploadContext *context, const char *path, RemovalNote removal,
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
    g_auto(Folder) folder = {0};
    if (!folder_read(context, path, "", &folder, error))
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
        if ((!is_one && !is_checkpoint(context, child, folder.records, &is_one, error)) ||
            !(is_one ? records_remove_name(context, child, time, NULL, error)
                     : publish_run(context, child, time, error)))
            return false;
    }
    return set_run_removal(context, path, (RemovalNote){.time = removed}, error);
}

/* Sets *checkpoint if `path` lies within one in the store. */
static bool find_enclosing(const UploadContext *context, const char *path, char **checkpoint,
                           GError **error)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        g_autofree char *above = g_strndup(path, (size_t)(slash - path));
        g_auto(JournalEntry) entry = journal_get(context->journal, above);
        g_autofree char *folder = path_parent(above);
        g_auto(Folder) beside = {0};
        bool is_one = false;
        if ((entry.kind || discover_may_hold(&context->discovery, path_base_name(above))) &&
            (!folder_read(context, folder, path_base_name(above), &beside, error) ||
             !is_checkpoint(context, above, beside.records, &is_one, error)))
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
    return !save || commit(session, error);
}

bool records_remove(const UploadContext *context, const char *path, const JournalEntry *name,
                    bool is_pending, bool with_tar, GError **error)
{
    g_autofree char *checkpoint = NULL, *above = path_parent(path);
    if (!find_enclosing(context, path, &checkpoint, error))
        return false;
    if (checkpoint)
        return drop_files(context, checkpoint, path, name->removed, error);
    const char *own = path_base_name(path);
    g_auto(Folder) folder = {0};
    if (!folder_read(context, above, own, &folder, error))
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
    if (!is_one && !is_checkpoint(context, path, folder.records, &is_one, error))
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

/* The names at or below a path that have records. */
typedef struct {
    const UploadContext *context;
    /* `latest` is the time of the last whole save beside it. */
    bool (*visit)(Session *session, int64_t latest, GPtrArray *found, GError **error);
    GPtrArray *found;
    bool restores;
} Search;

static bool search_name(const Search *search, const char *path, const Folder *folder,
                        const char *key, bool has_kept, int64_t latest, GError **error)
{
    const UploadContext *context = search->context;
    g_autoptr(GPtrArray) entries = record_entries(folder->records, key);
    Summary summary;
    if (!has_kept && summary_find(entries, &summary) && summary.revision == 0 &&
        (summary.state == SAVE_SHOWN || summary.state == SAVE_PRUNED))
        return true;
    g_autofree char *child = path_join(path, key);
    g_autoptr(Session) records = session_open_records(context, child, error);
    if (!records || records->stored->records->len == 0)
        return records != NULL;
    const StoredName *stored = records->stored;
    g_free(child);
    child = path_join(path, ((Record *)stored->records->pdata[0])->name);
    if (!stored->holder && !has_parts(stored))
        return !search->restores || stored->removal.is_restored || stored->removal.is_pruned ||
               set_run_removal(context, child, (RemovalNote){.is_restored = true}, error);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->removals);
    g_autoptr(Session) session = session_open(context, child, RECORD_OF_REMOVALS, error);
    return session && search->visit(session, latest, search->found, error);
}

static bool is_asked_for(const char *name, const char *only)
{
    g_autofree char *key = record_key(only);
    return !*only || g_str_equal(name, key) ||
           (g_str_has_prefix(name, only) && archive_stem_length(name) == strlen(only));
}

static bool search_folder(const Search *search, const char *path, const char *only, GError **error)
{
    const UploadContext *context = search->context;
    g_auto(Folder) folder = {0};
    g_autofree char *kept_path = g_build_path("/", path, RECORDS_FOLDER, KEPT_FOLDER, NULL);
    g_autoptr(Listing) kept = folder_read(context, path, "", &folder, error)
                                  ? target_list(context->target, kept_path, "", error)
                                  : NULL;
    if (!kept)
        return false;
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) keys = g_ptr_array_new();
    int64_t latest = 0;
    for (size_t i = 0; i < folder.records->count; i++) {
        g_autofree char *key = record_key_of(&folder.records->entries[i]);
        if (!key || g_hash_table_contains(seen, key))
            continue;
        g_autoptr(GPtrArray) entries = record_entries(folder.records, key);
        Summary summary;
        if (summary_find(entries, &summary) && summary.state == SAVE_SHOWN &&
            discover_may_hold(&context->discovery, key))
            latest = MAX(latest, summary.time);
        g_ptr_array_add(keys, key);
        g_hash_table_add(seen, g_steal_pointer(&key));
    }
    for (guint i = 0; i < keys->len; i++)
        if (is_asked_for(keys->pdata[i], only) &&
            !search_name(search, path, &folder, keys->pdata[i],
                         listing_find(kept, keys->pdata[i]) != NULL, latest, error))
            return false;
    for (size_t i = 0; i < folder.plain->count; i++) {
        const Entry *entry = &folder.plain->entries[i];
        g_autofree char *child = path_join(path, entry->name);
        if (entry->kind != ENTRY_DIR || g_str_equal(entry->name, RECORDS_FOLDER) ||
            (*only && !g_str_equal(entry->name, only)) ||
            discover_is_checkpoint_name(&context->discovery, child))
            continue;
        if (!search_folder(search, child, "", error))
            return false;
    }
    return true;
}

static GPtrArray *search_from(Search search, const char *path, GError **error)
{
    g_autoptr(GPtrArray) found = search.found;
    g_autofree char *above = path_parent(path);
    return search_folder(&search, above, path_base_name(path), error) ? g_steal_pointer(&found)
                                                                      : NULL;
}

static bool list_removed(Session *session, G_GNUC_UNUSED int64_t latest, GPtrArray *found,
                         G_GNUC_UNUSED GError **error)
{
    const StoredName *stored = session->stored;
    if (stored->state == SAVE_REMOVED && stored->save)
        g_ptr_array_add(found, g_strdup(session->path));
    FOR_EACH_FILE(file, stored->state == SAVE_SHOWN && stored->save ? stored->save->dropped : NULL)
    if (file->is_removed && file_set_has_version(stored->plain, file))
        g_ptr_array_add(found, path_join(session->path, file->path));
    return true;
}

static bool restore(Session *session, int64_t latest, GPtrArray *found, GError **error)
{
    const StoredName *stored = session->stored;
    guint count = found->len;
    list_removed(session, latest, found, NULL);
    if (found->len == count)
        return true;
    if (stored->state == SAVE_REMOVED) {
        session->own.removal =
            (RemovalNote){.time = session_next_time(session), .is_restored = true};
        return commit(session, error);
    }
    Save *save = session_revise(session);
    FOR_EACH_FILE(file, stored->save->dropped)
    if (file->is_removed && g_tree_remove(save->dropped, file->path))
        file_set_add(session->arena, save->files, file)->is_removed = false;
    return commit(session, error);
}

GPtrArray *records_find_removed(const UploadContext *context, const char *path, bool restores,
                                GError **error)
{
    g_autofree char *checkpoint = NULL;
    if (*path && !find_enclosing(context, path, &checkpoint, error))
        return NULL;
    Search search = {context, restores ? restore : list_removed,
                     g_ptr_array_new_with_free_func(g_free), restores};
    return search_from(search, checkpoint ? checkpoint : path, error);
}

/* The objects of a name that can go. */
typedef struct {
    const char *reason; /* NULL if there are none. */
    bool is_all;
    GPtrArray *paths;
    uint64_t bytes;
} Waste;

static void add_waste(Waste *waste, const char *path, int64_t size)
{
    g_ptr_array_add(waste->paths, (void *)path);
    waste->bytes += (uint64_t)size;
}

static bool find_waste(Session *session, int64_t latest, Waste *waste, GError **error)
{
    const StoredName *stored = session->stored;
    int64_t now = upload_store_time(session->context, upload_now());
    waste->paths = arena_array(session->arena);
    for (guint i = 0; i < stored->records->len && !waste->is_all; i++) {
        const Record *record = stored->records->pdata[i];
        if (record->part.time >= session_next_time(session) &&
            now - record->entry.mtime < ABANDONED_AFTER &&
            (stored->state != SAVE_UNFINISHED || latest <= record->part.time))
            return true;
    }
    waste->is_all |= stored->state != SAVE_SHOWN;
    g_autofree char *folder = path_join(KEPT_FOLDER, stored->key);
    g_autoptr(Dir) records = store_folder(stored->parent, RECORDS_FOLDER);
    g_autoptr(StoredName) kept = stored_name_new(records, folder);
    if (!stored_name_list_plain(kept, "", true, error))
        return false;
    FOR_EACH_FILE(shown, waste->is_all ? NULL : stored->files)
    if (shown->kept_at && path_within(shown->kept_at, folder))
        g_tree_remove(kept->plain, path_within(shown->kept_at, folder));
    FOR_EACH_FILE(file, kept->plain)
    {
        g_autofree char *at = path_join(folder, file->path);
        add_waste(waste, session_record_path(session, at), file->size);
    }
    FOR_EACH_FILE(file, stored->plain)
    if (waste->is_all || !file_set_has_version(stored->files, file))
        add_waste(waste, session_file_path(session, file->path), file->size);
    if (waste->paths->len)
        waste->reason = stored->state == SAVE_UNFINISHED ? "abandoned"
                        : stored->state >= SAVE_REMOVED  ? "removed"
                                                         : "superseded";
    return true;
}

static bool list_leftover(Session *session, int64_t latest, GPtrArray *found, GError **error)
{
    Waste waste = {0};
    if (!find_waste(session, latest, &waste, error))
        return false;
    if (waste.reason)
        g_ptr_array_add(found,
                        g_memdup2(&(Leftover){g_strdup(session->path), waste.reason, waste.bytes},
                                  sizeof(Leftover)));
    return true;
}

static void leftover_free(void *data)
{
    g_autofree Leftover *leftover = data;
    g_free(leftover->path);
}

GPtrArray *records_find_leftovers(const UploadContext *context, const char *path, GError **error)
{
    Search search = {context, list_leftover,
                     .found = g_ptr_array_new_with_free_func(leftover_free)};
    return search_from(search, path, error);
}

typedef struct {
    Target *target;
    const GPtrArray *paths;
} Deletion;

static bool delete_one(size_t index, void *data, GError **error)
{
    const Deletion *deletion = data;
    return target_remove(deletion->target, deletion->paths->pdata[index], error);
}

static bool delete_all(Session *session, const GPtrArray *paths, GError **error)
{
    Deletion deletion = {session->context->target, paths};
    if (!parallel_for_dedicated(paths->len, TARGET_TRANSFERS, delete_one, &deletion, error))
        return false;
    for (guint i = 0; i < paths->len; i++) {
        g_autofree char *folder = path_parent(paths->pdata[i]);
        g_autofree char *next = i + 1 < paths->len ? path_parent(paths->pdata[i + 1]) : NULL;
        if (g_strcmp0(folder, next) != 0)
            session_remove_empty_folders(session, paths->pdata[i], session->folder);
    }
    return true;
}

/* The name is hidden first. What stays is a record that keeps local copies from coming back. */
bool records_prune(const UploadContext *context, const char *path, bool only_leftovers,
                   GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->removals);
    g_autoptr(Session) session = session_open(context, path, RECORD_OF_REMOVALS, error);
    Waste waste = {.is_all = !only_leftovers};
    if (!session || !find_waste(session, G_MAXINT64, &waste, error))
        return false;
    const StoredName *stored = session->stored;
    if (!waste.reason || !waste.is_all)
        return delete_all(session, waste.paths, error);
    /* An abandoned upload may yet be taken up again by its node. */
    bool is_final = stored->state != SAVE_UNFINISHED;
    g_autofree char *own = record_object_name(stored->key, session->own.node);
    GPtrArray *records = arena_array(session->arena);
    for (guint i = 0; i < stored->entries->len; i++) {
        const char *name = ((const Entry *)stored->entries->pdata[i])->name;
        if (!is_final || !g_str_equal(name, own))
            g_ptr_array_add(records, (void *)session_record_path(session, name));
    }
    if (is_final) {
        session_adopt(session);
        int64_t now = upload_store_time(context, upload_now());
        session->own.removal =
            (RemovalNote){MAX(now, session_next_time(session)), .is_pruned = true};
    }
    if (!session_write(session, error) || !delete_all(session, waste.paths, error) ||
        !delete_all(session, records, error))
        return false;
    session->own.save = (Save){0};
    session->stored = NULL;
    bool has_changed;
    return !is_final || (session_reload(session, &has_changed, error) && commit(session, error));
}
