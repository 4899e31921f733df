#include "shards/subfolders.h"

#include "base/parallel.h"
#include "base/path.h"
#include "tensor/limits.h"

#define MAX_FOLDERS 100000
/* Zarr 3 has a level for each dimension. */
#define MAX_DEPTH (LIMIT_RANK + 16)

static void subfolder_clear(void *data)
{
    Subfolder *folder = data;
    dir_unref(folder->dir);
    g_free(folder->path);
    listing_unref(folder->listing);
}

static bool list_one(size_t index, void *data, GError **error)
{
    Subfolder *folder = (Subfolder *)data + index;
    return (folder->listing = dir_list(folder->dir, error)) != NULL;
}

static void add_children(GArray *folders, Subfolder parent)
{
    for (size_t i = 0; i < parent.listing->count; i++) {
        const Entry *entry = &parent.listing->entries[i];
        /* Further down, a link could lead round in a circle. */
        if (entry->kind != ENTRY_DIR || (entry->link && *parent.path))
            continue;
        Subfolder child = {dir_open_dir(parent.dir, entry), path_join(parent.path, entry->name),
                           NULL};
        g_array_append_val(folders, child);
    }
}

GArray *subfolders_list(Dir *dir, const Listing *listing, GError **error)
{
    g_autoptr(GArray) folders = g_array_new(false, false, sizeof(Subfolder));
    g_array_set_clear_func(folders, subfolder_clear);
    Subfolder top = {dir_ref(dir), g_strdup(""), listing_ref((Listing *)listing)};
    g_array_append_val(folders, top);
    /* A level at a time, so that its round trips overlap. */
    for (guint first = 0, depth = 0; first < folders->len; depth++) {
        guint end = folders->len;
        for (; first < end && folders->len <= MAX_FOLDERS; first++)
            add_children(folders, g_array_index(folders, Subfolder, first));
        if (depth == MAX_DEPTH || folders->len > MAX_FOLDERS)
            return fail_null(error, CKPT_ERROR_LIMIT,
                             "%s: is past the limit of %d folders or %d levels of them", dir->name,
                             MAX_FOLDERS, MAX_DEPTH);
        if (!parallel_for(folders->len - end, list_one, &g_array_index(folders, Subfolder, end),
                          error))
            return NULL;
    }
    return g_steal_pointer(&folders);
}
