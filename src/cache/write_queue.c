#include "cache/write_queue.h"

#include "base/request.h"

#include <sys/mman.h>

#define WRITERS 8
#define BUFFER_PAGES 4U
#define BUFFER_SIZE (BUFFER_PAGES * CACHE_PAGE)
/* Buffers are mapped, so that those beyond this many go back to the system at once. */
#define SPARE_BUFFERS 64
#define TIME_TO_CLOSE (10 * G_TIME_SPAN_SECOND)

typedef struct {
    CacheKey key;
    GQueue writes;
} SegmentWrites;

typedef struct {
    Segment segment;
    unsigned first, end;
    char *bytes;
    uint64_t number;
    GList in_segment, in_order;
} Write;

struct WriteQueue {
    PageWriter write;
    void *data;
    GThreadPool *writers;
    GMutex lock; /* Guards what follows. No other lock is taken under it. */
    GCond written;
    GHashTable *segments; /* SegmentWrites, by key. */
    GQueue order;         /* Every Write, the oldest first. */
    uint64_t count;       /* Of all writes so far. */
    GQueue spare;
    bool drops;
};

static void unmap_buffer(void *bytes)
{
    munmap(bytes, BUFFER_SIZE);
}

static void run_write(void *task, void *data)
{
    g_autofree Write *write = task;
    WriteQueue *queue = data;
    g_mutex_lock(&queue->lock);
    bool drops = queue->drops;
    g_mutex_unlock(&queue->lock);
    if (!drops)
        queue->write(queue->data, &write->segment, write->first, write->end, write->bytes);

    g_mutex_lock(&queue->lock);
    SegmentWrites *segment = g_hash_table_lookup(queue->segments, &write->segment.key);
    g_queue_unlink(&segment->writes, &write->in_segment);
    if (segment->writes.length == 0)
        g_hash_table_remove(queue->segments, segment);
    g_queue_unlink(&queue->order, &write->in_order);
    bool is_kept = queue->spare.length < SPARE_BUFFERS;
    if (is_kept)
        g_queue_push_head(&queue->spare, write->bytes);
    g_cond_broadcast(&queue->written);
    g_mutex_unlock(&queue->lock);
    if (!is_kept)
        unmap_buffer(write->bytes);
}

WriteQueue *write_queue_new(PageWriter write, void *data)
{
    WriteQueue *queue = g_new0(WriteQueue, 1);
    queue->write = write;
    queue->data = data;
    queue->writers = g_thread_pool_new(run_write, queue, WRITERS, FALSE, NULL);
    queue->segments = g_hash_table_new_full(cache_key_hash, cache_key_equal, g_free, NULL);
    g_mutex_init(&queue->lock);
    g_cond_init(&queue->written);
    return queue;
}

void write_queue_free(WriteQueue *queue)
{
    gint64 deadline = g_get_monotonic_time() + TIME_TO_CLOSE;
    g_mutex_lock(&queue->lock);
    while (queue->order.length > 0 && !queue->drops)
        queue->drops = !g_cond_wait_until(&queue->written, &queue->lock, deadline) ||
                       g_get_monotonic_time() > deadline;
    g_mutex_unlock(&queue->lock);
    g_thread_pool_free(queue->writers, FALSE, TRUE);
    g_queue_clear_full(&queue->spare, unmap_buffer);
    g_hash_table_unref(queue->segments);
    g_cond_clear(&queue->written);
    g_mutex_clear(&queue->lock);
    g_free(queue);
}

/* NULL if the system has no memory to give. */
static char *take_buffer(WriteQueue *queue, uint64_t limit)
{
    g_mutex_lock(&queue->lock);
    while (queue->order.length > 0 && (uint64_t)queue->order.length * BUFFER_SIZE >= limit)
        g_cond_wait(&queue->written, &queue->lock);
    char *bytes = g_queue_pop_head(&queue->spare);
    g_mutex_unlock(&queue->lock);
    if (!bytes)
        bytes = mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return bytes == MAP_FAILED ? NULL : bytes;
}

static void enqueue(WriteQueue *queue, const Segment *segment, unsigned first, unsigned end,
                    char *bytes)
{
    Write *write = g_new(Write, 1);
    g_mutex_lock(&queue->lock);
    *write = (Write){*segment, first, end, bytes, queue->count++, {.data = write}, {.data = write}};
    SegmentWrites *others = g_hash_table_lookup(queue->segments, &segment->key);
    if (!others) {
        others = g_new0(SegmentWrites, 1);
        others->key = segment->key;
        g_hash_table_add(queue->segments, others);
    }
    g_queue_push_tail_link(&others->writes, &write->in_segment);
    g_queue_push_tail_link(&queue->order, &write->in_order);
    g_mutex_unlock(&queue->lock);
    g_thread_pool_push(queue->writers, write, NULL);
}

void write_queue_put(WriteQueue *queue, const Segment *segment, unsigned first, unsigned end,
                     const void *bytes, uint64_t limit)
{
    for (unsigned page = first; page < end; page += BUFFER_PAGES) {
        unsigned stop = MIN(page + BUFFER_PAGES, end);
        const char *pages = (const char *)bytes + (page - first) * CACHE_PAGE;
        char *copy = take_buffer(queue, limit);
        if (copy)
            enqueue(queue, segment, page, stop,
                    memcpy(copy, pages, segment_bytes(segment, page, stop)));
        else
            queue->write(queue->data, segment, page, stop, pages);
    }
}

static GList *writes_of(WriteQueue *queue, const Segment *segment)
{
    SegmentWrites *found = g_hash_table_lookup(queue->segments, &segment->key);
    return found ? found->writes.head : NULL;
}

void write_queue_read(WriteQueue *queue, const Segment *segment, PageRead *read)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    for (GList *link = writes_of(queue, segment); link; link = link->next) {
        const Write *write = link->data;
        for (unsigned page = write->first; page < write->end; page++) {
            if (pages_have(read->missing, page))
                page_read_fill(read, page, write->bytes + (page - write->first) * CACHE_PAGE);
        }
    }
}

PageSet write_queue_lacks(WriteQueue *queue, const Segment *segment, PageSet wanted)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    for (GList *link = writes_of(queue, segment); link; link = link->next) {
        const Write *write = link->data;
        wanted = pages_without(wanted, pages_between(write->first, write->end));
    }
    return wanted;
}

uint64_t write_queue_size(WriteQueue *queue)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    return (uint64_t)queue->order.length * BUFFER_SIZE;
}

bool write_queue_flush(WriteQueue *queue, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    uint64_t count = queue->count;
    while (queue->order.head && ((Write *)queue->order.head->data)->number < count) {
        if (!context_wait(&queue->written, &queue->lock, error))
            return false;
    }
    return true;
}
