#include "cache/fetch_queue.h"

#include <criterion/criterion.h>

static FetchQueue queue;
static Blob *object;
static JobPriority ahead = {.priority = PRIORITY_AHEAD};
static const JobPriority awaited = {.priority = PRIORITY_AWAITED};

static void set_up(void)
{
    fetch_queue_init(&queue);
    object = blob_zeros(100 * SEGMENT_SIZE);
    ahead.cancel = cancel_token_new();
}

TestSuite(fetch_queue, .init = set_up);

static void add(unsigned index, unsigned first, unsigned end, const JobPriority *urgency)
{
    Segment segment = segment_at("object", object->size, index * SEGMENT_SIZE);
    fetch_queue_add(&queue, object, &segment, pages_between(first, end), urgency);
}

static void assert_next(unsigned index, unsigned first, unsigned end)
{
    FetchJob *job = fetch_queue_start(&queue);
    cr_assert_not_null(job);
    cr_assert_eq(job->group->segment.start, index * SEGMENT_SIZE);
    cr_assert(job->first == first && job->end == end, "%u..%u", job->first, job->end);
}

Test(fetch_queue, touching_and_overlapping_prefetches_become_one_request)
{
    add(0, 10, 20, &ahead);
    add(0, 30, 40, &ahead);
    add(0, 5, 12, &ahead);
    add(0, 18, 45, &ahead);
    assert_next(0, 5, 45);
    cr_assert_null(fetch_queue_start(&queue));
}

Test(fetch_queue, a_demand_takes_a_queued_prefetch_to_the_front_from_its_own_page_on)
{
    for (unsigned i = 0; i < 40; i++)
        add(i, 0, SEGMENT_PAGES, &ahead);
    add(30, 100, 101, &awaited);
    assert_next(30, 100, SEGMENT_PAGES);
    assert_next(0, 0, SEGMENT_PAGES);
}

Test(fetch_queue, a_lone_segment_is_spread_over_idle_connections)
{
    add(0, 0, SEGMENT_PAGES, &ahead);
    for (unsigned first = 0; first < SEGMENT_PAGES; first += 32)
        assert_next(0, first, first + 32);
}

Test(fetch_queue, withdrawn_readahead_is_dropped_unless_a_reader_has_asked_for_it)
{
    add(0, 0, 8, &ahead);
    add(1, 0, 8, &ahead);
    add(1, 2, 3, &awaited);
    cancel_token_cancel(ahead.cancel);
    assert_next(1, 0, 8);
    cr_assert_null(fetch_queue_start(&queue));
    cr_assert_eq(g_hash_table_size(queue.segments), 1);
}

Test(fetch_queue, a_file_that_is_not_open_yet_comes_last_until_its_own_reader_asks)
{
    JobPriority later = {.priority = PRIORITY_LATER, .cancel = ahead.cancel};
    for (unsigned i = 0; i < 60; i++)
        add(i, 0, SEGMENT_PAGES, &later);
    add(70, 0, SEGMENT_PAGES, &ahead);
    add(50, 0, SEGMENT_PAGES, &ahead);
    assert_next(70, 0, SEGMENT_PAGES);
    assert_next(50, 0, SEGMENT_PAGES);
    assert_next(0, 0, SEGMENT_PAGES);
}

Test(fetch_queue, readahead_is_spread_only_while_readers_wait)
{
    for (unsigned i = 0; i < FIRST_CONNECTIONS; i++) {
        add(i, 0, 1, &ahead);
        fetch_queue_remove(&queue, fetch_queue_start(&queue));
    }
    add(0, 0, SEGMENT_PAGES, &ahead);
    assert_next(0, 0, SEGMENT_PAGES);
    add(0, 5, 6, &awaited);
    add(1, 0, SEGMENT_PAGES, &ahead);
    assert_next(1, 0, 32);
}
