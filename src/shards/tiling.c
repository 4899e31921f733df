/*
 * A large checkpoint has half a million tiles, most of them an optimizer's, which nobody reads. So
 * a tensor keeps only a row of numbers for each. The blobs that read them are made on demand, and
 * live in the memo.
 */
#include "shards/tiling.h"

#include "base/memo.h"
#include "shards/grid.h"

#include <stdatomic.h>

/* A tile's blob, its item, its cell, and what the first read adds. */
#define OPEN_TILE_COST (4 * PIECE_COST)

typedef struct {
    Tile tile;
    uint64_t box[]; /* The offsets, then the sizes. */
} Row;

struct Tiling {
    Blob base;
    char *key; /* In the memo. */
    TileOpen open;
    Dtype dtype;
    Shape shape;
    size_t count, room;
    char *rows;
};

size_t tiling_tile_cost(unsigned rank)
{
    return sizeof(Row) + sizeof(uint64_t) * 2 * rank;
}

static Row *row_at(const Tiling *tiling, size_t index)
{
    return (Row *)(tiling->rows + index * tiling_tile_cost(tiling->shape.rank));
}

static Shape shape_at(const Tiling *tiling, size_t index)
{
    Shape shape = {.rank = tiling->shape.rank};
    memcpy(shape.sizes, row_at(tiling, index)->box + shape.rank, shape.rank * sizeof(uint64_t));
    shape_count(shape.sizes, shape.rank, &shape.count);
    return shape;
}

/* They have no bytes yet. */
static GridBox *list_boxes(const Tiling *tiling)
{
    GridBox *boxes = g_new(GridBox, tiling->count + 1);
    for (size_t i = 0; i < tiling->count; i++) {
        const uint64_t *box = row_at(tiling, i)->box;
        boxes[i] = (GridBox){.offsets = box, .sizes = box + tiling->shape.rank};
    }
    return boxes;
}

static void *build_grid(void *input, size_t *cost, G_GNUC_UNUSED GError **error)
{
    const Tiling *tiling = input;
    g_autofree GridBox *boxes = list_boxes(tiling);
    g_autoptr(GPtrArray) opened = blob_array_new();
    for (size_t i = 0; i < tiling->count; i++) {
        const Tile *tile = &row_at(tiling, i)->tile;
        Shape shape = shape_at(tiling, i);
        boxes[i].bytes = tiling->open ? tiling->open(tile, tiling->dtype, &shape)
                                      : blob_slice(tile->source, tile->start, tile->size);
        g_ptr_array_add(opened, boxes[i].bytes);
    }
    *cost = tiling->count * OPEN_TILE_COST;
    return grid_new(&tiling->shape, dtype_info(tiling->dtype)->size, boxes, tiling->count);
}

static Blob *open_grid(Blob *self, GError **error)
{
    static const MemoKind kind = {
        .build = build_grid, .ref = (MemoRef)blob_ref, .unref = (GDestroyNotify)blob_unref};
    return memo_get(&kind, ((Tiling *)self)->key, self, error);
}

static bool tiling_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    g_autoptr(Blob) grid = open_grid(self, error);
    return grid && blob_read(grid, buf, len, offset, error);
}

static void tiling_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    g_autoptr(Blob) grid = open_grid(self, NULL);
    if (grid)
        blob_prefetch(grid, len, offset);
}

static void tiling_destroy(Blob *self)
{
    Tiling *tiling = (Tiling *)self;
    for (size_t i = 0; i < tiling->count; i++)
        blob_unref(row_at(tiling, i)->tile.source);
    g_free(tiling->key);
    g_free(tiling->rows);
}

Tiling *tiling_new(const char *name, Dtype dtype, const Shape *shape, TileOpen open)
{
    static const BlobOps ops = {
        .read = tiling_read, .prefetch = tiling_prefetch, .destroy = tiling_destroy};
    static _Atomic size_t made;
    Tiling *tiling =
        blob_new(sizeof *tiling, &ops, shape->count * dtype_info(dtype)->size, name, NULL);
    tiling->key = g_strdup_printf("%zu", made++);
    tiling->open = open;
    tiling->dtype = dtype;
    tiling->shape = *shape;
    return tiling;
}

void tiling_free(Tiling *tiling)
{
    blob_unref((Blob *)tiling);
}

static void make_room(Tiling *tiling, size_t room)
{
    tiling->room = room;
    tiling->rows = g_realloc_n(tiling->rows, room, tiling_tile_cost(tiling->shape.rank));
}

void tiling_add(Tiling *tiling, const uint64_t *offsets, const uint64_t *sizes, const Tile *tile)
{
    unsigned rank = tiling->shape.rank;
    if (tiling->count == tiling->room)
        make_room(tiling, MAX(2 * tiling->room, 1));
    Row *row = row_at(tiling, tiling->count++);
    row->tile = (Tile){blob_ref(tile->source), tile->start, tile->size};
    for (unsigned i = 0; i < rank; i++) {
        row->box[i] = offsets[i];
        row->box[rank + i] = sizes[i];
    }
}

void tiling_add_tensor(Tiling *tiling, const uint64_t *offsets, const Tensor *piece)
{
    uint64_t size = tensor_count(piece) * dtype_info(piece->dtype)->size;
    if (size == 0)
        return;
    g_autoptr(Blob) source = piece->strides ? tensor_open(piece) : blob_ref(piece->storage->bytes);
    tiling_add(tiling, offsets, piece->shape,
               &(Tile){source, piece->strides ? 0 : piece->start, size});
}

static int compare_boxes(const Tiling *tiling, const Row *one, const Row *other)
{
    return memcmp(one->box, other->box, sizeof(uint64_t) * 2 * tiling->shape.rank);
}

static int compare_rows(const void *a, const void *b, void *tiling)
{
    const Row *one = a, *other = b;
    int order = compare_boxes(tiling, one, other);
    return order ? order : strcmp(one->tile.source->name, other->tile.source->name);
}

static void drop_replicas(Tiling *tiling)
{
    size_t row_size = tiling_tile_cost(tiling->shape.rank), kept = 0;
    if (tiling->count > 1)
        qsort_r(tiling->rows, tiling->count, row_size, compare_rows, tiling);
    for (size_t i = 0; i < tiling->count; i++) {
        if (kept > 0 && compare_boxes(tiling, row_at(tiling, kept - 1), row_at(tiling, i)) == 0)
            blob_unref(row_at(tiling, i)->tile.source);
        else
            memmove(row_at(tiling, kept++), row_at(tiling, i), row_size);
    }
    tiling->count = kept;
    make_room(tiling, kept);
}

bool tiling_has_gap(Tiling *tiling)
{
    uint64_t covered = 0;
    drop_replicas(tiling);
    for (size_t i = 0; i < tiling->count && covered < tiling->shape.count; i++)
        covered += shape_at(tiling, i).count;
    return covered < tiling->shape.count;
}

const Value *tiling_finish(Tiling *tiling, Graph *graph)
{
    const Shape *shape = &tiling->shape;
    if (shape->count == 0)
        return graph_dense_tensor(graph, tiling->dtype, shape->rank, shape->sizes, blob_zeros(0));
    drop_replicas(tiling);
    g_autofree GridBox *boxes = list_boxes(tiling);
    const char *reason = grid_unsupported_reason(shape, boxes, tiling->count);
    if (reason)
        return graph_unsupported_tensor(graph, reason);
    graph_charge(graph,
                 sizeof *tiling + PIECE_COST + tiling->count * tiling_tile_cost(shape->rank));
    return graph_dense_tensor(graph, tiling->dtype, shape->rank, shape->sizes,
                              blob_ref(&tiling->base));
}
