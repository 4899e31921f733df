#include "fuse/rm_virtual.h"

#include "base/path.h"

typedef struct {
    pid_t thread;
    char *folder;
    GPtrArray *paths;
} Shown;

struct RmVirtual {
    GMutex lock;         /* Guards the table. */
    GHashTable *handles; /* Open folder -> Shown. */
};

static void shown_free(void *data)
{
    g_ptr_array_unref(((Shown *)data)->paths);
    g_free(((Shown *)data)->folder);
    g_free(data);
}

RmVirtual *rm_virtual_new(void)
{
    RmVirtual *rm = g_new(RmVirtual, 1);
    g_mutex_init(&rm->lock);
    rm->handles = g_hash_table_new_full(NULL, NULL, NULL, shown_free);
    return rm;
}

void rm_virtual_free(RmVirtual *rm)
{
    g_hash_table_unref(rm->handles);
    g_mutex_clear(&rm->lock);
    g_free(rm);
}

void rm_virtual_begin(RmVirtual *rm, uint64_t handle, pid_t thread, const char *path,
                      const GPtrArray *nodes)
{
    Shown *shown = g_new(Shown, 1);
    *shown = (Shown){thread, g_strdup(path), g_ptr_array_new_with_free_func(g_free)};
    for (guint i = 0; i < nodes->len; i++) {
        const Node *node = nodes->pdata[i];
        if (node->is_virtual)
            g_ptr_array_add(shown->paths, g_build_filename(path, node->name, NULL));
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&rm->lock);
    g_hash_table_insert(rm->handles, GSIZE_TO_POINTER(handle), shown);
}

void rm_virtual_end(RmVirtual *rm, uint64_t handle)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&rm->lock);
    g_hash_table_remove(rm->handles, GSIZE_TO_POINTER(handle));
}

static gboolean has_listed(G_GNUC_UNUSED void *handle, void *data, void *wanted)
{
    const Shown *shown = data, *other = wanted;
    return shown->thread == other->thread && g_str_equal(shown->folder, other->folder);
}

/* The kernel tells of a close only after it has returned, so /proc has the last word. */
static bool may_have_open(pid_t thread, const char *folder)
{
    g_autofree char *table = g_strdup_printf("/proc/%d/fd", thread);
    g_autoptr(GDir) descriptors = g_dir_open(table, 0, NULL);
    for (const char *name; descriptors && (name = g_dir_read_name(descriptors));) {
        g_autofree char *link = path_join(table, name);
        g_autofree char *target = g_file_read_link(link, NULL);
        if (target && g_str_equal(path_base_name(target), path_base_name(folder)))
            return true;
    }
    return !descriptors;
}

bool rm_virtual_holds_parent(RmVirtual *rm, pid_t thread, const char *path)
{
    g_autofree char *folder = path_parent(path);
    g_mutex_lock(&rm->lock);
    bool is_listed = g_hash_table_find(rm->handles, has_listed, &(Shown){thread, folder, NULL});
    g_mutex_unlock(&rm->lock);
    return is_listed && may_have_open(thread, folder);
}

bool rm_virtual_cover(RmVirtual *rm, pid_t thread, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&rm->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, rm->handles);
    for (void *data; g_hash_table_iter_next(&iterator, NULL, &data);) {
        const Shown *shown = data;
        if (shown->thread == thread &&
            g_ptr_array_find_with_equal_func(shown->paths, path, g_str_equal, NULL))
            return true;
    }
    return false;
}
