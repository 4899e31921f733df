#include "fuse/workers.h"

struct Workers {
    GFunc run;
    int most;
    GMutex lock;       /* Guards the table. */
    GHashTable *pools; /* By source. */
};

static void finish_pool(void *pool)
{
    g_thread_pool_free(pool, FALSE, TRUE);
}

Workers *workers_new(GFunc run, int most)
{
    Workers *workers = g_new(Workers, 1);
    *workers = (Workers){run, most, .pools = g_hash_table_new_full(NULL, NULL, NULL, finish_pool)};
    g_mutex_init(&workers->lock);
    return workers;
}

void workers_free(Workers *workers)
{
    g_hash_table_unref(workers->pools);
    g_mutex_clear(&workers->lock);
    g_free(workers);
}

void workers_add(Workers *workers, const void *source, void *task)
{
    g_mutex_lock(&workers->lock);
    GThreadPool *pool = g_hash_table_lookup(workers->pools, source);
    if (!pool) {
        pool = g_thread_pool_new(workers->run, NULL, workers->most, FALSE, NULL);
        g_hash_table_insert(workers->pools, (void *)source, pool);
    }
    g_mutex_unlock(&workers->lock);
    g_thread_pool_push(pool, task, NULL);
}
