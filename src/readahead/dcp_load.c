#include "readahead/dcp_load.h"

#include "shards/dcp/items.h"

#define KERNEL_PAGE 4096
/* An item is a zip, and torch looks for its directory in this many bytes at the end. */
#define ZIP_TAIL 4096
/* Every rank reads the small items that all share, whichever rank's file holds them. */
#define LEAST_ITEM ((uint64_t)256 << 10)
/* A copy of the file seeks once, and a read may begin at an item by chance. */
#define SEEKS_TO_BE_SURE 2
#define MOST_IN_SMALL_ITEMS ((uint64_t)8 << 20)
/* How far the kernel reads on by itself, past the last item that is wanted. */
#define MOST_UNWANTED (2 * MOST_FAULT)

typedef struct {
    WholePlan plan;
    GArray *large_items;
    uint64_t consumed;
    unsigned seeks;
    uint64_t sought; /* The bytes of those items. */
    bool has_finished;
} StatePart;

struct DcpLoad {
    GArray *items;
    StatePart parts[2]; /* By DcpRange.is_optimizer. */
    uint64_t last_end;
    const DcpRange *last_item, *last_requested;
};

WholePlan dcp_load_part(const GArray *items, bool is_optimizer)
{
    WholePlan plan = whole_plan_new();
    for (guint i = 0; i < items->len; i++) {
        const DcpRange *item = &g_array_index(items, DcpRange, i);
        if (item->is_optimizer == is_optimizer)
            whole_plan_add(&plan, (Range){item->start, item->size});
    }
    return plan;
}

static StatePart part_new(const GArray *items, bool is_optimizer)
{
    StatePart part = {.plan = dcp_load_part(items, is_optimizer),
                      .large_items = g_array_new(FALSE, FALSE, sizeof(DcpRange))};
    for (guint i = 0; i < items->len; i++) {
        const DcpRange *item = &g_array_index(items, DcpRange, i);
        if (item->is_optimizer == is_optimizer && item->size >= LEAST_ITEM)
            g_array_append_vals(part.large_items, item, 1);
    }
    return part;
}

DcpLoad *dcp_load_new(GArray *items)
{
    DcpLoad *load = g_new(DcpLoad, 1);
    *load = (DcpLoad){.items = items,
                      .parts = {part_new(items, false), part_new(items, true)},
                      .last_end = UINT64_MAX};
    return load;
}

void dcp_load_free(DcpLoad *load)
{
    if (!load)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(load->parts); i++) {
        whole_plan_clear(&load->parts[i].plan);
        g_array_unref(load->parts[i].large_items);
    }
    g_array_unref(load->items);
    g_free(load);
}

/* How many items begin before `end`. */
static guint count_before(const GArray *items, uint64_t end)
{
    guint low = 0;
    for (guint high = items->len; low < high;) {
        guint middle = low + (high - low) / 2;
        if (g_array_index(items, DcpRange, middle).start < end)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The last of those, or NULL. */
static const DcpRange *item_before(const GArray *items, uint64_t end)
{
    guint count = count_before(items, end);
    return count ? &g_array_index(items, DcpRange, count - 1) : NULL;
}

/* The item that a seek to the kernel's page at `offset` was for: its start, or its zip directory.
 */
static const DcpRange *item_sought(const GArray *items, uint64_t offset)
{
    const DcpRange *item = item_before(items, offset + KERNEL_PAGE);
    bool is_sought = item && (item->start >= offset ||
                              item->start + item->size < offset + KERNEL_PAGE + ZIP_TAIL);
    return is_sought && item->size >= LEAST_ITEM ? item : NULL;
}

/* Biases and step counters would each cost a round trip, long before the plan reaches them. */
static void request_small_items(const GArray *items, GArray *requests)
{
    WholePlan small = whole_plan_new();
    for (guint i = 0; i < items->len; i++) {
        const DcpRange *item = &g_array_index(items, DcpRange, i);
        if (item->size < LEAST_ITEM)
            whole_plan_add(&small, (Range){item->start, item->size});
    }
    if (small.size <= MOST_IN_SMALL_ITEMS)
        g_array_append_vals(requests, small.ranges->data, small.ranges->len);
    whole_plan_clear(&small);
}

bool dcp_load_plan(DcpLoad *load, Range read, uint64_t limit, GArray *requests)
{
    bool is_seek = read.offset != load->last_end;
    bool is_first_look = read.offset == 0 && !load->last_item; /* As by `head` or `file`. */
    load->last_end = read.offset + read.len;
    const DcpRange *within = item_before(load->items, read.offset + 1);
    if (within)
        load->parts[within->is_optimizer].consumed += read.len;
    const DcpRange *item = is_seek ? item_sought(load->items, read.offset) : NULL;
    if (item && item != load->last_item) {
        load->last_item = item;
        load->parts[item->is_optimizer].seeks++;
        load->parts[item->is_optimizer].sought += item->size;
        if (load->parts[0].seeks + load->parts[1].seeks == SEEKS_TO_BE_SURE)
            request_small_items(load->items, requests);
    }
    if (item && item != load->last_requested && !is_first_look) {
        load->last_requested = item;
        range_append(requests, (Range){item->start, MIN(item->size, limit)});
    }
    bool is_loader = false;
    for (StatePart *part = load->parts; part < load->parts + G_N_ELEMENTS(load->parts); part++) {
        if (part->seeks < SEEKS_TO_BE_SURE || part->plan.size > limit)
            continue;
        whole_plan_extend(&part->plan, read.offset, part->sought * WHOLE_PLAN_GAIN, requests);
        is_loader = true;
    }
    return is_loader;
}

uint64_t dcp_load_reach(const DcpLoad *load, uint64_t offset)
{
    if (!load->last_requested)
        return UINT64_MAX;
    for (const StatePart *part = load->parts; part < load->parts + G_N_ELEMENTS(load->parts);
         part++) {
        if (part->seeks > 0 || part->consumed > MOST_UNWANTED)
            continue;
        guint before = count_before(part->large_items, offset);
        for (guint i = before ? before - 1 : 0; i < part->large_items->len; i++) {
            DcpRange item = g_array_index(part->large_items, DcpRange, i);
            if (offset < item.start + item.size)
                return item.start - MIN(item.start, offset);
        }
    }
    return UINT64_MAX;
}

bool dcp_load_has_finished(DcpLoad *load, bool is_optimizer)
{
    StatePart *part = &load->parts[is_optimizer];
    if (part->has_finished || part->plan.planned == 0 || part->plan.planned < part->plan.size)
        return false;
    return part->has_finished = true;
}
