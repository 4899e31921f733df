#include "shards/dcp/chunk.h"

#include "archive/decompressed_blob.h"
#include "base/memo.h"
#include "tensor/block_cache.h"

/* Before and after its elements, an item has less than this. */
#define USUAL_FRAME 2048

typedef struct {
    Blob base;
    Blob *item;
    Blob *elements; /* Atomic. NULL until the item has been parsed. */
    Dtype dtype;
    bool compressed;
    unsigned rank;
    uint64_t shape[];
} Chunk;

/* The frame does not give its content's size, and a torch file is parsed from its end. */
static void *decode(void *item, size_t *cost, GError **error)
{
    Cache *cache = block_cache_get_cache();
    g_autoptr(DecodePass) pass = decode_pass_new(item, CODEC_ZSTD, cache);
    for (size_t len = 1; len > 0;) {
        const void *bytes = NULL;
        if (!decode_pass_next(pass, &bytes, &len, error))
            return NULL;
    }
    *cost = (size_t)4 * PIECE_COST;
    return decoded_new(item, CODEC_ZSTD, decode_pass_position(pass), cache);
}

Blob *dcp_item_new(Blob *file, uint64_t start, uint64_t size, bool compressed)
{
    /* The cache knows what is decoded by the id of its source. */
    return compressed ? blob_member(file, start, size, file->name) : blob_slice(file, start, size);
}

State *dcp_item_open(Blob *item, bool compressed, GError **error)
{
    static const MemoKind kind = {
        .build = decode, .ref = (MemoRef)blob_ref, .unref = (GDestroyNotify)blob_unref};
    g_autoptr(Blob) file = compressed ? memo_get(&kind, item->id, item, error) : blob_ref(item);
    return file ? shard_open_once(file, error) : NULL;
}

static void chunk_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    Chunk *chunk = (Chunk *)self;
    Blob *elements = g_atomic_pointer_get(&chunk->elements), *item = chunk->item;
    if (elements) {
        blob_prefetch(elements, len, offset);
        return;
    }
    blob_prefetch(item, USUAL_FRAME, 0);
    blob_prefetch(item, len + USUAL_FRAME, offset);
    blob_prefetch(item, USUAL_FRAME, item->size - MIN(item->size, USUAL_FRAME));
}

static bool parse(Chunk *chunk, GError **error)
{
    g_autoptr(State) state = dcp_item_open(chunk->item, chunk->compressed, error);
    if (!state)
        return false;
    const Tensor *tensor = value_tensor(state_root(state));
    if (tensor && tensor_unsupported_reason(tensor))
        return fail(error, CKPT_ERROR_UNSUPPORTED, "%s: a chunk %s", chunk->item->name,
                    tensor_unsupported_reason(tensor));
    if (!tensor || tensor->dtype != chunk->dtype ||
        !tensor_same_shape(tensor, &(Tensor){.rank = chunk->rank, .shape = chunk->shape}))
        return fail(
            error, CKPT_ERROR_FORMAT,
            "%s: a chunk is not what .metadata says it is; copy all the files from one save",
            chunk->item->name);
    Blob *elements = tensor_open(tensor);
    if (!g_atomic_pointer_compare_and_exchange(&chunk->elements, NULL, elements))
        blob_unref(elements);
    return true;
}

static bool chunk_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    Chunk *chunk = (Chunk *)self;
    if (!g_atomic_pointer_get(&chunk->elements)) {
        chunk_prefetch(self, len, offset);
        if (!parse(chunk, error))
            return false;
    }
    return blob_read(g_atomic_pointer_get(&chunk->elements), buf, len, offset, error);
}

static void chunk_destroy(Blob *self)
{
    blob_unref(((Chunk *)self)->item);
    blob_unref(((Chunk *)self)->elements);
}

static Blob *chunk_new(const Tile *tile, Dtype dtype, const Shape *shape, bool compressed)
{
    static const BlobOps ops = {
        .read = chunk_read, .prefetch = chunk_prefetch, .destroy = chunk_destroy};
    size_t shape_size = shape->rank * sizeof(uint64_t);
    Chunk *chunk = blob_new_part(sizeof *chunk + shape_size, &ops,
                                 shape->count * dtype_info(dtype)->size, tile->source);
    chunk->item = dcp_item_new(tile->source, tile->start, tile->size, compressed);
    chunk->compressed = compressed;
    chunk->dtype = dtype;
    chunk->rank = shape->rank;
    memcpy(chunk->shape, shape->sizes, shape_size);
    return &chunk->base;
}

Blob *dcp_chunk_new(const Tile *tile, Dtype dtype, const Shape *shape)
{
    return chunk_new(tile, dtype, shape, false);
}

Blob *dcp_compressed_chunk_new(const Tile *tile, Dtype dtype, const Shape *shape)
{
    return chunk_new(tile, dtype, shape, true);
}
