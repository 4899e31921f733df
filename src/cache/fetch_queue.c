#include "cache/fetch_queue.h"

#define QUEUE_LIMIT 4096
/* A request for less than this (2 MiB) would spend most of its time on the round trip. */
#define WORTH_A_REQUEST 32U
/* A longer request would keep its reader waiting while other connections fall idle. */
#define LONGEST_REQUEST_SECONDS 0.6

/* No job of that priority starts while this many run. */
static unsigned most_running(const FetchQueue *queue, Priority priority)
{
    static const unsigned spare[PRIORITY_COUNT] = {SPARE_FOR_AWAITED, SPARE_FOR_NEEDED};
    return queue->connections.limit + spare[priority];
}

void fetch_queue_init(FetchQueue *queue)
{
    *queue = (FetchQueue){.segments = g_hash_table_new(cache_key_hash, cache_key_equal)};
    connection_limit_init(&queue->connections);
}

void fetch_queue_clear(FetchQueue *queue)
{
    for (GQueue *jobs = queue->queues; jobs < queue->queues + PRIORITY_COUNT; jobs++) {
        while (jobs->head)
            fetch_queue_remove(queue, jobs->head->data);
    }
    g_hash_table_unref(queue->segments);
}

SegmentJobs *fetch_queue_find(FetchQueue *queue, const Segment *segment)
{
    return g_hash_table_lookup(queue->segments, &segment->key);
}

/* The caller queues it. */
static FetchJob *job_new(SegmentJobs *group, unsigned first, unsigned end,
                         const JobPriority *wanted)
{
    FetchJob *job = g_new(FetchJob, 1);
    *job = (FetchJob){.group = group,
                      .first = first,
                      .end = end,
                      .priority = wanted->priority,
                      .cancel = cancel_token_ref(wanted->cancel),
                      .since = wanted->since,
                      .in_segment.data = job,
                      .in_queue.data = job};
    g_queue_push_tail_link(&group->jobs, &job->in_segment);
    return job;
}

void fetch_queue_remove(FetchQueue *queue, FetchJob *job)
{
    SegmentJobs *group = job->group;
    if (job->running)
        queue->running--;
    else
        g_queue_unlink(&queue->queues[job->priority], &job->in_queue);
    g_queue_unlink(&group->jobs, &job->in_segment);
    cancel_token_unref(job->cancel);
    g_free(job);
    if (group->jobs.length == 0) {
        g_hash_table_remove(queue->segments, group);
        blob_unref(group->remote);
        g_free(group);
    }
}

/* Cuts a queued job before `page`, and returns the second part, which is next in the queue. */
static FetchJob *split(FetchQueue *queue, FetchJob *job, unsigned page)
{
    JobPriority same = {job->priority, job->cancel, job->since};
    FetchJob *rest = job_new(job->group, page, job->end, &same);
    job->end = page;
    g_queue_insert_after_link(&queue->queues[job->priority], &job->in_queue, &rest->in_queue);
    return rest;
}

static void set_cancel_token(FetchJob *job, CancelToken *cancel)
{
    CancelToken *former = job->cancel;
    job->cancel = cancel_token_ref(cancel);
    cancel_token_unref(former);
}

static void enqueue_as(FetchQueue *queue, FetchJob *job, const JobPriority *wanted)
{
    job->priority = wanted->priority;
    job->since = wanted->since;
    set_cancel_token(job, wanted->cancel);
    g_queue_push_tail_link(&queue->queues[job->priority], &job->in_queue);
}

/* `page` is the first that is wanted; a long stretch before it stays behind. */
static void promote(FetchQueue *queue, FetchJob *job, unsigned page, const JobPriority *wanted)
{
    if (page - job->first >= WORTH_A_REQUEST / 2)
        job = split(queue, job, page);
    g_queue_unlink(&queue->queues[job->priority], &job->in_queue);
    enqueue_as(queue, job, wanted);
}

PageSet fetch_queue_raise(FetchQueue *queue, const Segment *segment, PageSet pages,
                          const JobPriority *wanted)
{
    SegmentJobs *group = fetch_queue_find(queue, segment);
    for (GList *link = group ? group->jobs.head : NULL; link; link = link->next) {
        FetchJob *job = link->data;
        PageSet held = pages_between(job->first, job->end);
        unsigned first, end;
        if (!pages_first_run(pages_common(pages, held), &first, &end))
            continue;
        pages = pages_without(pages, held);
        if (job->running)
            continue;
        if (wanted->priority < job->priority)
            promote(queue, job, first, wanted);
        else if (job->priority == PRIORITY_AHEAD)
            set_cancel_token(job, wanted->cancel); /* The later reader is likelier to stay. */
    }
    return pages;
}

/* A queued job like the one that `wanted` would make, which starts or ends at `page`. */
static FetchJob *neighbour(const SegmentJobs *group, unsigned page, const JobPriority *wanted)
{
    for (GList *link = group->jobs.head; link; link = link->next) {
        FetchJob *job = link->data;
        if (!job->running && job->priority == wanted->priority && job->cancel == wanted->cancel &&
            (job->first == page || job->end == page))
            return job;
    }
    return NULL;
}

static void add_run(FetchQueue *queue, SegmentJobs *group, unsigned first, unsigned end,
                    const JobPriority *wanted)
{
    FetchJob *before = neighbour(group, first, wanted), *after = neighbour(group, end, wanted);
    if (before && after) {
        before->end = after->end;
        fetch_queue_remove(queue, after);
    } else if (before) {
        before->end = end;
    } else if (after) {
        after->first = first;
    } else {
        FetchJob *job = job_new(group, first, end, wanted);
        g_queue_push_tail_link(&queue->queues[job->priority], &job->in_queue);
    }
}

void fetch_queue_add(FetchQueue *queue, Blob *remote, const Segment *segment, PageSet pages,
                     const JobPriority *wanted)
{
    if (wanted->priority == PRIORITY_AWAITED)
        queue->since_awaited = 0;
    pages = fetch_queue_raise(queue, segment, pages, wanted);
    if (!pages_any(pages) || (wanted->priority != PRIORITY_AWAITED &&
                              queue->queues[wanted->priority].length >= QUEUE_LIMIT))
        return;
    SegmentJobs *group = fetch_queue_find(queue, segment);
    if (!group) {
        group = g_new(SegmentJobs, 1);
        *group = (SegmentJobs){.segment = *segment, .remote = blob_ref(remote)};
        g_hash_table_add(queue->segments, group);
    }
    for (unsigned first, end; pages_first_run(pages, &first, &end);) {
        add_run(queue, group, first, end, wanted);
        pages = pages_without(pages, pages_between(first, end));
    }
}

unsigned fetch_queue_ready(const FetchQueue *queue)
{
    unsigned total = queue->running;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        if (total < most_running(queue, priority))
            total = MIN(total + queue->queues[priority].length, most_running(queue, priority));
    }
    return total - queue->running;
}

/*
 * Each connection's speed is limited, so idle ones should share the job; but not once readahead is
 * well ahead of every reader, when more requests would only cost more.
 */
static bool is_worth_halving(const FetchQueue *queue, const FetchJob *job)
{
    unsigned pages = job->end - job->first;
    double rate = queue->connections.rate_each;
    unsigned limit = queue->connections.limit;
    bool is_urgent = job->priority < PRIORITY_AHEAD || queue->since_awaited < limit;
    return pages >= 2 * WORTH_A_REQUEST &&
           ((is_urgent && queue->running + fetch_queue_ready(queue) < limit * 2 / 3) ||
            (rate > 0 && (double)(pages * CACHE_PAGE) > rate * LONGEST_REQUEST_SECONDS));
}

FetchJob *fetch_queue_start(FetchQueue *queue)
{
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        GQueue *jobs = &queue->queues[priority];
        while (jobs->head && cancel_token_is_cancelled(((FetchJob *)jobs->head->data)->cancel))
            fetch_queue_remove(queue, jobs->head->data);
        if (!jobs->head || queue->running >= most_running(queue, priority))
            continue;
        FetchJob *job = jobs->head->data;
        while (is_worth_halving(queue, job))
            split(queue, job, (job->first + job->end) / 2);
        g_queue_unlink(jobs, &job->in_queue);
        job->running = true;
        queue->running++;
        queue->since_awaited++;
        return job;
    }
    return NULL;
}

void fetch_queue_again(FetchQueue *queue, FetchJob *job, gint64 since)
{
    job->running = false;
    queue->running--;
    enqueue_as(queue, job, &(JobPriority){.priority = PRIORITY_AWAITED, .since = since});
}

void fetch_queue_abandon(FetchQueue *queue, const Blob *remote)
{
    for (int priority = PRIORITY_NEEDED; priority < PRIORITY_COUNT; priority++) {
        for (GList *link = queue->queues[priority].head, *next; link; link = next) {
            next = link->next;
            FetchJob *job = link->data;
            if (g_str_equal(job->group->remote->id, remote->id))
                fetch_queue_remove(queue, job);
        }
    }
}
