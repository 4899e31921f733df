#include "verify/tracked.h"

#define PAGE CACHE_UNIT
#define PAGES_AT_ONCE 16
#define MOST_AHEAD ((uint64_t)128 << 20)
/* Several files are read at once, and all that is fetched ahead must stay until it is read. */
#define CACHE_SHARE 16

typedef struct {
    Blob base;
    Blob *file;
    Tracking tracking;
    Verification *verification;
    uint64_t window;

    GMutex lock;      /* Guards what follows, and is held while the file is read. */
    uint8_t *is_read; /* A bit for each page. */
    uint64_t counted; /* Bytes. */
    uint64_t front;   /* Every page before it has been read. */
    uint64_t fetched; /* How far it has been fetched ahead. */
    PageWatcher watcher;
    void *data;
} Tracked;

static bool is_read(const Tracked *tracked, uint64_t offset)
{
    return tracked->is_read[offset / PAGE / 8] >> (offset / PAGE % 8) & 1;
}

static void count(Tracked *tracked, uint64_t bytes)
{
    tracked->counted += bytes;
    if (tracked->tracking != TRACK_PART)
        *tracked->verification->done += bytes;
}

static void fetch_ahead(Tracked *tracked)
{
    while (tracked->front < tracked->base.size && is_read(tracked, tracked->front))
        tracked->front += PAGE;
    if (tracked->tracking != TRACK_IN_ORDER ||
        tracked->fetched > tracked->front + tracked->window / 2)
        return;
    uint64_t start = MAX(tracked->fetched, tracked->front);
    tracked->fetched = tracked->front + tracked->window;
    CancelToken *before = context_get()->cancel;
    context_get()->cancel = tracked->verification->cancel;
    if (start < tracked->base.size)
        blob_prefetch(tracked->file, tracked->fetched - start, start);
    context_get()->cancel = before;
}

/* The range starts at a page's start, and ends at a page's or the file's end. */
static bool read_pages(Tracked *tracked, uint8_t *bytes, size_t len, uint64_t offset,
                       GError **error)
{
    if (verification_is_over(tracked->verification))
        return fail(error, CKPT_ERROR_IO, "%s: was not read to its end", tracked->base.name);
    fetch_ahead(tracked);
    if (!blob_read(tracked->file, bytes, len, offset, error))
        return false;
    for (uint64_t at = offset; at < offset + len; at += PAGE) {
        size_t size = MIN(PAGE, offset + len - at);
        if (is_read(tracked, at))
            continue;
        if (tracked->watcher &&
            !tracked->watcher(tracked->data, tracked->file, bytes + (at - offset), size, at, error))
            return false;
        tracked->is_read[at / PAGE / 8] |= (uint8_t)(1U << (at / PAGE % 8));
        count(tracked, size);
    }
    return true;
}

/* The range lies within one page. */
static bool read_in_page(Tracked *tracked, uint8_t *bytes, size_t len, uint64_t offset,
                         GError **error)
{
    if (is_read(tracked, offset))
        return blob_read(tracked->file, bytes, len, offset, error);
    uint64_t start = offset - offset % PAGE;
    g_autofree uint8_t *page = g_malloc(PAGE);
    if (!read_pages(tracked, page, MIN(PAGE, tracked->base.size - start), start, error))
        return false;
    memcpy(bytes, page + (offset - start), len);
    return true;
}

static bool tracked_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    Tracked *tracked = (Tracked *)self;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&tracked->lock);
    for (size_t at = 0, step; at < len; at += step) {
        size_t within = (offset + at) % PAGE;
        bool is_whole = within == 0 && len - at >= PAGE;
        step = is_whole ? (len - at) / PAGE * PAGE : MIN(PAGE - within, len - at);
        if (!(is_whole ? read_pages : read_in_page)(tracked, (uint8_t *)buf + at, step, offset + at,
                                                    error))
            return false;
    }
    return true;
}

static void tracked_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    blob_prefetch(((Tracked *)self)->file, len, offset);
}

/* Having this makes blob_trace() stop here. */
static uint64_t tracked_held(G_GNUC_UNUSED Blob *self, G_GNUC_UNUSED uint64_t len,
                             G_GNUC_UNUSED uint64_t offset)
{
    return 0;
}

static void tracked_destroy(Blob *self)
{
    Tracked *tracked = (Tracked *)self;
    blob_unref(tracked->file);
    g_free(tracked->is_read);
    g_mutex_clear(&tracked->lock);
}

Blob *tracked_new(Blob *file, const char *name, Tracking tracking, Verification *verification)
{
    static const BlobOps ops = {.read = tracked_read,
                                .prefetch = tracked_prefetch,
                                .held = tracked_held,
                                .destroy = tracked_destroy};
    g_autofree char *id = g_uuid_string_random();
    Tracked *tracked = blob_new(sizeof *tracked, &ops, file->size, name, id);
    tracked->file = blob_ref(file);
    tracked->tracking = tracking;
    tracked->verification = verification;
    if (tracking == TRACK_IN_ORDER)
        tracked->window = MIN(MOST_AHEAD, cache_room(verification->cache) / CACHE_SHARE);
    tracked->is_read = g_malloc0(file->size / PAGE / 8 + 1);
    g_mutex_init(&tracked->lock);
    return &tracked->base;
}

void tracked_watch(Blob *tracked, PageWatcher watcher, void *data)
{
    ((Tracked *)tracked)->watcher = watcher;
    ((Tracked *)tracked)->data = data;
}

bool tracked_read_up_to(Blob *self, uint64_t end, GError **error)
{
    Tracked *tracked = (Tracked *)self;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&tracked->lock);
    g_autofree uint8_t *bytes = NULL;
    end = end >= self->size ? self->size : end - end % PAGE;
    for (uint64_t at = tracked->front, stop; at < end; at = MAX(stop, at + PAGE)) {
        for (stop = at; stop < MIN(end, at + PAGES_AT_ONCE * PAGE) && !is_read(tracked, stop);)
            stop = MIN(stop + PAGE, end);
        if (stop == at)
            continue;
        bytes = bytes ? bytes : g_malloc(PAGES_AT_ONCE * PAGE);
        if (!read_pages(tracked, bytes, stop - at, at, error))
            return false;
    }
    return true;
}

bool tracked_finish(Blob *self, GError **error)
{
    bool is_whole = tracked_read_up_to(self, self->size, error);
    count((Tracked *)self, self->size - ((Tracked *)self)->counted);
    return is_whole;
}

typedef struct {
    const Blob *tracked;
    uint64_t offset;
} Location;

static void note_range(Blob *traced, G_GNUC_UNUSED uint64_t len, uint64_t offset, void *data)
{
    Location *location = data;
    if (traced == location->tracked)
        location->offset = MIN(location->offset, offset);
}

uint64_t tracked_locate(Blob *tracked, Blob *part)
{
    Location location = {tracked, G_MAXUINT64};
    g_autoptr(Blob) start = blob_slice(part, 0, MIN(part->size, 1));
    blob_trace(start, note_range, &location);
    return location.offset == G_MAXUINT64 ? 0 : location.offset;
}
