/*
 * A transfer puts pages in the page store, then copies them to the readers who wait for them, and
 * only then gives them up in the queue. So a reader is served whether or not the page store keeps
 * them.
 *
 * The page store is looked at without the lock, so a page can arrive between that look and taking
 * the lock, and be in neither place. `arrivals` changes in that case, and the thread looks again.
 */
#include "cache/fetcher.h"

#include "cache/fetch_queue.h"
#include "cache/stall_tracker.h"
#include "store/remote_blob.h"

#include <stdatomic.h>

/* Pages are gathered into writes of this many, unless a reader is waiting for them. */
#define BATCH_PAGES 8U
#define ARRIVAL_SLOTS 1024
/* Readers who began to wait this close together run out of time together. */
#define SAME_TIME G_TIME_SPAN_SECOND

struct Fetcher {
    PageStore *store;
    Health health;
    CancelToken *open;                   /* Cancelled to end the threads. */
    atomic_uint arrivals[ARRIVAL_SLOTS]; /* By segment key. Changed only under the lock. */
    _Atomic uint64_t hit, missed, fetched, failed; /* As in CacheFigures. */
    GMutex lock; /* Guards what follows, and every waiter. Never held during I/O. */
    GCond work;
    FetchQueue queue;
    StallTracker stalls;
    GThread *threads[MOST_JOBS];
    unsigned thread_count;
};

typedef struct {
    PageRead *read;
    gint64 since;
    GCond woken;
    bool waiting; /* It is among its group's waiters. */
    GError *error;
    GList link;
} Waiter;

typedef struct {
    Fetcher *fetcher;
    FetchJob *job;
    char *batch; /* What has arrived from the start of page job->first on. */
    size_t filled;
    gint64 started;
    bool has_page;
    gint64 progressed; /* When pages were last delivered, or 0. */
} Transfer;

static atomic_uint *arrivals(Fetcher *fetcher, const Segment *segment)
{
    return &fetcher->arrivals[segment->key.low % ARRIVAL_SLOTS];
}

static void wake(SegmentJobs *group, Waiter *waiter)
{
    g_queue_unlink(&group->waiters, &waiter->link);
    waiter->waiting = false;
    g_cond_signal(&waiter->woken);
}

static void wake_worker(Fetcher *fetcher);

static void note_throttling(Fetcher *fetcher)
{
    if (context_get()->was_throttled)
        connection_limit_note_throttling(&fetcher->queue.connections, g_get_monotonic_time());
    context_get()->was_throttled = false;
}

/* For each page as it arrives: whole batches would be too coarse a measure on a slow connection. */
static void tune_connections(Transfer *transfer)
{
    gint64 now = g_get_monotonic_time();
    FetchQueue *queue = &transfer->fetcher->queue;
    ConnectionLimit *connections = &queue->connections;
    if (!transfer->has_page)
        connection_limit_note_latency(connections, now - transfer->started);
    transfer->has_page = true;
    note_throttling(transfer->fetcher);
    unsigned before = connections->limit;
    bool all_in_use = queue->running + fetch_queue_ready(queue) >= before;
    connection_limit_note_bytes(connections, CACHE_PAGE, all_in_use, now);
    if (connections->limit > before)
        wake_worker(transfer->fetcher);
}

/* Hands over the batch's whole pages. Only a transfer that has ended leaves a part of one. */
static void deliver(Transfer *transfer)
{
    Fetcher *fetcher = transfer->fetcher;
    FetchJob *job = transfer->job;
    SegmentJobs *group = job->group;
    bool last = transfer->filled == segment_bytes(&group->segment, job->first, job->end);
    unsigned end = last ? job->end : job->first + (unsigned)(transfer->filled / CACHE_PAGE);
    if (end == job->first)
        return;
    page_store_put(fetcher->store, &group->segment, job->first, end, transfer->batch);
    fetcher->fetched += segment_bytes(&group->segment, job->first, end);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&fetcher->lock);
    for (GList *link = group->waiters.head, *next; link; link = next) {
        next = link->next;
        Waiter *waiter = link->data;
        for (unsigned page = job->first; page < end; page++) {
            if (pages_have(waiter->read->missing, page))
                page_read_fill(waiter->read, page,
                               transfer->batch + (page - job->first) * CACHE_PAGE);
        }
        if (!pages_any(waiter->read->missing))
            wake(group, waiter);
    }
    job->first = end;
    transfer->filled = 0;
    transfer->progressed = g_get_monotonic_time();
    stall_tracker_note_progress(&fetcher->stalls, &group->segment, transfer->progressed);
    ++*arrivals(fetcher, &group->segment);
}

/* Whether the batch has all that some reader still wants of this job. */
static bool batch_is_awaited(const Transfer *transfer)
{
    const FetchJob *job = transfer->job;
    unsigned end = job->first + (unsigned)(transfer->filled / CACHE_PAGE);
    for (GList *link = job->group->waiters.head; link; link = link->next) {
        PageSet missing = ((Waiter *)link->data)->read->missing;
        if (pages_any(pages_common(missing, pages_between(job->first, end))) &&
            !pages_any(pages_common(missing, pages_between(end, job->end))))
            return true;
    }
    return false;
}

/* Returns whether to deliver the batch now. */
static bool note_page(Transfer *transfer)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&transfer->fetcher->lock);
    tune_connections(transfer);
    return transfer->filled == BATCH_PAGES * CACHE_PAGE || batch_is_awaited(transfer);
}

static void receive(void *data, const void *bytes, size_t len)
{
    Transfer *transfer = data;
    for (const char *next = bytes; len > 0;) {
        size_t count = MIN(len, CACHE_PAGE - transfer->filled % CACHE_PAGE);
        memcpy(transfer->batch + transfer->filled, next, count);
        transfer->filled += count;
        next += count;
        len -= count;
        if (transfer->filled % CACHE_PAGE == 0 && note_page(transfer))
            deliver(transfer);
    }
}

/*
 * A reader is given the error only if it has had its own timeout's worth of tries. For those who
 * joined later, or joined a prefetch, the job runs again until the earliest one's time is up.
 */
static void handle_failure(const Transfer *transfer, const GError *error)
{
    FetchQueue *queue = &transfer->fetcher->queue;
    StallTracker *stalls = &transfer->fetcher->stalls;
    FetchJob *job = transfer->job;
    SegmentJobs *group = job->group;
    gint64 silent_since = MAX(job->since, transfer->progressed), earliest = G_MAXINT64;
    gint64 now = g_get_monotonic_time();
    bool timed_out = error_is(error, CKPT_ERROR_IO);
    if (timed_out)
        stalls->transfers->failed = now;
    for (GList *link = group->waiters.head, *next; link; link = next) {
        next = link->next;
        Waiter *waiter = link->data;
        if (!pages_any(pages_common(waiter->read->missing, pages_between(job->first, job->end))))
            continue;
        if (job->priority == PRIORITY_AWAITED &&
            (waiter->since <= silent_since + SAME_TIME || !timed_out)) {
            if (timed_out)
                stall_tracker_note_read_error(stalls, &group->segment, silent_since, now);
            waiter->error = g_error_copy(error);
            wake(group, waiter);
        } else {
            earliest = MIN(earliest, waiter->since);
        }
    }
    fetch_queue_abandon(queue, group->remote);
    if (earliest == G_MAXINT64)
        fetch_queue_remove(queue, job);
    else
        fetch_queue_again(queue, job, MAX(earliest, transfer->progressed));
}

static bool run_transfer(Transfer *transfer, GError **error)
{
    const FetchJob *job = transfer->job;
    const Segment *segment = &job->group->segment;
    Sink sink = {receive, transfer, job->since, transfer->fetcher->open};
    bool whole =
        remote_stream(job->group->remote, &sink, segment_bytes(segment, job->first, job->end),
                      segment->start + job->first * CACHE_PAGE, error);
    deliver(transfer);
    return whole;
}

static void *work(void *data);

/* Gets one more thread going if a job is ready. That thread does the same in its turn. */
static void wake_worker(Fetcher *fetcher)
{
    if (fetch_queue_ready(&fetcher->queue) == 0 || cancel_token_is_cancelled(fetcher->open))
        return;
    if (fetcher->thread_count > fetcher->queue.running) {
        g_cond_signal(&fetcher->work);
        return;
    }
    /* If the system has no thread to give, the job waits for one that we have. */
    GThread *thread = fetcher->thread_count ? g_thread_try_new("fetch", work, fetcher, NULL)
                                            : g_thread_new("fetch", work, fetcher);
    if (thread)
        fetcher->threads[fetcher->thread_count++] = thread;
}

/* A prefetch ends when its source has been silent for a timeout, as readers may yet join it. */
static FetchJob *start_job(Fetcher *fetcher)
{
    FetchJob *job = fetch_queue_start(&fetcher->queue);
    if (fetcher->queue.running == 0)
        fetcher->health.transfers.busy = false;
    if (job && fetcher->queue.running == 1)
        service_note_start(&fetcher->health.transfers, g_get_monotonic_time());
    if (job && job->priority != PRIORITY_AWAITED)
        job->since = fetcher->health.transfers.since;
    return job;
}

static void *work(void *data)
{
    Fetcher *fetcher = data;
    g_autofree char *batch = g_malloc(BATCH_PAGES * CACHE_PAGE);
    g_mutex_lock(&fetcher->lock);
    while (!cancel_token_is_cancelled(fetcher->open)) {
        FetchJob *job = start_job(fetcher);
        if (!job) {
            g_cond_wait(&fetcher->work, &fetcher->lock);
            continue;
        }
        wake_worker(fetcher);
        g_mutex_unlock(&fetcher->lock);
        Transfer transfer = {fetcher, job, batch, .started = g_get_monotonic_time()};
        g_autoptr(GError) error = NULL;
        bool whole = run_transfer(&transfer, &error);
        fetcher->failed += !whole;
        g_mutex_lock(&fetcher->lock);
        note_throttling(fetcher);
        if (whole)
            fetch_queue_remove(&fetcher->queue, job);
        else
            handle_failure(&transfer, error);
    }
    g_mutex_unlock(&fetcher->lock);
    return NULL;
}

Fetcher *fetcher_new(PageStore *store)
{
    Fetcher *fetcher = g_new0(Fetcher, 1);
    fetcher->store = store;
    fetcher->open = cancel_token_new();
    g_mutex_init(&fetcher->lock);
    g_cond_init(&fetcher->work);
    fetch_queue_init(&fetcher->queue);
    stall_tracker_init(&fetcher->stalls, &fetcher->health.transfers);
    return fetcher;
}

void fetcher_free(Fetcher *fetcher)
{
    g_mutex_lock(&fetcher->lock);
    cancel_token_cancel(fetcher->open);
    g_cond_broadcast(&fetcher->work);
    g_mutex_unlock(&fetcher->lock);
    for (unsigned i = 0; i < fetcher->thread_count; i++)
        g_thread_join(fetcher->threads[i]);
    fetch_queue_clear(&fetcher->queue);
    stall_tracker_clear(&fetcher->stalls);
    g_cond_clear(&fetcher->work);
    g_mutex_clear(&fetcher->lock);
    cancel_token_unref(fetcher->open);
    g_free(fetcher);
}

/* Queues those of the pages that are neither in the page store nor on their way. */
static void request(Fetcher *fetcher, Blob *remote, const Segment *segment, PageSet pages,
                    const JobPriority *wanted)
{
    g_mutex_lock(&fetcher->lock);
    if (stall_tracker_has_just_failed(&fetcher->stalls, segment, g_get_monotonic_time()))
        pages = (PageSet){0}; /* A reader would have to sit out this try before its own. */
    pages = fetch_queue_raise(&fetcher->queue, segment, pages, wanted);
    while (pages_any(pages)) {
        unsigned seen = *arrivals(fetcher, segment);
        g_mutex_unlock(&fetcher->lock);
        pages = page_store_lacks(fetcher->store, segment, pages);
        g_mutex_lock(&fetcher->lock);
        if (seen == *arrivals(fetcher, segment)) {
            fetch_queue_add(&fetcher->queue, remote, segment, pages, wanted);
            break;
        }
    }
    wake_worker(fetcher);
    g_mutex_unlock(&fetcher->lock);
}

/* A segment that was begun under the blob's former id stays there until it is evicted. */
static Segment find_segment(Fetcher *fetcher, const Blob *remote, uint64_t offset)
{
    const char *former_id = ((const RemoteBlob *)remote)->former_id;
    Segment former = segment_at(former_id ? former_id : remote->id, remote->size, offset);
    return !former_id || page_store_has(fetcher->store, &former)
               ? former
               : segment_at(remote->id, remote->size, offset);
}

static void request_range(Fetcher *fetcher, Blob *remote, uint64_t len, uint64_t offset,
                          const JobPriority *wanted)
{
    /* More would push out its own beginning before that is read. */
    uint64_t most = page_store_room(fetcher->store) / 2;
    for (uint64_t end = offset + MIN(len, most); offset < end;) {
        Segment segment = find_segment(fetcher, remote, offset);
        size_t count = MIN(end, segment.start + segment.size) - offset;
        request(fetcher, remote, &segment, pages_touched(count, offset - segment.start), wanted);
        offset += count;
    }
}

static const JobPriority needed = {.priority = PRIORITY_NEEDED};

void fetcher_prefetch(Fetcher *fetcher, Blob *remote, uint64_t len, uint64_t offset)
{
    const Context *context = context_get();
    JobPriority ahead = {.priority = context->is_for_later ? PRIORITY_LATER : PRIORITY_AHEAD,
                         .cancel = context->cancel};
    if (!cancel_token_is_cancelled(ahead.cancel))
        request_range(fetcher, remote, len, offset, ahead.cancel ? &ahead : &needed);
}

/*
 * Sleeps until the read is whole or a job that it depends on has failed; or returns at once if
 * pages have arrived since `seen`. So success does not mean that the read is whole.
 */
static bool await(Fetcher *fetcher, Blob *remote, const Segment *segment, PageRead *read,
                  unsigned seen, gint64 asked, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&fetcher->lock);
    if (seen != *arrivals(fetcher, segment))
        return true;
    gint64 now = g_get_monotonic_time();
    if (fetcher->queue.running == 0)
        service_note_start(&fetcher->health.transfers, now);
    gint64 since = stall_tracker_count_from(&fetcher->stalls, segment, asked, now);
    JobPriority awaited = {.priority = PRIORITY_AWAITED, .since = since};
    fetch_queue_add(&fetcher->queue, remote, segment, read->missing, &awaited);
    wake_worker(fetcher);

    Waiter waiter = {.read = read, .since = since, .waiting = true, .link.data = &waiter};
    g_cond_init(&waiter.woken);
    SegmentJobs *group = fetch_queue_find(&fetcher->queue, segment);
    g_queue_push_tail_link(&group->waiters, &waiter.link);
    while (waiter.waiting) {
        if (!context_wait(&waiter.woken, &fetcher->lock, &waiter.error))
            wake(group, &waiter);
    }
    g_cond_clear(&waiter.woken);
    return !waiter.error || error_propagate(error, &waiter.error);
}

/* `beyond` bytes of the same read follow in later segments, and are fetched alongside. */
static bool read_segment(Fetcher *fetcher, Blob *remote, const Segment *segment, PageRead *read,
                         size_t beyond, GError **error)
{
    for (gint64 asked = 0;;) {
        unsigned seen = *arrivals(fetcher, segment);
        PageSet lost = page_store_read(fetcher->store, segment, read);
        if (!pages_any(read->missing)) {
            *(asked ? &fetcher->missed : &fetcher->hit) += read->len;
            return true;
        }
        /* Readahead took these for present, and would leave them to be fetched one by one. */
        if (pages_any(lost))
            request(fetcher, remote, segment, lost, &needed);
        if (!asked) {
            const Requester *requester = context_get()->requester;
            asked = requester ? requester->since : g_get_monotonic_time();
            request_range(fetcher, remote, beyond, segment->start + segment->size, &needed);
        }
        if (!context_may_wait(error)) {
            context_get()->blocked_on = fetcher;
            request(fetcher, remote, segment, read->missing, &needed);
            return false;
        }
        if (!await(fetcher, remote, segment, read, seen, asked, error))
            return false;
    }
}

static void drop_behind(Fetcher *fetcher, const Blob *remote, size_t len, uint64_t offset)
{
    for (size_t done = 0, count; done < len; done += count) {
        Segment segment = find_segment(fetcher, remote, offset + done);
        count = MIN(len - done, segment.start + segment.size - (offset + done));
        page_store_drop_behind(fetcher->store, &segment, count);
    }
}

bool fetcher_read(Fetcher *fetcher, Blob *remote, void *buf, size_t len, uint64_t offset,
                  GError **error)
{
    for (size_t done = 0, count; done < len; done += count) {
        Segment segment = find_segment(fetcher, remote, offset + done);
        size_t start = offset + done - segment.start;
        count = MIN(len - done, segment.size - start);
        PageRead read = {(char *)buf + done, count, start, pages_touched(count, start)};
        if (!read_segment(fetcher, remote, &segment, &read, len - done - count, error))
            return false;
    }
    /* Only now, since a read that fails part of the way is tried again. */
    if (context_get()->drops_behind)
        drop_behind(fetcher, remote, len, offset);
    return true;
}

void fetcher_figures(Fetcher *fetcher, CacheFigures *figures)
{
    figures->hit += fetcher->hit;
    figures->missed += fetcher->missed;
    figures->fetched += fetcher->fetched;
    figures->failed += fetcher->failed;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&fetcher->lock);
    figures->running += fetcher->queue.running;
    for (Priority priority = 0; priority < PRIORITY_COUNT; priority++)
        figures->queued += fetcher->queue.queues[priority].length;
}

Health *fetcher_health(Fetcher *fetcher)
{
    return &fetcher->health;
}
