/* A folder as one tar. */
#include "upload/send/upload.h"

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

Blob *tar_pack(const UploadUnit *unit, FileSet *others, GHashTable *blobs, GError **error)
{
    const char *name = path_base_name(unit->path);
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) members = g_array_new(FALSE, FALSE, sizeof(PackMember));
    FOR_EACH_FILE(file, others)
    {
        g_autofree char *path = path_join(unit->path, file->path);
        PackMember member = {arena_take(arena, path_join(name, file->path), g_free),
                             g_hash_table_lookup(blobs, file->path), (uint32_t)file->mode,
                             file->mtime};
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
