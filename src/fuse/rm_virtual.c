#include "fuse/rm_virtual.h"

typedef struct {
    pid_t thread;
    GPtrArray *paths;
} Shown;

struct RmVirtual {
    GMutex lock;         /* Guards the table. */
    GHashTable *handles; /* Open folder -> Shown. */
};

static void shown_free(void *data)
{
    g_ptr_array_unref(((Shown *)data)->paths);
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
    *shown = (Shown){thread, g_ptr_array_new_with_free_func(g_free)};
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
