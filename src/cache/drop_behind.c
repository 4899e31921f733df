#include "cache/drop_behind.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

/* To forget a segment only leaves its memory to the kernel. */
#define MOST_SEGMENTS 65536

typedef struct {
    CacheKey key;
    size_t taken;
} Progress;

struct DropBehind {
    CacheDir *folder;
    GThreadPool *thread;
    atomic_bool is_closing;
    GMutex lock;         /* Guards the table. No other lock is taken under it. */
    GHashTable *started; /* Progress, by key. */
};

/* The kernel drops only pages that are on the disk. */
static void drop(void *task, void *data)
{
    DropBehind *drops = data;
    g_autofree Progress *progress = task;
    int fd = drops->is_closing ? -1 : cache_dir_peek(drops->folder, progress->key);
    if (fd < 0)
        return;
    sync_file_range(
        fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    close(fd);
}

DropBehind *drop_behind_new(CacheDir *folder)
{
    DropBehind *drops = g_new0(DropBehind, 1);
    drops->folder = folder;
    drops->thread = g_thread_pool_new(drop, drops, 1, FALSE, NULL);
    drops->started = g_hash_table_new_full(cache_key_hash, cache_key_equal, g_free, NULL);
    g_mutex_init(&drops->lock);
    return drops;
}

void drop_behind_free(DropBehind *drops)
{
    drops->is_closing = true;
    g_thread_pool_free(drops->thread, FALSE, TRUE);
    g_hash_table_unref(drops->started);
    g_mutex_clear(&drops->lock);
    g_free(drops);
}

void drop_behind_note(DropBehind *drops, const Segment *segment, size_t len)
{
    g_mutex_lock(&drops->lock);
    Progress *progress = g_hash_table_lookup(drops->started, &segment->key);
    if (!progress) {
        if (g_hash_table_size(drops->started) >= MOST_SEGMENTS)
            g_hash_table_remove_all(drops->started);
        progress = g_memdup2(&(Progress){.key = segment->key}, sizeof(Progress));
        g_hash_table_add(drops->started, progress);
    }
    progress->taken += len;
    bool is_whole = progress->taken >= segment->size;
    if (is_whole)
        g_hash_table_steal(drops->started, progress);
    g_mutex_unlock(&drops->lock);
    if (is_whole)
        g_thread_pool_push(drops->thread, progress, NULL);
}
