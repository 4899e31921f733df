#include "cache/fetch_queue.h"

#define QUEUE_LIMIT 4096
/* A request for less than this (2 MiB) would spend most of its time on the round trip. */
#define WORTH_A_REQUEST 32U
/* Jobs are halved while there are fewer than this, since each connection's speed is limited. */
#define SPREAD 16U

static const unsigned most_running[PRIORITY_COUNT] = {MOST_JOBS, MOST_NEEDED, MOST_AHEAD};

void fetch_queue_init(FetchQueue *schedule)
{
    *schedule = (FetchQueue){.flights = g_hash_table_new(cache_key_hash, cache_key_equal)};
}

void fetch_queue_clear(FetchQueue *schedule)
{
    for (GQueue *queue = schedule->queues; queue < schedule->queues + PRIORITY_COUNT; queue++) {
        while (queue->head)
            fetch_queue_remove(schedule, queue->head->data);
    }
    g_hash_table_unref(schedule->flights);
}

SegmentJobs *fetch_queue_find(FetchQueue *schedule, const Segment *segment)
{
    return g_hash_table_lookup(schedule->flights, &segment->key);
}

/* The caller queues it. */
static Job *job_new(SegmentJobs *flight, unsigned first, unsigned end, const JobPriority *urgency)
{
    Job *job = g_new(Job, 1);
    *job = (Job){.flight = flight,
                 .first = first,
                 .end = end,
                 .priority = urgency->priority,
                 .cancel = cancel_token_ref(urgency->cancel),
                 .since = urgency->since,
                 .in_flight.data = job,
                 .in_queue.data = job};
    g_queue_push_tail_link(&flight->jobs, &job->in_flight);
    return job;
}

void fetch_queue_remove(FetchQueue *schedule, Job *job)
{
    SegmentJobs *flight = job->flight;
    if (job->running)
        schedule->running--;
    else
        g_queue_unlink(&schedule->queues[job->priority], &job->in_queue);
    g_queue_unlink(&flight->jobs, &job->in_flight);
    cancel_token_unref(job->cancel);
    g_free(job);
    if (flight->jobs.length == 0) {
        g_hash_table_remove(schedule->flights, flight);
        blob_unref(flight->remote);
        g_free(flight);
    }
}

/* Cuts a queued job before `page`, and returns the second part, which is next in the queue. */
static Job *split(FetchQueue *schedule, Job *job, unsigned page)
{
    JobPriority same = {job->priority, job->cancel, job->since};
    Job *rest = job_new(job->flight, page, job->end, &same);
    job->end = page;
    g_queue_insert_after_link(&schedule->queues[job->priority], &job->in_queue, &rest->in_queue);
    return rest;
}

static void set_interest(Job *job, CancelToken *cancel)
{
    CancelToken *former = job->cancel;
    job->cancel = cancel_token_ref(cancel);
    cancel_token_unref(former);
}

static void enqueue_as(FetchQueue *schedule, Job *job, const JobPriority *urgency)
{
    job->priority = urgency->priority;
    job->since = urgency->since;
    set_interest(job, urgency->cancel);
    g_queue_push_tail_link(&schedule->queues[job->priority], &job->in_queue);
}

/* `page` is the first that is wanted; a long stretch before it stays behind. */
static void promote(FetchQueue *schedule, Job *job, unsigned page, const JobPriority *urgency)
{
    if (page - job->first >= WORTH_A_REQUEST / 2)
        job = split(schedule, job, page);
    g_queue_unlink(&schedule->queues[job->priority], &job->in_queue);
    enqueue_as(schedule, job, urgency);
}

PageSet fetch_queue_raise(FetchQueue *schedule, const Segment *segment, PageSet pages,
                          const JobPriority *urgency)
{
    SegmentJobs *flight = fetch_queue_find(schedule, segment);
    for (GList *link = flight ? flight->jobs.head : NULL; link; link = link->next) {
        Job *job = link->data;
        PageSet held = pages_between(job->first, job->end);
        unsigned first, end;
        if (!pages_first_run(pages_common(pages, held), &first, &end))
            continue;
        pages = pages_without(pages, held);
        if (job->running)
            continue;
        if (urgency->priority < job->priority)
            promote(schedule, job, first, urgency);
        else if (job->priority == PRIORITY_AHEAD)
            set_interest(job, urgency->cancel); /* The later reader is likelier to stay. */
    }
    return pages;
}

/* A queued job like the one that `urgency` would make, which starts or ends at `page`. */
static Job *neighbour(const SegmentJobs *flight, unsigned page, const JobPriority *urgency)
{
    for (GList *link = flight->jobs.head; link; link = link->next) {
        Job *job = link->data;
        if (!job->running && job->priority == urgency->priority && job->cancel == urgency->cancel &&
            (job->first == page || job->end == page))
            return job;
    }
    return NULL;
}

static void add_run(FetchQueue *schedule, SegmentJobs *flight, unsigned first, unsigned end,
                    const JobPriority *urgency)
{
    Job *before = neighbour(flight, first, urgency), *after = neighbour(flight, end, urgency);
    if (before && after) {
        before->end = after->end;
        fetch_queue_remove(schedule, after);
    } else if (before) {
        before->end = end;
    } else if (after) {
        after->first = first;
    } else {
        Job *job = job_new(flight, first, end, urgency);
        g_queue_push_tail_link(&schedule->queues[job->priority], &job->in_queue);
    }
}

void fetch_queue_add(FetchQueue *schedule, Blob *remote, const Segment *segment, PageSet pages,
                     const JobPriority *urgency)
{
    pages = fetch_queue_raise(schedule, segment, pages, urgency);
    if (!pages_any(pages) || (urgency->priority != PRIORITY_AWAITED &&
                              schedule->queues[urgency->priority].length >= QUEUE_LIMIT))
        return;
    SegmentJobs *flight = fetch_queue_find(schedule, segment);
    if (!flight) {
        flight = g_new(SegmentJobs, 1);
        *flight = (SegmentJobs){.segment = *segment, .remote = blob_ref(remote)};
        g_hash_table_add(schedule->flights, flight);
    }
    for (unsigned first, end; pages_first_run(pages, &first, &end);) {
        add_run(schedule, flight, first, end, urgency);
        pages = pages_without(pages, pages_between(first, end));
    }
}

unsigned fetch_queue_ready(const FetchQueue *schedule)
{
    unsigned total = schedule->running;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        if (total < most_running[priority])
            total = MIN(total + schedule->queues[priority].length, most_running[priority]);
    }
    return total - schedule->running;
}

Job *fetch_queue_start(FetchQueue *schedule)
{
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        GQueue *queue = &schedule->queues[priority];
        while (queue->head && cancel_token_is_cancelled(((Job *)queue->head->data)->cancel))
            fetch_queue_remove(schedule, queue->head->data);
        if (!queue->head || schedule->running >= most_running[priority])
            continue;
        Job *job = queue->head->data;
        while (job->end - job->first >= 2 * WORTH_A_REQUEST &&
               schedule->running + fetch_queue_ready(schedule) < SPREAD)
            split(schedule, job, (job->first + job->end) / 2);
        g_queue_unlink(queue, &job->in_queue);
        job->running = true;
        schedule->running++;
        return job;
    }
    return NULL;
}

void fetch_queue_again(FetchQueue *schedule, Job *job, gint64 since)
{
    job->running = false;
    schedule->running--;
    enqueue_as(schedule, job, &(JobPriority){.priority = PRIORITY_AWAITED, .since = since});
}

void fetch_queue_abandon(FetchQueue *schedule, const Blob *remote)
{
    for (int priority = PRIORITY_NEEDED; priority < PRIORITY_COUNT; priority++) {
        for (GList *link = schedule->queues[priority].head, *next; link; link = next) {
            next = link->next;
            Job *job = link->data;
            if (g_str_equal(job->flight->remote->id, remote->id))
                fetch_queue_remove(schedule, job);
        }
    }
}
