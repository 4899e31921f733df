#include "cache/cache.h"

#include "cache/fetcher.h"
#include "store/remote_blob.h"

struct Cache {
    PageStore *store;
    GMutex lock;          /* Guards the table. No lock is taken under it. */
    GHashTable *fetchers; /* By the id of a source's top folder. */
};

typedef struct {
    Blob base;
    Cache *cache;
    Fetcher *fetcher;
    Blob *remote;
} CachedBlob;

typedef struct {
    Dir base;
    Cache *cache;
    Fetcher *fetcher;
    Dir *remote;
} CachedDir;

Cache *cache_open(const CacheOptions *options)
{
    Cache *cache = g_new(Cache, 1);
    cache->store = page_store_open(options);
    g_mutex_init(&cache->lock);
    cache->fetchers =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)fetcher_free);
    return cache;
}

void cache_close(Cache *cache)
{
    g_hash_table_unref(cache->fetchers);
    g_mutex_clear(&cache->lock);
    page_store_close(cache->store);
    g_free(cache);
}

bool cache_flush(Cache *cache, GError **error)
{
    return page_store_flush(cache->store, error);
}

uint64_t cache_room(Cache *cache)
{
    return page_store_room(cache->store);
}

CacheFigures cache_figures(Cache *cache)
{
    CacheFigures figures = {0};
    page_store_figures(cache->store, &figures);
    g_mutex_lock(&cache->lock);
    g_autoptr(GList) fetchers = g_hash_table_get_values(cache->fetchers);
    g_mutex_unlock(&cache->lock);
    for (GList *link = fetchers; link; link = link->next)
        fetcher_figures(link->data, &figures);
    return figures;
}

G_STATIC_ASSERT(CACHE_UNIT == CACHE_PAGE && CACHE_SEGMENT == SEGMENT_SIZE);

void cache_put(Cache *cache, const char *id, const void *bytes, size_t len, uint64_t offset)
{
    for (size_t done = 0, count; done < len; done += count) {
        Segment segment = segment_at(id, UINT64_MAX, offset + done);
        size_t start = offset + done - segment.start;
        count = MIN(len - done, segment.size - start);
        page_store_put(cache->store, &segment, start / CACHE_PAGE, (start + count) / CACHE_PAGE,
                       (const char *)bytes + done);
    }
}

bool cache_get(Cache *cache, const char *id, void *buf, size_t len, uint64_t offset)
{
    for (size_t done = 0, count; done < len; done += count) {
        Segment segment = segment_at(id, UINT64_MAX, offset + done);
        size_t start = offset + done - segment.start;
        count = MIN(len - done, segment.size - start);
        PageRead read = {(char *)buf + done, count, start, pages_touched(count, start)};
        page_store_read(cache->store, &segment, &read);
        if (pages_any(read.missing))
            return false;
    }
    return true;
}

uint64_t cache_holds(Cache *cache, const char *id, uint64_t len, uint64_t offset)
{
    uint64_t held = 0;
    for (uint64_t at = offset, end = offset + len; at < end;) {
        Segment segment = segment_at(id, UINT64_MAX, at);
        PageSet lacking = page_store_peek(cache->store, &segment);
        for (uint64_t stop = MIN(end, segment.start + segment.size), count; at < stop;
             at += count) {
            count = MIN(stop - at, CACHE_PAGE - at % CACHE_PAGE);
            held += pages_have(lacking, (at - segment.start) / CACHE_PAGE) ? 0 : count;
        }
    }
    return held;
}

void cache_put_metadata(Cache *cache, const char *key, GBytes *metadata)
{
    page_store_put_metadata(cache->store, key, metadata);
}

GBytes *cache_get_metadata(Cache *cache, const char *key)
{
    return page_store_get_metadata(cache->store, key);
}

static bool cached_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    CachedBlob *blob = (CachedBlob *)self;
    return fetcher_read(blob->fetcher, blob->remote, buf, len, offset, error);
}

static void cached_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    CachedBlob *blob = (CachedBlob *)self;
    fetcher_prefetch(blob->fetcher, blob->remote, len, offset);
}

static uint64_t cached_held(Blob *self, uint64_t len, uint64_t offset)
{
    const CachedBlob *blob = (CachedBlob *)self;
    const char *former_id = ((RemoteBlob *)blob->remote)->former_id;
    uint64_t held = cache_holds(blob->cache, self->id, len, offset);
    held += former_id ? cache_holds(blob->cache, former_id, len, offset) : 0;
    return MIN(held, len);
}

static void cached_blob_destroy(Blob *self)
{
    blob_unref(((CachedBlob *)self)->remote);
}

static Blob *cached_open_blob(Dir *self, const Entry *entry, GError **error)
{
    static const BlobOps ops = {.read = cached_read,
                                .prefetch = cached_prefetch,
                                .held = cached_held,
                                .destroy = cached_blob_destroy};
    CachedDir *dir = (CachedDir *)self;
    Blob *remote = dir_open_blob(dir->remote, entry, error);
    if (!remote || !blob_is_remote(remote))
        return remote;
    CachedBlob *blob = blob_new(sizeof *blob, &ops, remote->size, remote->name, remote->id);
    blob->cache = dir->cache;
    blob->fetcher = dir->fetcher;
    blob->remote = remote;
    return &blob->base;
}

static Listing *cached_list(Dir *self, GError **error)
{
    return dir_list(((CachedDir *)self)->remote, error);
}

static Dir *wrap(Cache *cache, Fetcher *fetcher, Dir *remote);

static Dir *cached_open_dir(Dir *self, const Entry *entry)
{
    CachedDir *dir = (CachedDir *)self;
    g_autoptr(Dir) child = dir_open_dir(dir->remote, entry);
    return wrap(dir->cache, dir->fetcher, child);
}

static void cached_dir_destroy(Dir *self)
{
    dir_unref(((CachedDir *)self)->remote);
}

static Dir *wrap(Cache *cache, Fetcher *fetcher, Dir *remote)
{
    static const DirOps ops = {.list = cached_list,
                               .open_dir = cached_open_dir,
                               .open_blob = cached_open_blob,
                               .destroy = cached_dir_destroy};
    CachedDir *dir = dir_new(sizeof *dir, &ops, remote->name, remote->id);
    dir->cache = cache;
    dir->fetcher = fetcher;
    dir->remote = dir_ref(remote);
    return &dir->base;
}

static Fetcher *get_fetcher(Cache *cache, const Dir *remote)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    Fetcher *fetcher = g_hash_table_lookup(cache->fetchers, remote->id);
    if (!fetcher) {
        fetcher = fetcher_new(cache->store);
        g_hash_table_insert(cache->fetchers, g_strdup(remote->id), fetcher);
    }
    return fetcher;
}

Dir *cache_wrap(Cache *cache, Dir *remote)
{
    return remote->local ? dir_ref(remote) : wrap(cache, get_fetcher(cache, remote), remote);
}

Health *cache_health(Cache *cache, const Dir *remote)
{
    return fetcher_health(get_fetcher(cache, remote));
}
