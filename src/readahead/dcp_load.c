#include "readahead/dcp_load.h"

#include "cache/cache.h"

#define KERNEL_PAGE 4096
/* An item is a zip, and torch looks for its directory in this many bytes at the end. */
#define ZIP_TAIL 4096
/* Among smaller items, any read would seem to be a seek to one. */
#define LEAST_ITEM ((uint64_t)256 << 10)
#define MOST_SMALL_REQUESTS 1024
/* A copy of the file seeks once, and a read may begin at an item by chance. */
#define SEEKS_TO_BE_SURE 2
/* How far the kernel reads on by itself, past the last item that is wanted. */
#define MOST_UNWANTED (2 * MOST_FAULT)

/* The weights, or the optimizer's state. */
typedef struct {
    Plan *plan; /* NULL until the load is known to want this part. */
    uint64_t consumed;
    unsigned seeks, small_requests;
    uint64_t sought; /* The bytes of those items, until they are counted to the load. */
} StatePart;

struct DcpLoad {
    GArray *files; /* RankFile */
    const GArray *items;
    Load *load;
    StatePart parts[2]; /* By DcpRange.is_optimizer. */
    uint64_t last_end;
    const DcpRange *last_item;
    Range requested;     /* Of that item. */
    uint64_t unexpected; /* Bytes read since the seek to it that nothing here had asked for. */
};

/* What one item has in one of the cache's segments. */
typedef struct {
    Range range;
    uint32_t turn; /* When the segment is first needed. */
} ItemPiece;

DcpLoad *dcp_load_new(GArray *files, Load *load)
{
    DcpLoad *dcp = g_new(DcpLoad, 1);
    *dcp = (DcpLoad){.files = files,
                     .items = g_array_index(files, RankFile, 0).items,
                     .load = load,
                     .last_end = UINT64_MAX};
    return dcp;
}

void dcp_load_free(DcpLoad *dcp)
{
    if (!dcp)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(dcp->parts); i++)
        plan_free(dcp->parts[i].plan);
    g_array_unref(dcp->files);
    g_free(dcp);
}

/*
 * In the file's order, with what Python's buffer reads beyond an item. Turns count from the item
 * whose order is `first`, and around the end.
 */
static GArray *cut_into_pieces(const GArray *items, bool is_optimizer, uint32_t first)
{
    GArray *pieces = g_array_new(FALSE, FALSE, sizeof(ItemPiece));
    uint64_t at = 0;
    for (guint i = 0; i < items->len; i++) {
        const DcpRange *item = &g_array_index(items, DcpRange, i);
        if (item->is_optimizer != is_optimizer)
            continue;
        uint64_t end = item->start + item->size + LEAST_FAULT;
        for (at = MAX(at, item->start); at < end;) {
            Range range = {at, MIN(end - at, CACHE_SEGMENT - at % CACHE_SEGMENT)};
            g_array_append_vals(pieces, &(ItemPiece){range, item->order - first}, 1);
            at += range.len;
        }
    }
    return pieces;
}

static int by_turn(const void *a, const void *b)
{
    const ItemPiece *one = a, *other = b;
    return (one->turn > other->turn) - (one->turn < other->turn);
}

/* The loader hops about the file, and a request for each of its items would cost too much. */
static void add_by_segment(Plan *plan, const RankFile *file, bool is_optimizer, uint32_t first)
{
    g_autoptr(GArray) array = cut_into_pieces(file->items, is_optimizer, first);
    ItemPiece *pieces = (ItemPiece *)array->data;
    for (guint start = 0, end = 0; start < array->len;) {
        uint64_t segment = pieces[start].range.offset / CACHE_SEGMENT;
        uint32_t turn = UINT32_MAX;
        for (; end < array->len && pieces[end].range.offset / CACHE_SEGMENT == segment; end++)
            turn = MIN(turn, pieces[end].turn);
        for (; start < end; start++)
            pieces[start].turn = turn;
    }
    g_array_sort(array, by_turn);
    for (guint i = 0; i < array->len; i++)
        plan_add(plan, file->blob, pieces[i].range);
}

static Plan *plan_part(const DcpLoad *dcp, bool is_optimizer)
{
    Plan *plan = plan_new();
    const RankFile *files = (const RankFile *)dcp->files->data;
    add_by_segment(plan, files, is_optimizer, dcp->last_item ? dcp->last_item->order : 0);
    uint64_t most = plan_size(plan) + MAX_WINDOW;
    for (guint i = 1; i < dcp->files->len && plan_size(plan) < most; i++)
        add_by_segment(plan, &files[i], is_optimizer, 0);
    return plan;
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

/*
 * The item whose start or zip directory a seek to `offset` was for. Through the kernel's cache,
 * only the page is known; if several items begin in it, the first is taken.
 */
static const DcpRange *item_sought(const GArray *items, uint64_t offset)
{
    uint64_t end = offset + (offset % KERNEL_PAGE ? 1 : KERNEL_PAGE);
    const DcpRange *item = item_before(items, end);
    while (item && item != (const DcpRange *)items->data && item[-1].start >= offset)
        item--;
    return item && (item->start >= offset || item->start + item->size < end + ZIP_TAIL) ? item
                                                                                        : NULL;
}

/* Such as Adam's step counters, which every rank reads and which would each cost a round trip. */
static void request_small_replicated(DcpLoad *dcp, bool is_optimizer, GArray *requests)
{
    StatePart *part = &dcp->parts[is_optimizer];
    if (part->small_requests > 0)
        return;
    for (guint i = 0; i < dcp->items->len && part->small_requests < MOST_SMALL_REQUESTS; i++) {
        const DcpRange *item = &g_array_index(dcp->items, DcpRange, i);
        if (!item->is_replicated || item->size >= LEAST_ITEM || item->is_optimizer != is_optimizer)
            continue;
        FileRange request = {NULL, {item->start, item->size + LEAST_FAULT}};
        g_array_append_val(requests, request);
        part->small_requests++;
    }
}

static void note_seek(DcpLoad *dcp, const DcpRange *item)
{
    StatePart *part = &dcp->parts[item->is_optimizer];
    if (!item->is_replicated) {
        part->sought += item != dcp->last_item ? item->size : 0;
        if (++part->seeks >= SEEKS_TO_BE_SURE) {
            dcp->load->evidence[item->is_optimizer] += part->sought;
            part->sought = 0;
        }
    }
    dcp->last_item = item;
    dcp->unexpected = 0;
}

bool dcp_load_plan(DcpLoad *dcp, Range read, uint64_t limit, GArray *requests)
{
    const DcpRange *item =
        read.offset != dcp->last_end ? item_sought(dcp->items, read.offset) : NULL;
    bool is_first_look = read.offset == 0 && !dcp->last_item; /* As by `head` or `file`. */
    dcp->last_end = read.offset + read.len;
    if (item && item->size < LEAST_ITEM) {
        bool is_own_rank = dcp->parts[0].plan || dcp->parts[1].plan;
        if (item->is_replicated && !is_first_look && !is_own_rank)
            request_small_replicated(dcp, item->is_optimizer, requests);
        item = NULL;
    }
    if (item)
        note_seek(dcp, item);
    if (item && !is_first_look && (!dcp->requested.len || dcp->requested.offset != item->start)) {
        dcp->requested = (Range){item->start, MIN(item->size, limit)};
        g_array_append_vals(requests, &(FileRange){NULL, dcp->requested}, 1);
    }

    const DcpRange *within = item_before(dcp->items, read.offset + 1);
    StatePart *reading = &dcp->parts[within && within->is_optimizer];
    reading->consumed += read.len;
    for (size_t i = 0; i < G_N_ELEMENTS(dcp->parts); i++) {
        StatePart *part = &dcp->parts[i];
        uint64_t evidence = dcp->load->evidence[i];
        if (evidence && !part->plan)
            part->plan = plan_part(dcp, i);
        if (part->plan)
            plan_extend(part->plan, part->consumed, evidence, MIN(limit, MAX_WINDOW), requests);
    }
    bool is_requested = read.offset - dcp->requested.offset < dcp->requested.len;
    dcp->unexpected += reading->plan || is_requested ? 0 : read.len;
    return dcp->requested.len && dcp->unexpected <= MOST_UNWANTED;
}
