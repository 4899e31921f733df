#include "readahead/dcp_load.h"

#include "shards/dcp/items.h"

#include <criterion/criterion.h>

#define MIB ((uint64_t)1 << 20)
#define ITEMS 90
#define ITEM_SIZE (MIB + 100)

static DcpLoad *load;
static uint64_t asked[ITEMS];

/* Every third item is a weight. */
static void set_up(void)
{
    GArray *items = g_array_new(FALSE, FALSE, sizeof(DcpRange));
    for (uint64_t i = 0; i < ITEMS; i++) {
        DcpRange item = {i * ITEM_SIZE, ITEM_SIZE, i % 3 != 0};
        g_array_append_val(items, item);
    }
    load = dcp_load_new(items);
}

static void tear_down(void)
{
    dcp_load_free(load);
}

TestSuite(dcp_load, .init = set_up, .fini = tear_down);

/* As the kernel passes a seek on: from the page's start, and far into the next items. */
static bool read_item(uint64_t index)
{
    g_autoptr(GArray) requests = g_array_new(FALSE, FALSE, sizeof(Range));
    bool follows = false;
    for (uint64_t i = 0, start = index * ITEM_SIZE / 4096 * 4096; i < 5; i++)
        follows = dcp_load_plan(load, (Range){start + i * MIB / 2, MIB / 2}, 1000 * MIB, requests);
    for (guint i = 0; i < requests->len; i++) {
        Range range = g_array_index(requests, Range, i);
        for (uint64_t at = range.offset; at < range.offset + range.len; at += ITEM_SIZE)
            asked[at / ITEM_SIZE]++;
    }
    return follows;
}

Test(dcp_load, the_weights_come_whole_and_the_optimizer_only_once_it_is_sought)
{
    cr_assert_not(read_item(30));
    cr_assert(read_item(9));
    for (int i = 0; i < ITEMS; i++)
        cr_assert_eq(asked[i] > 0, i % 3 == 0, "item %d", i);
    read_item(40);
    read_item(4);
    for (int i = 0; i < ITEMS; i++)
        cr_assert_gt(asked[i], 0, "item %d", i);
}

Test(dcp_load, a_look_at_an_item_s_zip_directory_brings_that_item)
{
    g_autoptr(GArray) requests = g_array_new(FALSE, FALSE, sizeof(Range));
    Range tail = {(8 * ITEM_SIZE - 4096) / 4096 * 4096, MIB / 8};
    dcp_load_plan(load, tail, 1000 * MIB, requests);
    cr_assert_eq(requests->len, 1);
    cr_assert_eq(g_array_index(requests, Range, 0).offset, 7 * ITEM_SIZE);
}

Test(dcp_load, a_copy_of_the_file_is_not_taken_for_the_loader)
{
    g_autoptr(GArray) requests = g_array_new(FALSE, FALSE, sizeof(Range));
    for (uint64_t at = 0; at < ITEMS * ITEM_SIZE; at += MIB / 8)
        cr_assert_not(dcp_load_plan(load, (Range){at, MIB / 8}, 1000 * MIB, requests));
    cr_assert_eq(requests->len, 0);
}

static void read_at(uint64_t offset, uint64_t len)
{
    g_autoptr(GArray) requests = g_array_new(FALSE, FALSE, sizeof(Range));
    dcp_load_plan(load, (Range){offset, len}, 1000 * MIB, requests);
}

Test(dcp_load, a_stream_stops_at_the_optimizer_after_a_seek_until_the_reader_reads_on)
{
    read_at(0, MIB / 8);
    cr_assert_eq(dcp_load_reach(load, MIB / 8), UINT64_MAX);
    read_at(MIB - 4096, 4096);
    cr_assert_eq(dcp_load_reach(load, MIB), ITEM_SIZE - MIB);
    cr_assert_eq(dcp_load_reach(load, 2 * MIB), 0);
    for (uint64_t at = MIB; at < 20 * MIB; at += MIB)
        read_at(at, MIB);
    cr_assert_eq(dcp_load_reach(load, 20 * MIB), UINT64_MAX);
}
