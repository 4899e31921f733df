/*
 * A large checkpoint has half a million chunks, most of them an optimizer's, which nobody reads. So
 * a tensor keeps only a row of numbers for each. The blobs that read them are made on demand, and
 * live in the memo.
 */
#include "shards/dcp/tensor.h"

#include "base/memo.h"
#include "shards/dcp/chunk.h"
#include "shards/grid.h"

/* A chunk's blob, its item, its cell, and what the first read adds. */
#define CHUNK_COST (4 * PIECE_COST)

typedef struct {
    Blob *file; /* Borrowed from `files`. */
    uint64_t start, size;
    uint64_t box[]; /* The offsets, then the sizes. */
} Row;

typedef struct {
    Blob base;
    char *key; /* In the memo. */
    GPtrArray *files;
    Dtype dtype;
    Shape shape;
    size_t count;
    char *rows;
} Tiled;

static size_t row_size(const Shape *shape)
{
    return sizeof(Row) + sizeof(uint64_t) * 2 * shape->rank;
}

static Row *row_at(const Tiled *tiled, size_t index)
{
    return (Row *)(tiled->rows + index * row_size(&tiled->shape));
}

/* They have no bytes yet. */
static GridBox *list_boxes(const Tiled *tiled)
{
    GridBox *boxes = g_new(GridBox, tiled->count + 1);
    for (size_t i = 0; i < tiled->count; i++) {
        const uint64_t *box = row_at(tiled, i)->box;
        boxes[i] = (GridBox){.offsets = box, .sizes = box + tiled->shape.rank};
    }
    return boxes;
}

static void *build_grid(void *input, size_t *cost, G_GNUC_UNUSED GError **error)
{
    const Tiled *tiled = input;
    g_autofree GridBox *boxes = list_boxes(tiled);
    g_autoptr(GPtrArray) chunks = blob_array_new();
    for (size_t i = 0; i < tiled->count; i++) {
        const Row *row = row_at(tiled, i);
        g_autoptr(Blob) item = blob_slice(row->file, row->start, row->size);
        Shape shape = {.rank = tiled->shape.rank};
        memcpy(shape.sizes, boxes[i].sizes, shape.rank * sizeof(uint64_t));
        shape_count(shape.sizes, shape.rank, &shape.count);
        boxes[i].bytes = dcp_chunk_new(item, tiled->dtype, &shape);
        g_ptr_array_add(chunks, boxes[i].bytes);
    }
    *cost = tiled->count * CHUNK_COST;
    return grid_new(&tiled->shape, dtype_info(tiled->dtype)->size, boxes, tiled->count);
}

static Blob *open_grid(Blob *self, GError **error)
{
    static const MemoKind kind = {
        .build = build_grid, .ref = (MemoRef)blob_ref, .unref = (GDestroyNotify)blob_unref};
    return memo_get(&kind, ((Tiled *)self)->key, self, error);
}

static bool tiled_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    g_autoptr(Blob) grid = open_grid(self, error);
    return grid && blob_read(grid, buf, len, offset, error);
}

static void tiled_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    g_autoptr(Blob) grid = open_grid(self, NULL);
    if (grid)
        blob_prefetch(grid, len, offset);
}

static void tiled_destroy(Blob *self)
{
    Tiled *tiled = (Tiled *)self;
    g_free(tiled->key);
    g_free(tiled->rows);
    g_ptr_array_unref(tiled->files);
}

static Dtype read_dtype(const Value *properties)
{
    const Value *dtype = value_get(properties, "dtype");
    if (!dtype && value_is(properties, VALUE_OBJECT))
        dtype = value_item(properties->object->state, 0);
    return dtype_from_torch(value_global_name(dtype));
}

static bool add_row(Tiled *tiled, DcpMetadata *metadata, const char *name, const Value *chunk,
                    GError **error)
{
    unsigned rank = tiled->shape.rank;
    Row *row = row_at(tiled, tiled->count);
    uint64_t elements = 0;
    if (!dcp_metadata_box(metadata, chunk, rank, row->box) ||
        !shape_count(row->box + rank, rank, &elements))
        return dcp_metadata_damaged(metadata, "a chunk's place is damaged", error);
    if (elements == 0)
        return true;
    DcpPlace place;
    if (!dcp_metadata_place(metadata, name, row->box, rank, &place, error))
        return false;
    if (place.size <= elements * dtype_info(tiled->dtype)->size)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: '%s' is not stored as torch.save would; save the checkpoint in the "
                    "default serialization format",
                    place.file->name, name);
    row->file = place.file;
    row->start = place.start;
    row->size = place.size;
    tiled->count++;
    return true;
}

/* With room for `count` rows. */
static Blob *tiled_new(const DcpMetadata *metadata, const char *name, Dtype dtype,
                       const Shape *shape, size_t count)
{
    static const BlobOps ops = {
        .read = tiled_read, .prefetch = tiled_prefetch, .destroy = tiled_destroy};
    Tiled *tiled = blob_new(sizeof *tiled, &ops, shape->count * dtype_info(dtype)->size,
                            metadata->dir->name, NULL);
    tiled->key = g_strjoin("\n", metadata->listing->digest, name, metadata->dir->id, NULL);
    tiled->files = g_ptr_array_ref(metadata->files);
    tiled->dtype = dtype;
    tiled->shape = *shape;
    tiled->rows = g_malloc_n(count, row_size(shape));
    return &tiled->base;
}

const Value *dcp_tensor(DcpMetadata *metadata, const char *name, const Value *description,
                        Graph *graph, GError **error)
{
    Dtype dtype = read_dtype(value_get(description, "properties"));
    const Value *chunks = value_get(description, "chunks");
    Shape shape;
    if (!shape_read(value_get(description, "size"), &shape)) {
        dcp_metadata_damaged(metadata, "a tensor's shape is damaged, or past the limits", error);
        return NULL;
    }
    graph_charge(graph, sizeof(Tiled) + PIECE_COST + value_count(chunks) * row_size(&shape));
    if (!graph_check_size(graph, metadata->name, error))
        return NULL;
    const char *reason = "has a type that ckptfs does not know; save it in a common one";
    if (dtype == DTYPE_UNKNOWN)
        return graph_tensor(graph, &(Tensor){.unsupported_reason = reason});
    g_autoptr(Blob) bytes = tiled_new(metadata, name, dtype, &shape, value_count(chunks));
    Tiled *tiled = (Tiled *)bytes;
    for (size_t i = 0; i < value_count(chunks); i++) {
        if (!add_row(tiled, metadata, name, value_item(chunks, i), error))
            return NULL;
    }
    if (shape.count == 0)
        return shard_tensor(graph, &shape, graph_storage(graph, dtype, blob_zeros(0)), 0);
    g_autofree GridBox *boxes = list_boxes(tiled);
    reason = grid_unsupported_reason(&shape, boxes, tiled->count);
    return reason ? graph_tensor(graph, &(Tensor){.unsupported_reason = reason})
                  : shard_tensor(graph, &shape, graph_storage(graph, dtype, blob_ref(bytes)), 0);
}
