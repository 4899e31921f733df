#include "tensor/deferred.h"

#define CHECK_CHUNK ((size_t)256 << 10)

struct DeferredSet {
    DeferredOpen open;
    void *data;
    GDestroyNotify free_data;
    size_t limit;
    GMutex lock; /* Guards `recent`, and each Deferred from `opened` on. */
    GQueue recent;
};

typedef struct {
    Blob base;
    DeferredSet *set;
    const void *key;
    Blob *opened;
    GList link;       /* Its data is set while it is in `recent`. */
    uint64_t read_to; /* How much of its start `opened` has given. */
    bool was_read, was_read_whole;
    bool was_cut; /* It was closed after a part had been read. */
} Deferred;

DeferredSet *deferred_set_new(DeferredOpen open, void *data, GDestroyNotify free_data, size_t limit)
{
    DeferredSet *set = g_atomic_rc_box_new(DeferredSet);
    *set = (DeferredSet){open, data, free_data, .limit = MAX(limit, 1)};
    g_mutex_init(&set->lock);
    return set;
}

static void set_clear(void *data)
{
    DeferredSet *set = data;
    set->free_data(set->data);
    g_mutex_clear(&set->lock);
}

void deferred_set_unref(DeferredSet *set)
{
    g_atomic_rc_box_release_full(set, set_clear);
}

static void unlist(Deferred *deferred)
{
    if (deferred->link.data)
        g_queue_unlink(&deferred->set->recent, &deferred->link);
    deferred->link.data = NULL;
}

static Blob *use(Deferred *deferred)
{
    DeferredSet *set = deferred->set;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&set->lock);
    if (deferred->opened && !deferred->link.data)
        return blob_ref(deferred->opened);
    if (!deferred->opened)
        deferred->opened = set->open(deferred->key, set->data);
    unlist(deferred);
    deferred->link.data = deferred;
    g_queue_push_tail_link(&set->recent, &deferred->link);
    if (set->recent.length > set->limit) {
        Deferred *oldest = set->recent.head->data;
        unlist(oldest);
        g_clear_pointer(&oldest->opened, blob_unref);
        oldest->read_to = 0;
        oldest->was_cut = oldest->was_read;
    }
    return blob_ref(deferred->opened);
}

static bool read_through(Blob *blob, GError **error)
{
    g_autofree char *buf = g_malloc(CHECK_CHUNK);
    for (uint64_t at = 0; at < blob->size; at += CHECK_CHUNK)
        if (!blob_read(blob, buf, MIN(CHECK_CHUNK, blob->size - at), at, error))
            return false;
    return true;
}

static bool needs_reading_through(Deferred *deferred)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&deferred->set->lock);
    deferred->was_read = true;
    return deferred->was_cut && !deferred->was_read_whole;
}

/* Checksums are checked once one opening has given every byte, and a wrong one is remembered. */
static bool deferred_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    Deferred *deferred = (Deferred *)self;
    g_autoptr(Blob) opened = use(deferred);
    bool goes_through = needs_reading_through(deferred) && len < self->size;
    g_autoptr(GError) failure = NULL;
    bool ok = (!goes_through || read_through(opened, &failure)) &&
              blob_read(opened, buf, len, offset, &failure);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&deferred->set->lock);
    if (ok && opened == deferred->opened && offset <= deferred->read_to)
        deferred->read_to = MAX(deferred->read_to, offset + len);
    deferred->was_read_whole |= ok && (goes_through || deferred->read_to == self->size);
    if (error_is(failure, CKPT_ERROR_FORMAT)) {
        unlist(deferred);
        blob_unref(deferred->opened);
        deferred->opened = blob_ref(opened);
    }
    return ok || error_propagate(error, &failure);
}

static void deferred_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    g_autoptr(Blob) opened = use((Deferred *)self);
    blob_prefetch(opened, len, offset);
}

static void deferred_destroy(Blob *self)
{
    Deferred *deferred = (Deferred *)self;
    g_mutex_lock(&deferred->set->lock);
    unlist(deferred);
    g_mutex_unlock(&deferred->set->lock);
    blob_unref(deferred->opened);
    deferred_set_unref(deferred->set);
}

Blob *deferred_new(DeferredSet *set, const void *key, uint64_t size, const Blob *whole)
{
    static const BlobOps ops = {
        .read = deferred_read, .prefetch = deferred_prefetch, .destroy = deferred_destroy};
    Deferred *deferred = blob_new_part(sizeof *deferred, &ops, size, whole);
    deferred->set = g_atomic_rc_box_acquire(set);
    deferred->key = key;
    return &deferred->base;
}
