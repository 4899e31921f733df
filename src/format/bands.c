#include "format/bands.h"

#include "base/context.h"

#define BUDGET ((size_t)40 << 20)
#define LARGEST ((size_t)16 << 20)
/* Granted even when the budget is all in use, which a thread can be for only one band at a time. */
#define SMALLEST ((size_t)64 << 10)
#define MAX_BANDS 256
/* A band that nobody has read for this long no longer stands for a reader. */
#define IDLE_AFTER G_TIME_SPAN_SECOND

typedef struct {
    GList link;
    const Blob *owner;
    BandRange range;
    char *bytes; /* NULL while it is being filled. */
    unsigned users;
    uint64_t served;
    gint64 used_at;
} Band;

/* lock guards the rest, and is never held during a fill or a copy. */
static GMutex lock;
static GCond filled;
static GQueue bands; /* The most recently used first. */
static size_t total_size;

static void drop(Band *band)
{
    g_queue_unlink(&bands, &band->link);
    total_size -= band->range.size;
    g_free(band->bytes);
    g_free(band);
}

static Band *find(const Blob *owner, uint64_t offset)
{
    for (GList *link = bands.head; link; link = link->next) {
        Band *band = link->data;
        if (band->owner == owner && offset - band->range.start < band->range.size)
            return band;
    }
    return NULL;
}

static bool is_spent(const Band *band)
{
    return band->served >= band->range.size;
}

/* Half of an even share, because a reader holds two bands as it passes from one to the next. */
static size_t fair_share(void)
{
    gint64 now = g_get_monotonic_time();
    size_t readers = 1;
    for (GList *link = bands.head; link; link = link->next) {
        const Band *band = link->data;
        readers += band->users > 0 || (!is_spent(band) && now - band->used_at < IDLE_AFTER);
    }
    /* A power of two, so that the bands of one blob tend to line up. */
    size_t share = (size_t)1 << (g_bit_storage(BUDGET / (2 * readers)) - 1);
    return CLAMP(share, SMALLEST, LARGEST);
}

static void make_room(size_t size)
{
    for (GList *link = bands.tail; link;) {
        if (total_size + size <= BUDGET && bands.length < MAX_BANDS)
            return;
        Band *band = link->data;
        link = link->prev;
        if (band->users == 0)
            drop(band);
    }
}

static Band *add(Blob *owner, const BandOps *ops, uint64_t offset)
{
    BandRange range = ops->choose(owner, offset, fair_share());
    make_room(range.size);
    if (total_size + range.size > BUDGET)
        range = ops->choose(owner, offset, MAX(BUDGET - MIN(total_size, BUDGET), SMALLEST));
    Band *band = g_new(Band, 1);
    *band = (Band){.link.data = band, .owner = owner, .range = range, .users = 1};
    g_queue_push_head_link(&bands, &band->link);
    total_size += range.size;
    return band;
}

/* Returns the band that holds `offset`, in use. If it has no bytes, the caller must fill it. */
static Band *claim(Blob *owner, const BandOps *ops, uint64_t offset, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    for (;;) {
        Band *band = find(owner, offset);
        if (!band)
            return add(owner, ops, offset);
        if (band->bytes) {
            band->users++;
            g_queue_unlink(&bands, &band->link);
            g_queue_push_head_link(&bands, &band->link);
            return band;
        }
        if (!context_may_wait(error))
            return NULL;
        g_cond_wait(&filled, &lock);
    }
}

static bool fill(Band *band, Blob *owner, const BandOps *ops, GError **error)
{
    g_autofree char *bytes = g_malloc(band->range.size);
    bool ok = ops->fill(owner, bytes, band->range, error);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    if (ok)
        band->bytes = g_steal_pointer(&bytes);
    else
        drop(band);
    g_cond_broadcast(&filled);
    return ok;
}

static void release(Band *band, size_t served)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    band->users--;
    band->served += served;
    band->used_at = g_get_monotonic_time();
    /* First to go, but kept: a read that failed on another input comes back for these bytes. */
    if (is_spent(band)) {
        g_queue_unlink(&bands, &band->link);
        g_queue_push_tail_link(&bands, &band->link);
    }
}

bool bands_read(Blob *owner, const BandOps *ops, void *buf, size_t len, uint64_t offset,
                GError **error)
{
    for (char *out = buf; len > 0;) {
        Band *band = claim(owner, ops, offset, error);
        if (!band || (!band->bytes && !fill(band, owner, ops, error)))
            return false;
        size_t skip = offset - band->range.start, count = MIN(len, band->range.size - skip);
        memcpy(out, band->bytes + skip, count);
        release(band, count);
        out += count;
        offset += count;
        len -= count;
    }
    return true;
}

void bands_forget(const Blob *owner)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    for (GList *link = bands.head; link;) {
        Band *band = link->data;
        link = link->next;
        if (band->owner == owner)
            drop(band);
    }
}
