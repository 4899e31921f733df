#include "fuse/rm_virtual.h"

typedef struct {
    pid_t thread;
    GPtrArray *paths;
} Sweep;

struct RmVirtual {
    GMutex lock;         /* Guards the table. */
    GHashTable *handles; /* Open folder -> Sweep. */
};

static void sweep_free(void *data)
{
    g_ptr_array_unref(((Sweep *)data)->paths);
    g_free(data);
}

RmVirtual *rm_virtual_new(void)
{
    RmVirtual *sweeps = g_new(RmVirtual, 1);
    g_mutex_init(&sweeps->lock);
    sweeps->handles = g_hash_table_new_full(NULL, NULL, NULL, sweep_free);
    return sweeps;
}

void rm_virtual_free(RmVirtual *sweeps)
{
    g_hash_table_unref(sweeps->handles);
    g_mutex_clear(&sweeps->lock);
    g_free(sweeps);
}

void rm_virtual_begin(RmVirtual *sweeps, uint64_t handle, pid_t thread, const char *path,
                      const GPtrArray *nodes)
{
    Sweep *sweep = g_new(Sweep, 1);
    *sweep = (Sweep){thread, g_ptr_array_new_with_free_func(g_free)};
    for (guint i = 0; i < nodes->len; i++) {
        const Node *node = nodes->pdata[i];
        if (node->is_virtual)
            g_ptr_array_add(sweep->paths, g_build_filename(path, node->name, NULL));
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sweeps->lock);
    g_hash_table_insert(sweeps->handles, GSIZE_TO_POINTER(handle), sweep);
}

void rm_virtual_end(RmVirtual *sweeps, uint64_t handle)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sweeps->lock);
    g_hash_table_remove(sweeps->handles, GSIZE_TO_POINTER(handle));
}

bool rm_virtual_cover(RmVirtual *sweeps, pid_t thread, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sweeps->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, sweeps->handles);
    for (void *data; g_hash_table_iter_next(&iterator, NULL, &data);) {
        const Sweep *sweep = data;
        if (sweep->thread == thread &&
            g_ptr_array_find_with_equal_func(sweep->paths, path, g_str_equal, NULL))
            return true;
    }
    return false;
}
