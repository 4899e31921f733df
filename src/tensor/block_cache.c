#include "tensor/block_cache.h"

#include "base/request.h"

#include <inttypes.h>

#define BUDGET ((size_t)48 << 20)
#define LARGEST ((size_t)16 << 20)
#define MAX_BANDS 256

typedef struct {
    GList link;
    const Blob *owner;
    BandRange range;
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
static GQueue bands; /* The most recently used first. */
static size_t total_size;
static GHashTable *owner_ids; /* An owner is a nameless part, so it is given an id here. */

/* A fill may read another blob's bands, and must then not wait for the room that it takes itself.
 */
static _Thread_local unsigned filling;

void block_cache_use_cache(Cache *new_cache)
{
    cache = new_cache;
}

static size_t whole_units(size_t size)
{
    return (size + CACHE_UNIT - 1) / CACHE_UNIT * CACHE_UNIT;
}

static void drop(Block *band)
{
    g_queue_unlink(&bands, &band->link);
    total_size -= band->range.size;
    g_free(band->bytes);
    g_free(band->id);
    g_free(band);
}

static Block *find(const Blob *owner, BandRange range)
{
    for (GList *link = bands.head; link; link = link->next) {
        Block *band = link->data;
        if (band->owner == owner && band->range.start == range.start)
            return band;
    }
    return NULL;
}

static bool is_spent(const Block *band)
{
    return band->served >= band->range.size;
}

static char *make_id(const Blob *owner, BandRange range)
{
    if (!owner_ids)
        owner_ids = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    if (!g_hash_table_contains(owner_ids, owner))
        g_hash_table_insert(owner_ids, (void *)owner, g_uuid_string_random());
    return g_strdup_printf("band %s %" PRIu64, (char *)g_hash_table_lookup(owner_ids, owner),
                           range.start);
}

/* Takes one step towards making room, and may drop the lock for it. False if all bands are in use.
 */
static bool evict(void)
{
    GList *link = bands.tail;
    while (link && ((Block *)link->data)->users > 0)
        link = link->prev;
    Block *band = link ? link->data : NULL;
    if (band && (band->spilled || is_spent(band) || !cache)) {
        drop(band);
    } else if (band) {
        band->users++;
        g_mutex_unlock(&lock);
        cache_put(cache, band->id, band->bytes, whole_units(band->range.size), 0);
        g_mutex_lock(&lock);
        band->users--;
        band->spilled = true;
        g_cond_broadcast(&changed);
    }
    return band != NULL;
}

static Block *add(const Blob *owner, BandRange range)
{
    Block *band = g_new(Block, 1);
    *band = (Block){
        .link.data = band, .owner = owner, .range = range, .id = make_id(owner, range), .users = 1};
    g_queue_push_head_link(&bands, &band->link);
    total_size += range.size;
    return band;
}

/* Returns the band, in use. If it has no bytes, the caller must fill it. */
static Block *claim(const Blob *owner, BandRange range, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    for (;;) {
        Block *band = find(owner, range);
        if (band && band->bytes) {
            band->users++;
            g_queue_unlink(&bands, &band->link);
            g_queue_push_head_link(&bands, &band->link);
            return band;
        }
        bool fits = total_size + range.size <= BUDGET && bands.length < MAX_BANDS;
        if (!band && !fits && evict())
            continue;
        if (!band && (fits || filling))
            return add(owner, range);
        if (!context_may_wait(error))
            return NULL;
        g_cond_wait(&changed, &lock);
    }
}

static bool fill(Block *band, Blob *owner, const BandOps *ops, GError **error)
{
    size_t size = band->range.size;
    g_autofree char *bytes = g_malloc(whole_units(size));
    memset(bytes + size, 0, whole_units(size) - size);
    filling++;
    bool ok = ops->fill(owner, bytes, band->range, error);
    filling--;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    if (ok)
        band->bytes = g_steal_pointer(&bytes);
    else
        drop(band);
    g_cond_broadcast(&changed);
    return ok;
}

static void release(Block *band, size_t served)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    band->served += served;
    /* First to go, but kept: a read that failed on another input comes back for these bytes. */
    if (is_spent(band)) {
        g_queue_unlink(&bands, &band->link);
        g_queue_push_tail_link(&bands, &band->link);
    }
    if (--band->users == 0)
        g_cond_broadcast(&changed);
}

static bool read_spilled(const Blob *owner, BandRange range, void *buf, size_t len, size_t skip)
{
    g_mutex_lock(&lock);
    g_autofree char *id = cache && !find(owner, range) ? make_id(owner, range) : NULL;
    g_mutex_unlock(&lock);
    return id && cache_get(cache, id, buf, len, skip);
}

bool block_cache_read(Blob *owner, const BandOps *ops, void *buf, size_t len, uint64_t offset,
                      GError **error)
{
    for (size_t done = 0, count; done < len; done += count) {
        BandRange range = ops->choose(owner, offset + done, LARGEST);
        size_t skip = offset + done - range.start;
        count = MIN(len - done, range.size - skip);
        if (read_spilled(owner, range, (char *)buf + done, count, skip))
            continue;
        Block *band = claim(owner, range, error);
        if (!band || (!band->bytes && !fill(band, owner, ops, error)))
            return false;
        memcpy((char *)buf + done, band->bytes + skip, count);
        release(band, count);
    }
    return true;
}

void block_cache_forget(const Blob *owner)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    if (owner_ids)
        g_hash_table_remove(owner_ids, owner);
    for (GList *link = bands.head; link;) {
        Block *band = link->data;
        link = link->next;
        /* One that is being spilled is dropped in its turn. */
        if (band->owner == owner && band->users > 0)
            band->owner = NULL;
        else if (band->owner == owner)
            drop(band);
    }
}
