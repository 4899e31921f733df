#include "cache/memory_pages.h"

#include <stdatomic.h>

typedef struct {
    CacheKey key;
    GList link; /* In `recent`. */
    char *bytes;
} Slot;

struct MemoryPages {
    size_t capacity; /* In pages. */
    char *memory;    /* One block, so that threads' heaps are not left in fragments. */
    atomic_bool used;
    GMutex lock; /* Guards what follows and the bytes. No other lock is taken under it. */
    Slot *slots;
    GHashTable *index; /* The slots in use, by key. */
    GQueue recent;     /* The same, the most recently used first. */
};

MemoryPages *memory_pages_new(size_t bytes)
{
    MemoryPages *pool = g_new0(MemoryPages, 1);
    pool->capacity = bytes / CACHE_PAGE;
    pool->memory = g_malloc(bytes);
    pool->slots = g_new0(Slot, pool->capacity);
    pool->index = g_hash_table_new(cache_key_hash, cache_key_equal);
    g_mutex_init(&pool->lock);
    return pool;
}

void memory_pages_free(MemoryPages *pool)
{
    g_mutex_clear(&pool->lock);
    g_hash_table_unref(pool->index);
    g_free(pool->slots);
    g_free(pool->memory);
    g_free(pool);
}

static Slot *find(MemoryPages *pool, const Segment *segment, unsigned page)
{
    CacheKey key = segment_page_key(segment, page);
    return g_hash_table_lookup(pool->index, &key);
}

static Slot *vacate(MemoryPages *pool)
{
    size_t count = pool->recent.length;
    if (count < pool->capacity) {
        Slot *slot = &pool->slots[count];
        slot->link.data = slot;
        slot->bytes = pool->memory + count * CACHE_PAGE;
        return slot;
    }
    Slot *slot = g_queue_pop_tail_link(&pool->recent)->data;
    g_hash_table_remove(pool->index, slot);
    return slot;
}

void memory_pages_put(MemoryPages *pool, const Segment *segment, unsigned page, const void *bytes)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->lock);
    if (find(pool, segment, page))
        return;
    Slot *slot = vacate(pool);
    slot->key = segment_page_key(segment, page);
    memcpy(slot->bytes, bytes, segment_bytes(segment, page, page + 1));
    g_hash_table_add(pool->index, slot);
    g_queue_push_head_link(&pool->recent, &slot->link);
    pool->used = true;
}

void memory_pages_read(MemoryPages *pool, const Segment *segment, PageRead *read)
{
    if (!pool->used || !pages_any(read->missing))
        return;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->lock);
    size_t end = read->offset + read->len;
    for (unsigned page = read->offset / CACHE_PAGE; page * CACHE_PAGE < end; page++) {
        Slot *slot = pages_have(read->missing, page) ? find(pool, segment, page) : NULL;
        if (!slot)
            continue;
        page_read_fill(read, page, slot->bytes);
        g_queue_unlink(&pool->recent, &slot->link);
        g_queue_push_head_link(&pool->recent, &slot->link);
    }
}

PageSet memory_pages_lacks(MemoryPages *pool, const Segment *segment, PageSet wanted)
{
    if (!pool->used)
        return wanted;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->lock);
    for (unsigned page = 0; page < SEGMENT_PAGES; page++) {
        if (pages_have(wanted, page) && find(pool, segment, page))
            pages_remove(&wanted, page);
    }
    return wanted;
}
