/* Finds what is stored but not shown, and restores or deletes it. */
#include "upload/send/removal_private.h"

#include "archive/archive.h"
#include "base/parallel.h"
#include "base/path.h"
#include "base/time.h"

/* An unfinished save of this age is abandoned, even if no later one of its run is whole. */
#define ABANDONED_AFTER (3600 * NANO)

/* The names at or below a path that have records. */
typedef struct {
    const UploadContext *context;
    /* `latest` is the time of the last whole save beside it. */
    bool (*visit)(Session *session, int64_t latest, GPtrArray *found, GError **error);
    GPtrArray *found;
    bool restores;
} Search;

static bool search_name(const Search *search, const char *path, const StoredFolder *folder,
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
    if (!stored->holder && !stored_name_has_parts(stored))
        return !search->restores || !stored->removal.time || stored->removal.is_restored ||
               stored->removal.is_pruned ||
               removal_set_of_run(context, child, (RemovalNote){.is_restored = true}, error);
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
    g_auto(StoredFolder) folder = {0};
    g_autofree char *kept_path = g_build_path("/", path, RECORDS_FOLDER, KEPT_FOLDER, NULL);
    g_autoptr(Listing) kept = stored_folder_read(context, path, "", &folder, error)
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
        g_autofree char *child = path_join(path, key);
        Summary summary;
        if (summary_find(entries, &summary) && summary.state == SAVE_SHOWN &&
            discover_may_be(&context->discovery, child))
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
        return removal_commit(session, error);
    }
    Save *save = session_revise(session);
    FOR_EACH_FILE(file, stored->save->dropped)
    if (file->is_removed && g_tree_remove(save->dropped, file->path))
        file_set_add(session->arena, save->files, file)->is_removed = false;
    return removal_commit(session, error);
}

GPtrArray *records_find_removed(const UploadContext *context, const char *path, bool restores,
                                GError **error)
{
    g_autofree char *checkpoint = NULL;
    if (*path && !removal_find_enclosing(context, path, &checkpoint, error))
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
    for (guint i = 0; i < stored->records->len; i++) {
        const Record *record = stored->records->pdata[i];
        if (record->part.time >= session_next_time(session) &&
            now - record->entry.mtime < ABANDONED_AFTER &&
            (stored->state != SAVE_UNFINISHED || latest <= record->part.time))
            return !waste->is_all ||
                   fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: is being saved anew; prune it once that is over, or after an hour",
                        session->path);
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
    return !is_final ||
           (session_reload(session, &has_changed, error) && removal_commit(session, error));
}
