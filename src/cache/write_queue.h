/*
 * Pages on their way to the cache's disk. They can be read from here meanwhile, so a load need not
 * wait for a disk that is slower than the network. Any thread may use it.
 */
#pragma once

#include "cache/segment.h"

typedef struct WriteQueue WriteQueue;

/* Stores the pages from `first` up to `end`. Runs on the queue's threads, several at once. */
typedef void (*PageWriter)(void *data, const Segment *segment, unsigned first, unsigned end,
                           const void *bytes);

WriteQueue *write_queue_new(PageWriter write, void *data);
/* Gives the disk a few more seconds, and drops what is left then. */
void write_queue_free(WriteQueue *queue);

/* Copies the pages. Waits only while the queue takes `limit` bytes of memory or more. */
void write_queue_put(WriteQueue *queue, const Segment *segment, unsigned first, unsigned end,
                     const void *bytes, uint64_t limit);
/* Fills those of the read's missing pages that are here. A page leaves once it has been written. */
void write_queue_read(WriteQueue *queue, const Segment *segment, PageRead *read);
/* Those of `wanted` that are not here. */
PageSet write_queue_lacks(WriteQueue *queue, const Segment *segment, PageSet wanted);

/* The bytes of memory that its pages take. */
uint64_t write_queue_size(WriteQueue *queue);
/* Waits until all that was put before the call has been written. Asks context_wait(). */
bool write_queue_flush(WriteQueue *queue, GError **error);
