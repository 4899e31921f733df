/* Looks through the source again and again, since not every save comes through the mount. */
#include "upload/uploader_private.h"

#include "base/log.h"

#include <time.h>

#define SHORTEST_PAUSE G_TIME_SPAN_SECOND
/* A large or slow source is looked through less often. */
#define PAUSE_PER_WORK 50
#define PAUSE_PER_WAIT 4

typedef struct {
    Uploader *uploader;
    GHashTable *troubles;
    bool trims_all;
} Scan;

static void on_failed(const char *path, const GError *error, void *data)
{
    Scan *scan = data;
    GError *trouble = g_error_new(CKPT_ERROR, CKPT_ERROR_DENIED,
                                  "%s; until that is put right, %s "
                                  "is not uploaded",
                                  error->message, *path ? path : "the source");
    /* Only this thread changes the table, so it needs no lock to read it. */
    if (!g_hash_table_contains(scan->uploader->troubles, path))
        log_error("%s", trouble->message);
    g_hash_table_insert(scan->troubles, g_strdup(path), trouble);
}

static void on_found(const UploadUnit *unit, void *data)
{
    Scan *scan = data;
    Uploader *uploader = scan->uploader;
    uint64_t bytes;
    if (scan->trims_all && unit->kind != UNIT_LOOSE) {
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
        sender_ask_trim(uploader, unit->path);
    }
    if (!queue_measure(&uploader->queue, unit, &bytes) ||
        (unit->kind == UNIT_LOOSE && depot_is_written(&uploader->context, unit_file(unit, 0))))
        return;
    g_autoptr(GError) failure = NULL;
    if (!queue_offer(&uploader->queue, unit, &failure))
        on_failed(unit->path, failure, scan);
}

void scanner_scan(Uploader *uploader)
{
    UploadQueue *queue = &uploader->queue;
    Scan scan = {.uploader = uploader,
                 .troubles = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                                   (GDestroyNotify)g_error_free)};
    g_mutex_lock(&queue->lock);
    gint64 began = g_get_monotonic_time();
    scan.trims_all = uploader->trims_all;
    uploader->trims_all = false;
    g_mutex_unlock(&queue->lock);

    discover_walk(&uploader->context.discovery, &(Visitor){on_found, on_failed, &scan});

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    g_hash_table_unref(uploader->troubles);
    uploader->troubles = scan.troubles;
    uploader->scanned = began;
    g_cond_broadcast(&queue->changed);
}

static gint64 thread_work(void)
{
    struct timespec time = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * G_TIME_SPAN_SECOND + time.tv_nsec / 1000;
}

void *scanner_run(void *data)
{
    Uploader *uploader = data;
    UploadQueue *queue = &uploader->queue;
    for (bool is_closing = false; !is_closing;) {
        gint64 work = thread_work();
        scanner_scan(uploader);
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
        gint64 now = g_get_monotonic_time(), took = now - uploader->scanned;
        gint64 pause = MAX(PAUSE_PER_WORK * (thread_work() - work), PAUSE_PER_WAIT * took);
        while (!uploader->is_closing && uploader->scan_asked < uploader->scanned &&
               g_cond_wait_until(&queue->changed, &queue->lock, now + MAX(pause, SHORTEST_PAUSE)))
            continue;
        is_closing = uploader->is_closing;
    }
    return NULL;
}
