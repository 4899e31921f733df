/* Tells what is pending, and waits for it. */
#include "upload/uploader_private.h"

#include "base/path.h"

#define SCAN_PATIENCE (2 * G_TIME_SPAN_SECOND)
#define WAIT_STEP (100 * G_TIME_SPAN_MILLISECOND)

static void entry_clear(void *data)
{
    UploadEntry *entry = data;
    g_free(entry->path);
    g_clear_error(&entry->problem);
}

void upload_report_clear(UploadReport *report)
{
    g_clear_pointer(&report->pending, g_array_unref);
}

static bool overlap(const char *one, const char *other)
{
    return !*one || !*other || path_is_within(one, other) || path_is_within(other, one);
}

static uint64_t bytes_left(const Uploader *uploader, const Pending *pending)
{
    uint64_t sent = pending->is_sending ? uploader->queue.sent : 0;
    return pending->bytes - MIN(sent, pending->bytes);
}

static void add_entry(const Uploader *uploader, UploadReport *report, const char *path,
                      UploadEntry entry, const GError *problem)
{
    entry.path = g_build_path("/", local_layer_prefix(uploader->context.local), path, NULL);
    entry.problem = problem ? g_error_copy(problem) : NULL;
    report->pending_bytes += entry.bytes;
    g_array_append_val(report->pending, entry);
}

static int by_path(const void *one, const void *other)
{
    return strcmp(((const UploadEntry *)one)->path, ((const UploadEntry *)other)->path);
}

UploadReport report_make(Uploader *uploader, const char *path, gint64 until)
{
    UploadReport report = {.target = uploader->context.target->top->name,
                           .pending = g_array_new(FALSE, FALSE, sizeof(UploadEntry)),
                           .uploaded_bytes = uploader->uploaded + uploader->queue.sent};
    g_array_set_clear_func(report.pending, entry_clear);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->queue.pending);
    for (void *value; path && g_hash_table_iter_next(&iter, NULL, &value);) {
        const Pending *pending = value;
        UploadEntry entry = {.bytes = bytes_left(uploader, pending),
                             .is_sending = pending->is_sending};
        if (pending->since <= until && overlap(pending->path, path))
            add_entry(uploader, &report, pending->path, entry, pending->problem);
    }
    g_hash_table_iter_init(&iter, uploader->troubles);
    for (void *troubled, *problem; path && g_hash_table_iter_next(&iter, &troubled, &problem);)
        if (overlap(troubled, path) && !g_hash_table_contains(uploader->queue.pending, troubled))
            add_entry(uploader, &report, troubled, (UploadEntry){0}, problem);
    g_array_sort(report.pending, by_path);
    return report;
}

static void wait_a_step(Uploader *uploader)
{
    g_cond_wait_until(&uploader->queue.changed, &uploader->queue.lock,
                      g_get_monotonic_time() + WAIT_STEP);
}

static bool is_wanted(CancelToken *cancel)
{
    return !context_is_stopping() && !cancel_token_is_cancelled(cancel);
}

static void await_scan(Uploader *uploader, gint64 deadline, CancelToken *cancel)
{
    gint64 asked = uploader->scan_asked = g_get_monotonic_time();
    g_cond_broadcast(&uploader->queue.changed);
    while (uploader->scanned <= asked && g_get_monotonic_time() < deadline && is_wanted(cancel))
        wait_a_step(uploader);
}

UploadReport uploader_report(Uploader *uploader)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    await_scan(uploader, g_get_monotonic_time() + SCAN_PATIENCE, NULL);
    return report_make(uploader, "", G_MAXINT64);
}

/* NULL if the tree's `path` has nothing to do with the source. */
static const char *within_source(const Uploader *uploader, const char *path)
{
    const char *prefix = local_layer_prefix(uploader->context.local);
    if (!overlap(path, prefix))
        return NULL;
    path += MIN(strlen(prefix), strlen(path));
    return path + (*path == '/');
}

/* What one caller waits for. */
typedef struct {
    const char *path;
    gint64 began; /* Only tries since then count. */
    uint64_t bytes;
    guint hopeful;   /* Parcels that may yet go... */
    bool has_outage; /* ...though the store has failed one. */
} Wait;

static void take_stock(Uploader *uploader, Wait *wait)
{
    *wait = (Wait){.path = wait->path, .began = wait->began};
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->queue.pending);
    for (void *value; wait->path && g_hash_table_iter_next(&iter, NULL, &value);) {
        const Pending *pending = value;
        bool is_outage = error_is(pending->problem, CKPT_ERROR_IO);
        bool has_failed = pending->problem && pending->tried >= wait->began;
        if (!overlap(pending->path, wait->path) || pending->since > wait->began ||
            (has_failed && !is_outage))
            continue;
        wait->bytes += bytes_left(uploader, pending);
        wait->hopeful++;
        wait->has_outage |= is_outage && (has_failed || !pending->is_sending);
    }
}

static void try_all_now(Uploader *uploader)
{
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->queue.pending);
    for (void *value; g_hash_table_iter_next(&iter, NULL, &value);) {
        Pending *pending = value;
        pending->next_try = pending->pause = pending->changes = 0;
        if (error_is(pending->problem, CKPT_ERROR_IO))
            g_clear_error(&pending->problem);
    }
    g_cond_broadcast(&uploader->queue.changed);
}

static void await_uploads(Uploader *uploader, const SyncRequest *request, Wait *wait)
{
    double timeout = request->timeout ? request->timeout : uploader->context.target->policy.timeout;
    Wait best = {.bytes = G_MAXUINT64, .hopeful = G_MAXUINT};
    for (gint64 progressed = wait->began; is_wanted(request->cancel); wait_a_step(uploader)) {
        take_stock(uploader, wait);
        *request->total = MAX(*request->total, wait->bytes);
        *request->done = *request->total - wait->bytes;
        gint64 now = g_get_monotonic_time();
        if (wait->bytes < best.bytes || wait->hopeful < best.hopeful)
            progressed = now;
        best.bytes = MIN(best.bytes, wait->bytes);
        best.hopeful = MIN(best.hopeful, wait->hopeful);
        bool is_stuck = (double)(now - progressed) > timeout * G_TIME_SPAN_SECOND &&
                        (wait->has_outage || request->timeout);
        if (is_stuck || (wait->hopeful == 0 && !sender_has_trims(uploader)))
            return;
    }
}

UploadReport uploader_sync(Uploader *uploader, const SyncRequest *request)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    uploader->trims_all = true;
    await_scan(uploader, G_MAXINT64, request->cancel);
    Wait wait = {.path = within_source(uploader, request->path), .began = g_get_monotonic_time()};
    uploader->syncs++;
    uploader->synced = wait.began;
    sender_hasten_trims(uploader);
    try_all_now(uploader);
    await_uploads(uploader, request, &wait);
    uploader->syncs--;
    /* What a check before freeing has found wanting is pending again, and has to go first. */
    if (uploader->queue.doubted > wait.began && is_wanted(request->cancel)) {
        g_clear_pointer(&locker, g_mutex_locker_free);
        return uploader_sync(uploader, request);
    }
    return report_make(uploader, wait.path, wait.began);
}
