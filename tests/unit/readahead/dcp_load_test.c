#include "readahead/dcp_load.h"

#include <criterion/criterion.h>

#define MIB ((uint64_t)1 << 20)
#define ITEMS 90
#define ITEM_SIZE (MIB + 100)

static Load load;
static DcpLoad *dcp;
static GArray *items, *files, *requests;
static uint64_t limit;

/* Every third item is a weight. The rank's second file is like its first. */
static void open_file(void)
{
    dcp_load_free(dcp);
    dcp = dcp_load_new(g_array_ref(files), &load);
    g_array_set_size(requests, 0);
}

static void set_up(void)
{
    items = g_array_new(FALSE, FALSE, sizeof(DcpRange));
    for (uint32_t i = 0; i < ITEMS; i++) {
        DcpRange item = {i * ITEM_SIZE, ITEM_SIZE, i, .is_optimizer = i % 3 != 0};
        g_array_append_val(items, item);
    }
    RankFile both[] = {{NULL, items}, {blob_zeros(ITEMS * ITEM_SIZE), items}};
    files = g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(RankFile)), both, 2);
    requests = g_array_new(FALSE, FALSE, sizeof(FileRange));
    limit = 1000 * MIB;
    open_file();
}

static void tear_down(void)
{
    dcp_load_free(dcp);
    blob_unref(g_array_index(files, RankFile, 1).blob);
    g_array_unref(files);
    g_array_unref(items);
    g_array_unref(requests);
}

TestSuite(dcp_load, .init = set_up, .fini = tear_down);

static bool read_at(uint64_t offset, uint64_t len)
{
    return dcp_load_plan(dcp, (Range){offset, len}, limit, requests);
}

/* As the kernel passes a seek on: from the page's start, and far into the next items. */
static void read_item(uint64_t index)
{
    for (uint64_t i = 0, start = index * ITEM_SIZE / 4096 * 4096; i < 5; i++)
        read_at(start + i * MIB / 2, MIB / 2);
}

/* The number of the first request for the item's middle, or -1. */
static int asked(uint64_t index, bool in_second_file)
{
    for (guint i = 0; i < requests->len; i++) {
        FileRange request = g_array_index(requests, FileRange, i);
        if ((request.file != NULL) == in_second_file &&
            index * ITEM_SIZE + MIB / 2 - request.range.offset < request.range.len)
            return (int)i;
    }
    return -1;
}

Test(dcp_load, the_weights_come_whole_and_the_optimizer_only_once_it_is_sought)
{
    read_item(30);
    cr_assert_eq(requests->len, 1);
    read_item(9);
    for (int i = 0; i < ITEMS; i++) {
        cr_assert_eq(asked(i, false) >= 0, i % 3 == 0, "item %d", i);
        cr_assert_eq(asked(i, true) > asked(i, false), i % 3 == 0, "item %d", i);
    }
    read_item(40);
    read_item(4);
    for (int i = 0; i < ITEMS; i++)
        cr_assert_geq(asked(i, false), 0, "item %d", i);
}

Test(dcp_load, a_look_at_an_item_s_zip_directory_brings_that_item)
{
    read_at((8 * ITEM_SIZE - 4096) / 4096 * 4096, MIB / 8);
    cr_assert_eq(requests->len, 1);
    cr_assert_eq(asked(7, false), 0);
}

Test(dcp_load, both_ends_of_the_first_item_are_enough)
{
    read_at(0, 4096);
    cr_assert_eq(requests->len, 0);
    cr_assert(read_at(MIB - 4096, 4096));
    cr_assert_geq(asked(ITEMS - 3, false), 0);
}

Test(dcp_load, a_copy_of_the_file_is_not_taken_for_the_loader)
{
    for (uint64_t at = 0; at < ITEMS * ITEM_SIZE; at += MIB / 8)
        cr_assert_not(read_at(at, MIB / 8));
    cr_assert_eq(requests->len, 0);
}

Test(dcp_load, another_rank_that_reads_replicated_items_gets_only_those)
{
    for (int i = 0; i < 12; i += 3) {
        g_array_index(items, DcpRange, i).is_replicated = true;
        read_item(i);
    }
    for (int i = 1; i < ITEMS; i++)
        cr_assert_eq(asked(i, false) >= 0, i < 12 && i % 3 == 0, "item %d", i);
}

Test(dcp_load, a_file_beyond_the_limit_comes_in_the_loader_s_order)
{
    for (uint32_t i = 0; i < ITEMS; i++)
        g_array_index(items, DcpRange, i).order = ITEMS - i;
    limit = 9 * MIB;
    read_item(87);
    read_item(84);
    cr_assert_geq(asked(75, false), 0);
    for (int i = 0; i < 50; i++)
        cr_assert_eq(asked(i, false), -1, "item %d", i);
}

Test(dcp_load, the_next_open_goes_on_with_what_the_load_wanted)
{
    read_item(30);
    read_item(9);
    open_file();
    read_at(0, 4096);
    for (int i = 0; i < ITEMS; i++)
        cr_assert_eq(asked(i, false) >= 0, i % 3 == 0, "item %d", i);
}

Test(dcp_load, a_reader_that_reads_on_through_other_items_is_left_to_the_streams)
{
    read_at(0, 4096);
    read_at(MIB - 4096, 4096);
    for (uint64_t at = MIB; at < 9 * MIB; at += MIB)
        cr_assert(read_at(at, MIB));
    for (uint64_t at = 9 * MIB; at < 20 * MIB; at += MIB)
        read_at(at, MIB);
    cr_assert_not(read_at(20 * MIB, MIB));
}

Test(dcp_load, step_counters_come_together_and_say_nothing_of_the_items_beside_them)
{
    for (int i = 1; i < ITEMS - 1; i += 3) {
        DcpRange *counter = &g_array_index(items, DcpRange, i), *next = counter + 1;
        counter->size = 1500;
        counter->is_replicated = true;
        next->start = counter->start + counter->size;
    }
    for (int i = 1; i < ITEMS - 1; i += 3)
        read_at(i % 2 ? i * ITEM_SIZE : i * ITEM_SIZE / 4096 * 4096, MIB / 8);
    cr_assert_eq(requests->len, ITEMS / 3);
    for (guint i = 0; i < requests->len; i++) {
        Range range = g_array_index(requests, FileRange, i).range;
        cr_assert_eq(range.offset, (1 + 3 * i) * ITEM_SIZE);
        cr_assert_lt(range.len, MIB / 4);
    }
}
