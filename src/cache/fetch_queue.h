/*
 * Which pages are to be fetched, and in what order. A page belongs to at most one job.
 * This is only the bookkeeping: it has no thread, does no I/O and needs the caller's lock.
 */
#pragma once

#include "base/blob.h"
#include "base/request.h"
#include "cache/connection_limit.h"
#include "cache/segment.h"

typedef enum {
    PRIORITY_AWAITED, /* A reader is asleep until it comes. */
    PRIORITY_NEEDED,  /* A read is about to ask for it. */
    PRIORITY_AHEAD,   /* Readahead. */
    PRIORITY_LATER,   /* Readahead into a file that has not been opened yet. */
    PRIORITY_COUNT,
} Priority;

/* Beyond readahead's connections, these are kept for the more urgent priorities. */
#define SPARE_FOR_NEEDED 8U
#define SPARE_FOR_AWAITED 24U
#define MOST_JOBS (MOST_CONNECTIONS + SPARE_FOR_AWAITED)

/* A segment with jobs. */
typedef struct {
    Segment segment;
    Blob *remote;
    GQueue jobs;
    GQueue waiters; /* The caller's. Each waits for pages that some job here has. */
} SegmentJobs;

/* One request, for the pages from `first` up to `end`. */
typedef struct {
    SegmentJobs *group;
    unsigned first, end; /* The caller raises `first` as pages arrive. */
    Priority priority;
    CancelToken *cancel;
    gint64 since; /* The time from which its timeout counts; 0 until a reader waits or it starts. */
    bool running;
    GList in_segment, in_queue;
} FetchJob;

typedef struct {
    GHashTable *segments; /* By the segment's key. */
    GQueue queues[PRIORITY_COUNT];
    unsigned running;
    unsigned since_awaited; /* Jobs that have started since a reader last had to wait. */
    ConnectionLimit connections;
} FetchQueue;

typedef struct {
    Priority priority;
    CancelToken *cancel; /* For readahead. */
    gint64 since;        /* For PRIORITY_AWAITED. */
} JobPriority;

void fetch_queue_init(FetchQueue *queue);
/* No job may be running. */
void fetch_queue_clear(FetchQueue *queue);

/* NULL if the segment has no job. */
SegmentJobs *fetch_queue_find(FetchQueue *queue, const Segment *segment);

/* Raises the jobs that have any of the pages to `wanted`, and returns the pages that none has. */
PageSet fetch_queue_raise(FetchQueue *queue, const Segment *segment, PageSet pages,
                          const JobPriority *wanted);
/* The same, but also queues the other pages. Only awaited ones are taken however long the queue. */
void fetch_queue_add(FetchQueue *queue, Blob *remote, const Segment *segment, PageSet pages,
                     const JobPriority *wanted);

/* How many jobs could start now. */
unsigned fetch_queue_ready(const FetchQueue *queue);
/* Marks the most urgent job that may start as running, and returns it; or NULL. */
FetchJob *fetch_queue_start(FetchQueue *queue);
/* Puts a running job back in the queue, for readers who have waited from `since`. */
void fetch_queue_again(FetchQueue *queue, FetchJob *job, gint64 since);
/* Frees the job, and its group too if no job is left there. */
void fetch_queue_remove(FetchQueue *queue, FetchJob *job);
/* Drops the object's queued jobs that no reader waits for. */
void fetch_queue_abandon(FetchQueue *queue, const Blob *remote);
