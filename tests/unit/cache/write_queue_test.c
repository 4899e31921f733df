#include "cache/write_queue.h"

#include <criterion/criterion.h>
#include <stdatomic.h>

#define SIZE (SEGMENT_SIZE - 100)

static atomic_bool stalled;
static _Atomic uint64_t written, largest;
static WriteQueue *queue;
static char *content;

static void write_to_disk(G_GNUC_UNUSED void *data, const Segment *segment, unsigned first,
                          unsigned end, const void *bytes)
{
    while (stalled)
        g_usleep(1000);
    size_t len = segment_bytes(segment, first, end);
    written += memcmp(bytes, content + first * CACHE_PAGE, len) == 0 ? len : 0;
}

static void set_up(void)
{
    queue = write_queue_new(write_to_disk, NULL);
    content = g_malloc(SIZE);
    for (size_t i = 0; i < SIZE; i++)
        content[i] = (char)(i % 251);
}

TestSuite(write_queue, .init = set_up);

Test(write_queue, pages_are_read_from_memory_while_the_disk_stalls)
{
    Segment segment = segment_at("object", SIZE, 0);
    stalled = true;
    write_queue_put(queue, &segment, 0, SEGMENT_PAGES, content, 2 * SEGMENT_SIZE);
    g_autofree char *buf = g_malloc(SIZE);
    PageRead read = {buf, SIZE - 7, 7, pages_touched(SIZE - 7, 7)};
    write_queue_read(queue, &segment, &read);
    cr_assert_not(pages_any(read.missing));
    cr_assert_eq(memcmp(buf, content + 7, SIZE - 7), 0);
    cr_assert_not(pages_any(write_queue_lacks(queue, &segment, pages_touched(SIZE, 0))));
    cr_assert_eq(written, 0);

    stalled = false;
    cr_assert(write_queue_flush(queue, NULL));
    cr_assert_eq(written, SIZE);
    cr_assert_eq(write_queue_size(queue), 0);
    write_queue_free(queue);
}

Test(write_queue, it_keeps_within_its_limit_and_loses_nothing)
{
    Segment segment = segment_at("object", SIZE, 0);
    for (unsigned page = 0; page < SEGMENT_PAGES; page += 4) {
        write_queue_put(queue, &segment, page, page + 4, content + page * CACHE_PAGE, 1 << 20);
        uint64_t size = write_queue_size(queue);
        largest = MAX(largest, size);
    }
    write_queue_free(queue);
    cr_assert_leq(largest, 1 << 20);
    cr_assert_eq(written, SIZE);
}
