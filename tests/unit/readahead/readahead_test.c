#include "readahead/readahead.h"

#include "cache/fake.h"

#include <criterion/criterion.h>

#define FILE_MIB 512

/* Notes which MiB of it have been asked for. */
typedef struct {
    Blob base;
    bool asked[FILE_MIB];
} Recorder;

static void record(Blob *self, uint64_t len, uint64_t offset)
{
    for (uint64_t at = offset / MIB; at * MIB < offset + len; at++)
        ((Recorder *)self)->asked[at] = true;
}

/* How many MiB are asked for once `reads` pieces of 128 KiB have been read from the middle. */
static unsigned asked_after(unsigned reads, uint64_t stride, bool weights_only, int64_t cache_size)
{
    static const BlobOps ops = {.prefetch = record};
    Recorder *recorder = blob_new(sizeof *recorder, &ops, FILE_MIB * MIB, "file", NULL);
    g_autoptr(Node) node = node_new_file("file", &recorder->base, 0);
    node->weights_only = weights_only;
    Cache *cache = fake_cache(cache_size);
    Readahead *readahead = readahead_new(node, cache);
    for (unsigned i = 0; i < reads; i++)
        readahead_note(readahead, MIB / 8, 256 * MIB + i * stride);
    readahead_free(readahead);
    cache_close(cache);
    unsigned count = 0;
    for (unsigned i = 0; i < FILE_MIB; i++)
        count += recorder->asked[i];
    return count;
}

TestSuite(readahead, .init = fake_set_up, .fini = fake_tear_down);

Test(readahead, a_look_at_a_header_fetches_nothing_more)
{
    cr_assert_eq(asked_after(1, MIB / 8, true, 2048 * MIB), 0);
}

Test(readahead, the_start_of_a_torch_file_brings_its_zip_directory)
{
    static const BlobOps ops = {.prefetch = record};
    Recorder *recorder = blob_new(sizeof *recorder, &ops, FILE_MIB * MIB, "last.pt", NULL);
    g_autoptr(Node) node = node_new_file("last.pt", &recorder->base, 0);
    Cache *cache = fake_cache(2048 * MIB);
    Readahead *readahead = readahead_new(node, cache);
    readahead_note(readahead, MIB / 8, 0);
    readahead_free(readahead);
    cache_close(cache);
    for (unsigned i = 0; i < FILE_MIB; i++)
        cr_assert_eq(recorder->asked[i], i == 0 || i == FILE_MIB - 1, "MiB %u", i);
}

Test(readahead, a_weights_file_that_is_being_loaded_is_fetched_whole)
{
    cr_assert_eq(asked_after(200, MIB / 8, true, 2048 * MIB), FILE_MIB);
    cr_assert_leq(asked_after(200, MIB / 8, false, 2048 * MIB), FILE_MIB / 2);
}

Test(readahead, touching_tensor_after_tensor_starts_the_sweep)
{
    cr_assert_eq(asked_after(6, 8 * MIB, true, 2048 * MIB), FILE_MIB);
    cr_assert_eq(asked_after(6, 8 * MIB, false, 2048 * MIB), 0);
}

Test(readahead, it_stays_within_a_small_cache)
{
    cr_assert_leq(asked_after(200, MIB / 8, true, 64 * MIB), 25 + 64 / 4 + 1);
}
