#include "readahead/dcp_load.h"

#include "readahead/whole_plan.h"
#include "shards/dcp/items.h"

#define KERNEL_PAGE 4096
/* An item is a zip, and torch looks for its directory in this many bytes at the end. */
#define ZIP_TAIL 4096
/* Every rank reads the small items that all share, whichever rank's file holds them. */
#define LEAST_ITEM ((uint64_t)256 << 10)
/* A copy of the file seeks once, and a read may begin at an item by chance. */
#define SEEKS_TO_BE_SURE 2

typedef struct {
    WholePlan plan;
    unsigned seeks;
    uint64_t sought; /* The bytes of those items. */
} Part;

struct DcpLoad {
    GArray *items;
    Part parts[2]; /* By DcpRange.is_optimizer. */
    uint64_t last_end;
    const DcpRange *last_item;
};

DcpLoad *dcp_load_new(GArray *items)
{
    DcpLoad *load = g_new(DcpLoad, 1);
    *load = (DcpLoad){
        items, {{.plan = whole_plan_new()}, {.plan = whole_plan_new()}}, UINT64_MAX, NULL};
    for (guint i = 0; i < items->len; i++) {
        const DcpRange *item = &g_array_index(items, DcpRange, i);
        whole_plan_add(&load->parts[item->is_optimizer].plan, (Range){item->start, item->size});
    }
    return load;
}

void dcp_load_free(DcpLoad *load)
{
    if (!load)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(load->parts); i++)
        whole_plan_clear(&load->parts[i].plan);
    g_array_unref(load->items);
    g_free(load);
}

/* The last item that begins before `end`, or NULL. */
static const DcpRange *item_before(const GArray *items, uint64_t end)
{
    guint low = 0;
    for (guint high = items->len; low < high;) {
        guint middle = low + (high - low) / 2;
        if (g_array_index(items, DcpRange, middle).start < end)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &g_array_index(items, DcpRange, low - 1) : NULL;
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

bool dcp_load_plan(DcpLoad *load, Range read, uint64_t limit, GArray *requests)
{
    bool is_seek = read.offset != load->last_end;
    bool is_first_look = read.offset == 0 && !load->last_item; /* As by `head` or `file`. */
    load->last_end = read.offset + read.len;
    const DcpRange *item = is_seek ? item_sought(load->items, read.offset) : NULL;
    if (item && item != load->last_item) {
        load->last_item = item;
        load->parts[item->is_optimizer].seeks++;
        load->parts[item->is_optimizer].sought += item->size;
        if (!is_first_look)
            range_append(requests, (Range){item->start, MIN(item->size, limit)});
    }
    bool is_loader = false;
    for (Part *part = load->parts; part < load->parts + G_N_ELEMENTS(load->parts); part++) {
        if (part->seeks < SEEKS_TO_BE_SURE || part->plan.size > limit)
            continue;
        whole_plan_extend(&part->plan, read.offset, part->sought * WHOLE_PLAN_GAIN, requests);
        is_loader = true;
    }
    return is_loader;
}
