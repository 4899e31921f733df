#include "fuse/save_guard.h"

#include <inttypes.h>

/* A load may build its model between the weights and the optimizer. */
#define LONGEST_PAUSE (120 * G_TIME_SPAN_SECOND)
/* The kernel tries an open that fails with ESTALE once more. After that the process knows. */
#define REFUSALS 2

typedef struct {
    int64_t save;
    gint64 last_open;
    unsigned refusals;
    GHashTable *names;
} OpenedFiles;

struct SaveGuard {
    GMutex lock;       /* Guards the rest. */
    GHashTable *loads; /* By process and folder. */
    gint64 swept;
};

static void opened_files_free(void *data)
{
    g_autofree OpenedFiles *load = data;
    g_hash_table_unref(load->names);
}

SaveGuard *save_guard_new(void)
{
    SaveGuard *guard = g_new0(SaveGuard, 1);
    g_mutex_init(&guard->lock);
    guard->loads = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, opened_files_free);
    return guard;
}

void save_guard_free(SaveGuard *guard)
{
    g_hash_table_unref(guard->loads);
    g_mutex_clear(&guard->lock);
    g_free(guard);
}

static gboolean is_over(G_GNUC_UNUSED void *key, void *load, void *now)
{
    return *(gint64 *)now - ((OpenedFiles *)load)->last_open > LONGEST_PAUSE;
}

bool save_guard_admits(SaveGuard *guard, pid_t process, const Node *node, gint64 now)
{
    g_autofree char *key = g_strdup_printf("%d %" PRIx64, process, node->save.folder);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&guard->lock);
    if (now - guard->swept > LONGEST_PAUSE) {
        g_hash_table_foreach_remove(guard->loads, is_over, &now);
        guard->swept = now;
    }
    OpenedFiles *load = g_hash_table_lookup(guard->loads, key);
    bool is_other = load && load->save != node->save.time;
    /* A file that it has had before begins its next load. */
    if (is_other && !is_over(NULL, load, &now) && !g_hash_table_contains(load->names, node->name) &&
        load->refusals++ < REFUSALS)
        return false;
    if (!load || is_other) {
        load = g_new(OpenedFiles, 1);
        *load = (OpenedFiles){
            node->save.time, .names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
        g_hash_table_replace(guard->loads, g_steal_pointer(&key), load);
    }
    load->last_open = now;
    g_hash_table_add(load->names, g_strdup(node->name));
    return true;
}
