/* A folder as one tar. */
#include "upload/send/removal_private.h"

#include "archive/archive.h"
#include "archive/tar_write.h"
#include "base/path.h"

static bool list_members(Arena *arena, Dir *dir, const char *folder, FileSet *files,
                         GHashTable *blobs, GError **error)
{
    g_autoptr(Listing) listing = dir_list(dir, error);
    for (size_t i = 0; listing && i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        char *path = arena_take(arena, path_join(folder, entry->name), g_free);
        g_autoptr(Dir) child = entry->kind == ENTRY_DIR ? dir_open_dir(dir, entry) : NULL;
        if (child && !list_members(arena, child, path, files, blobs, error))
            return false;
        if (entry->kind != ENTRY_FILE)
            continue;
        Blob *blob = dir_open_blob(dir, entry, error);
        if (!blob)
            return false;
        g_hash_table_insert(blobs, path, arena_take(arena, blob, (GDestroyNotify)blob_unref));
        file_set_add(arena, files,
                     &(SavedFile){.path = path,
                                  .mtime = entry->mtime,
                                  .mode = entry->mode ? entry->mode : 0644,
                                  .is_state = file_is_state(path)});
    }
    return listing != NULL;
}

FileSet *tar_list_stored(Session *session, GHashTable *blobs, GError **error)
{
    const StoredName *stored = session->stored;
    const SavedFile *tar = file_set_find(stored->files, "");
    FileSet *files = file_set_new(session->arena);
    if (stored->state != SAVE_SHOWN || !tar || !tar->version)
        return files;
    Cache *cache = session->context->discovery.options->cache;
    const char *path = tar->kept_at ? session_record_path(session, tar->kept_at) : session->path;
    g_autofree char *folder = path_parent(path);
    g_autoptr(Dir) top = cache_wrap(cache, session->context->target->top);
    g_autoptr(Dir) parent = store_folder(top, folder);
    Entry entry = {.name = path_base_name(path),
                   .size = (uint64_t)tar->size,
                   .mtime = tar->stored_time,
                   .version = tar->kept_at ? tar->kept_version : tar->version};
    g_autoptr(Dir) dir = archive_open(parent, &entry, cache);
    g_autoptr(GError) failure = NULL;
    list_members(session->arena, dir, "", files, blobs, &failure);
    return error_ignore_permanent(error, &failure) ? files : NULL;
}

static PackMember stored_member(Arena *arena, const char *folder, const SavedFile *file,
                                GHashTable *blobs)
{
    return (PackMember){arena_take(arena, path_join(path_base_name(folder), file->path), g_free),
                        g_hash_table_lookup(blobs, file->path), (uint32_t)file->mode, file->mtime};
}

Blob *tar_pack(const UploadUnit *unit, FileSet *others, GHashTable *blobs, GError **error)
{
    const char *name = path_base_name(unit->path);
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) members = g_array_new(FALSE, FALSE, sizeof(PackMember));
    FOR_EACH_FILE(file, others)
    {
        g_autofree char *path = path_join(unit->path, file->path);
        PackMember member = stored_member(arena, unit->path, file, blobs);
        if (!unit_find(unit, path))
            g_array_append_val(members, member);
    }
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *file = unit_file(unit, i);
        Blob *content =
            arena_take(arena, upload_file_open(file, error), (GDestroyNotify)blob_unref);
        if (!content)
            return NULL;
        PackMember member = {file->path + (name - unit->path), content, file->status.st_mode & 0777,
                             upload_file_mtime(file)};
        g_array_append_val(members, member);
    }
    return tar_write((PackMember *)(void *)members->data, members->len, unit->path, error);
}

/* Whether the member, or a subfolder that it is in, has been removed here since `since`. */
static bool is_removed(const UploadContext *context, const char *folder, const char *member,
                       int64_t since)
{
    g_autofree char *path = path_join(folder, member), *above = path_parent(member);
    g_auto(JournalEntry) entry = journal_get(context->journal, path);
    /* Removing a local copy that never went into the tar uncovers the stored one. */
    bool was_unsent = entry.noted && !entry.packed;
    return (entry.removal_is_due && !was_unsent &&
            upload_store_time(context, entry.removed) >= since) ||
           (*above && is_removed(context, folder, above, since));
}

/* The old tar is kept as another node's would be, since it has what was removed. */
static bool replace_tar(Session *session, Blob *content, GError **error)
{
    const UploadContext *context = session->context;
    const StoredName *stored = session->stored;
    Item item = {.path = session->path,
                 .saved = *file_set_find(stored->files, ""),
                 .content = content,
                 .plain = file_set_find(stored->plain, "")};
    g_auto(JournalEntry) before = journal_get(context->journal, session->path);
    bool is_local_copy_current = g_strcmp0(before.version, item.saved.version) == 0;
    item.saved.version = item.saved.kept_at = item.saved.kept_version = NULL;
    item.saved.size = (int64_t)content->size;
    item.saved.node = session->own.node;
    _Atomic uint64_t sent = 0;
    Upload upload = {context, .session = session, .items = arena_array(session->arena),
                     .sent = &sent};
    g_ptr_array_add(upload.items, &item);
    session_adopt(session);
    if (!transfer_keep(&upload, true, error) || !transfer_send(&upload, error))
        return false;
    if (!is_local_copy_current) {
        journal_set_text(&journal_edit(context->journal, session->path)->version, before.version);
        journal_commit(context->journal, NULL);
    }
    file_set_add(session->arena, session_revise(session)->files, &item.saved);
    return removal_commit(session, error);
}

bool tar_drop_removed(const UploadContext *context, const char *folder, GError **error)
{
    g_autofree char *tar = unit_tar_path(folder);
    g_autoptr(Session) session = session_open(context, tar, RECORD_OF_SAVES, error);
    g_autoptr(GHashTable) blobs = g_hash_table_new(g_str_hash, g_str_equal);
    FileSet *old = session ? tar_list_stored(session, blobs, error) : NULL;
    if (!old)
        return false;
    const Save *save = session->stored->save;
    g_autoptr(GArray) members = g_array_new(FALSE, FALSE, sizeof(PackMember));
    FOR_EACH_FILE(file, old)
    {
        PackMember member = stored_member(session->arena, folder, file, blobs);
        struct stat status;
        if (!is_removed(context, folder, file->path, save ? save->attempt.written : 0) ||
            upload_stat(context, arena_take(session->arena, path_join(folder, file->path), g_free),
                        &status))
            g_array_append_val(members, member);
    }
    if (members->len == (guint)g_tree_nnodes(old))
        return true;
    if (members->len == 0)
        return records_remove_name(context, tar, upload_now(), NULL, error);
    g_autoptr(Blob) content =
        tar_write((PackMember *)(void *)members->data, members->len, folder, error);
    return content && replace_tar(session, content, error);
}
