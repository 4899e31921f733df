#include "tensor/block_cache.h"

#include "base/request.h"

#include <inttypes.h>

#define BUDGET ((size_t)48 << 20)
#define LARGEST ((size_t)16 << 20)
#define MAX_BLOCKS 256

typedef struct {
    GList link;
    const Blob *owner;
    BlockRange range;
    char *id;    /* In the cache. */
    char *bytes; /* NULL while it is being filled. */
    unsigned users;
    uint64_t served;
    bool spilled;
} Block;

static Cache *cache;

/* lock guards the rest, and is never held during a fill, a copy or a use of the cache. */
static GMutex lock;
static GCond changed;
static GQueue blocks; /* The most recently used first. */
static size_t total_size;
static GHashTable *owner_ids; /* An owner is a nameless part, so it is given an id here. */

/* A fill may read another blob's blocks, and must then not wait for the room that it takes itself.
 */
static _Thread_local unsigned filling;

void block_cache_use_cache(Cache *new_cache)
{
    cache = new_cache;
}

Cache *block_cache_get_cache(void)
{
    return cache;
}

static size_t whole_units(size_t size)
{
    return (size + CACHE_UNIT - 1) / CACHE_UNIT * CACHE_UNIT;
}

static void drop(Block *block)
{
    g_queue_unlink(&blocks, &block->link);
    total_size -= block->range.size;
    g_free(block->bytes);
    g_free(block->id);
    g_free(block);
}

static Block *find(const Blob *owner, BlockRange range)
{
    for (GList *link = blocks.head; link; link = link->next) {
        Block *block = link->data;
        if (block->owner == owner && block->range.start == range.start)
            return block;
    }
    return NULL;
}

static bool is_spent(const Block *block)
{
    return block->served >= block->range.size;
}

static char *make_id(const Blob *owner, BlockRange range)
{
    if (!owner_ids)
        owner_ids = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    if (!g_hash_table_contains(owner_ids, owner))
        g_hash_table_insert(owner_ids, (void *)owner, g_uuid_string_random());
    return g_strdup_printf("block %s %" PRIu64, (char *)g_hash_table_lookup(owner_ids, owner),
                           range.start);
}

/* Takes one step towards making room, and may drop the lock for it. False if all blocks are in use.
 */
static bool evict(void)
{
    GList *link = blocks.tail;
    while (link && ((Block *)link->data)->users > 0)
        link = link->prev;
    Block *block = link ? link->data : NULL;
    if (block && (block->spilled || is_spent(block) || !cache)) {
        drop(block);
    } else if (block) {
        block->users++;
        g_mutex_unlock(&lock);
        cache_put(cache, block->id, block->bytes, whole_units(block->range.size), 0);
        g_mutex_lock(&lock);
        block->users--;
        block->spilled = true;
        g_cond_broadcast(&changed);
    }
    return block != NULL;
}

static Block *add(const Blob *owner, BlockRange range)
{
    Block *block = g_new(Block, 1);
    *block = (Block){.link.data = block,
                     .owner = owner,
                     .range = range,
                     .id = make_id(owner, range),
                     .users = 1};
    g_queue_push_head_link(&blocks, &block->link);
    total_size += range.size;
    return block;
}

/* Returns the block, in use. If it has no bytes, the caller must fill it. */
static Block *claim(const Blob *owner, BlockRange range, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    for (;;) {
        Block *block = find(owner, range);
        if (block && block->bytes) {
            block->users++;
            g_queue_unlink(&blocks, &block->link);
            g_queue_push_head_link(&blocks, &block->link);
            return block;
        }
        bool fits = total_size + range.size <= BUDGET && blocks.length < MAX_BLOCKS;
        if (!block && !fits && evict())
            continue;
        if (!block && (fits || filling))
            return add(owner, range);
        if (!context_may_wait(error))
            return NULL;
        g_cond_wait(&changed, &lock);
    }
}

static bool fill(Block *block, Blob *owner, const BlockOps *ops, GError **error)
{
    size_t size = block->range.size;
    g_autofree char *bytes = g_malloc(whole_units(size));
    memset(bytes + size, 0, whole_units(size) - size);
    filling++;
    bool ok = ops->fill(owner, bytes, block->range, error);
    filling--;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    if (ok)
        block->bytes = g_steal_pointer(&bytes);
    else
        drop(block);
    g_cond_broadcast(&changed);
    return ok;
}

static void release(Block *block, size_t served)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    block->served += served;
    /* First to go, but kept: a read that failed on another input comes back for these bytes. */
    if (is_spent(block)) {
        g_queue_unlink(&blocks, &block->link);
        g_queue_push_tail_link(&blocks, &block->link);
    }
    if (--block->users == 0)
        g_cond_broadcast(&changed);
}

static bool read_spilled(const Blob *owner, BlockRange range, void *buf, size_t len, size_t skip)
{
    g_mutex_lock(&lock);
    g_autofree char *id = cache && !find(owner, range) ? make_id(owner, range) : NULL;
    g_mutex_unlock(&lock);
    return id && cache_get(cache, id, buf, len, skip);
}

bool block_cache_read(Blob *owner, const BlockOps *ops, void *buf, size_t len, uint64_t offset,
                      GError **error)
{
    for (size_t done = 0, count; done < len; done += count) {
        BlockRange range = ops->choose(owner, offset + done, LARGEST);
        size_t skip = offset + done - range.start;
        count = MIN(len - done, range.size - skip);
        if (read_spilled(owner, range, (char *)buf + done, count, skip))
            continue;
        Block *block = claim(owner, range, error);
        if (!block || (!block->bytes && !fill(block, owner, ops, error)))
            return false;
        memcpy((char *)buf + done, block->bytes + skip, count);
        release(block, count);
    }
    return true;
}

void block_cache_forget(const Blob *owner)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    if (owner_ids)
        g_hash_table_remove(owner_ids, owner);
    for (GList *link = blocks.head; link;) {
        Block *block = link->data;
        link = link->next;
        /* One that is being spilled is dropped in its turn. */
        if (block->owner == owner && block->users > 0)
            block->owner = NULL;
        else if (block->owner == owner)
            drop(block);
    }
}
