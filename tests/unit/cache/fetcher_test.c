#include "cache/fake.h"
#include "cache/fetch_queue.h"

#include <criterion/criterion.h>

#define THREADS 16
#define SIZE (20 * MIB + 5)

TestSuite(fetcher, .init = fake_set_up, .fini = fake_tear_down);

static void read_ahead(Blob *blob, uint64_t len, uint64_t offset, CancelToken *cancel)
{
    context_get()->cancel = cancel;
    blob_prefetch(blob, len, offset);
    context_get()->cancel = NULL;
}

/* Returns how many of the threads returned something other than NULL. */
static int run_threads(GThreadFunc function, void *data)
{
    GThread *threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        threads[i] = g_thread_new("reader", function, data);
    int successes = 0;
    for (int i = 0; i < THREADS; i++)
        successes += g_thread_join(threads[i]) != NULL;
    return successes;
}

static void *read_in_order(void *cache)
{
    g_autoptr(Blob) blob = fake_open(cache, "a", SIZE);
    blob_prefetch(blob, SIZE / 2, SIZE / 3);
    return fake_read_all(blob) ? cache : NULL;
}

Test(fetcher, many_readers_with_their_own_handles_fetch_each_byte_once)
{
    Cache *cache = fake_cache(100 * MIB);
    cr_assert_eq(run_threads(read_in_order, cache), THREADS);
    cr_assert_eq(fake.bytes, SIZE);
    cache_close(cache);
}

static void *read_at_random(void *cache)
{
    static atomic_uint seed;
    g_autoptr(GRand) random = g_rand_new_with_seed(++seed);
    bool sound = true;
    for (int i = 0; i < 40 && sound; i++) {
        char name[] = {(char)g_rand_int_range(random, 'a', 'e'), '\0'};
        g_autoptr(Blob) blob = fake_open(cache, name, SIZE);
        size_t offset = g_rand_int(random) % SIZE;
        size_t len = 1 + g_rand_int(random) % (i % 2 ? 300 : MIB);
        CancelToken *cancel = cancel_token_new();
        read_ahead(blob, MIB, g_rand_int(random) % SIZE, cancel);
        sound = fake_read(blob, MIN(len, SIZE - offset), offset, NULL);
        cancel_token_cancel(cancel);
        cancel_token_unref(cancel);
    }
    return sound ? cache : NULL;
}

Test(fetcher, random_reads_are_right_while_a_small_cache_evicts)
{
    const int64_t capacities[] = {0, 2 * MIB, 50 * MIB};
    for (size_t i = 0; i < G_N_ELEMENTS(capacities); i++) {
        Cache *cache = fake_cache(capacities[i]);
        cr_assert_eq(run_threads(read_at_random, cache), THREADS);
        cache_close(cache);
        cr_assert_leq(fake_disk_usage(), (uint64_t)capacities[i]);
    }
}

Test(fetcher, after_any_one_request_fails_the_next_read_is_right)
{
    for (unsigned n = 1;; n++) {
        Cache *cache = fake_cache(0);
        g_autoptr(Blob) blob = fake_open(cache, "a", SIZE);
        fake.requests = 0;
        fake.failing_request = n;
        g_autoptr(GError) error = NULL;
        cr_assert(fake_read(blob, SIZE, 0, &error) || error_is(error, CKPT_ERROR_IO));
        cr_assert(fake_read(blob, SIZE, 0, NULL));
        cache_close(cache);
        if (fake.requests < n)
            break;
    }
}

static void *release_soon(G_GNUC_UNUSED void *data)
{
    g_usleep(100 * G_TIME_SPAN_MILLISECOND);
    fake.held = false;
    return NULL;
}

Test(fetcher, a_reader_outlives_the_failure_of_the_prefetch_that_it_joined)
{
    Cache *cache = fake_cache(0);
    g_autoptr(Blob) blob = fake_open(cache, "a", MIB);
    fake.held = true;
    fake.failing_request = 1;
    blob_prefetch(blob, MIB, 0);
    fake_await_requests(1);
    GThread *releaser = g_thread_new("releaser", release_soon, NULL);
    cr_assert(fake_read(blob, MIB, 0, NULL));
    g_thread_join(releaser);
    cache_close(cache);
}

static void *read_start(void *blob)
{
    return fake_read(blob, MIB, 0, NULL) ? blob : NULL;
}

Test(fetcher, a_reader_who_joins_late_gets_a_timeout_of_its_own)
{
    Cache *cache = fake_cache(0);
    g_autoptr(Blob) blob = fake_open(cache, "a", MIB);
    fake.held = true;
    fake.failing_request = 1;
    fake.fails_at_once = true;
    GThread *early = g_thread_new("early", read_start, blob);
    fake_await_requests(1);
    g_usleep(1100 * G_TIME_SPAN_MILLISECOND);
    GThread *releaser = g_thread_new("releaser", release_soon, NULL);
    cr_assert_not_null(read_start(blob));
    cr_assert_null(g_thread_join(early));
    g_thread_join(releaser);
    cache_close(cache);
}

Test(fetcher, an_outage_fails_every_reader_and_leaves_no_trace)
{
    Cache *cache = fake_cache(0);
    fake.down = true;
    cr_assert_eq(run_threads(read_in_order, cache), 0);
    fake.down = false;
    /* A request that failed just now may not have been reported yet. */
    cr_assert(read_in_order(cache) || read_in_order(cache));
    cache_close(cache);
}

Test(fetcher, a_nonblocking_miss_starts_the_fetch_and_a_nonblocking_hit_is_served)
{
    Cache *cache = fake_cache(100 * MIB);
    g_autoptr(Blob) blob = fake_open(cache, "a", SIZE);
    context_get()->nonblocking = true;
    g_autoptr(GError) error = NULL;
    cr_assert_not(fake_read(blob, 100, 8 * MIB - 50, &error));
    cr_assert(error_is(error, CKPT_ERROR_WOULD_BLOCK));
    while (!fake_read(blob, 100, 8 * MIB - 50, NULL))
        g_usleep(1000);
    cr_assert_eq(fake.bytes, 2 * CACHE_PAGE);
    cache_close(cache);
}

Test(fetcher, readahead_leaves_threads_for_demand_and_closing_ends_stalled_transfers)
{
    Cache *cache = fake_cache(0);
    CancelToken *cancel = cancel_token_new();
    g_autoptr(Blob) blob = fake_open(cache, "a", 1000 * MIB);
    fake.held = true;
    for (size_t i = 0; i < 100; i++)
        read_ahead(blob, 1, i * 10 * MIB, cancel);
    fake_await_requests(FIRST_CONNECTIONS);
    blob_prefetch(blob, 1, 5 * MIB);
    fake_await_requests(FIRST_CONNECTIONS + 1);
    cache_close(cache);
    cr_assert_eq(fake.requests, FIRST_CONNECTIONS + 1);
    cancel_token_unref(cancel);
}
