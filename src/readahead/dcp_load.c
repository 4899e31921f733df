#include "readahead/dcp_load.h"

#include "readahead/whole_plan.h"
#include "shards/dcp/items.h"

#define KERNEL_PAGE 4096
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
};

DcpLoad *dcp_load_new(GArray *items)
{
    DcpLoad *load = g_new(DcpLoad, 1);
    *load = (DcpLoad){items, {{.plan = whole_plan_new()}, {.plan = whole_plan_new()}}, UINT64_MAX};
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

/* The last item that begins in the kernel's page at `offset`, or NULL. */
static const DcpRange *item_in_page(const GArray *items, uint64_t offset)
{
    guint low = 0;
    for (guint high = items->len; low < high;) {
        guint middle = low + (high - low) / 2;
        if (g_array_index(items, DcpRange, middle).start < offset + KERNEL_PAGE)
            low = middle + 1;
        else
            high = middle;
    }
    const DcpRange *item = low ? &g_array_index(items, DcpRange, low - 1) : NULL;
    return item && item->start >= offset ? item : NULL;
}

bool dcp_load_plan(DcpLoad *load, Range read, uint64_t limit, GArray *requests)
{
    bool is_seek = read.offset != load->last_end;
    load->last_end = read.offset + read.len;
    const DcpRange *item = is_seek ? item_in_page(load->items, read.offset) : NULL;
    if (item && item->size >= LEAST_ITEM) {
        Part *part = &load->parts[item->is_optimizer];
        part->sought += item->size;
        if (++part->seeks >= SEEKS_TO_BE_SURE) {
            /* The loader looks at the item's end before it reads the rest. */
            range_append(requests, (Range){item->start, MIN(item->size, limit)});
            if (part->plan.size <= limit)
                whole_plan_extend(&part->plan, item->start, part->sought * WHOLE_PLAN_GAIN,
                                  requests);
        }
    }
    return load->parts[0].seeks >= SEEKS_TO_BE_SURE || load->parts[1].seeks >= SEEKS_TO_BE_SURE;
}
