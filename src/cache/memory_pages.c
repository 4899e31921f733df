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
    MemoryPages *pages = g_new0(MemoryPages, 1);
    pages->capacity = bytes / CACHE_PAGE;
    pages->memory = g_malloc(bytes);
    pages->slots = g_new0(Slot, pages->capacity);
    pages->index = g_hash_table_new(cache_key_hash, cache_key_equal);
    g_mutex_init(&pages->lock);
    return pages;
}

void memory_pages_free(MemoryPages *pages)
{
    g_mutex_clear(&pages->lock);
    g_hash_table_unref(pages->index);
    g_free(pages->slots);
    g_free(pages->memory);
    g_free(pages);
}

static Slot *find(MemoryPages *pages, const Segment *segment, unsigned page)
{
    CacheKey key = segment_page_key(segment, page);
    return g_hash_table_lookup(pages->index, &key);
}

static Slot *vacate(MemoryPages *pages)
{
    size_t count = pages->recent.length;
    if (count < pages->capacity) {
        Slot *slot = &pages->slots[count];
        slot->link.data = slot;
        slot->bytes = pages->memory + count * CACHE_PAGE;
        return slot;
    }
    Slot *slot = g_queue_pop_tail_link(&pages->recent)->data;
    g_hash_table_remove(pages->index, slot);
    return slot;
}

void memory_pages_put(MemoryPages *pages, const Segment *segment, unsigned page, const void *bytes)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pages->lock);
    if (find(pages, segment, page))
        return;
    Slot *slot = vacate(pages);
    slot->key = segment_page_key(segment, page);
    memcpy(slot->bytes, bytes, segment_bytes(segment, page, page + 1));
    g_hash_table_add(pages->index, slot);
    g_queue_push_head_link(&pages->recent, &slot->link);
    pages->used = true;
}

void memory_pages_read(MemoryPages *pages, const Segment *segment, PageRead *read)
{
    if (!pages->used || !pages_any(read->missing))
        return;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pages->lock);
    size_t end = read->offset + read->len;
    for (unsigned page = read->offset / CACHE_PAGE; page * CACHE_PAGE < end; page++) {
        Slot *slot = pages_have(read->missing, page) ? find(pages, segment, page) : NULL;
        if (!slot)
            continue;
        page_read_fill(read, page, slot->bytes);
        g_queue_unlink(&pages->recent, &slot->link);
        g_queue_push_head_link(&pages->recent, &slot->link);
    }
}

PageSet memory_pages_lacks(MemoryPages *pages, const Segment *segment, PageSet wanted)
{
    if (!pages->used)
        return wanted;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pages->lock);
    for (unsigned page = 0; page < SEGMENT_PAGES; page++) {
        if (pages_have(wanted, page) && find(pages, segment, page))
            pages_remove(&wanted, page);
    }
    return wanted;
}
