#include "shards/dcp/tensor.h"

#include "shards/dcp/chunk.h"

static Dtype read_dtype(const Value *description)
{
    const Value *properties = value_get(description, "properties");
    const Value *dtype = value_get(properties, "dtype");
    if (!dtype && value_is(properties, VALUE_OBJECT))
        dtype = value_item(properties->object->state, 0);
    return dtype_from_torch(value_global_name(dtype));
}

typedef struct {
    DcpMetadata *metadata;
    const char *name;
    Dtype dtype;
    Shape shape;
    Tiling *tiling; /* NULL until a chunk is added. */
    bool compressed;
} ChunkedTensor;

static void chunked_clear(ChunkedTensor *chunked)
{
    tiling_free(chunked->tiling);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ChunkedTensor, chunked_clear)

static void start_tiling(ChunkedTensor *chunked, bool compressed)
{
    chunked->compressed = compressed;
    chunked->tiling = tiling_new(chunked->metadata->dir->name, chunked->dtype, &chunked->shape,
                                 compressed ? dcp_compressed_chunk_new : dcp_chunk_new);
}

static bool add_chunk(ChunkedTensor *chunked, DcpChunk chunk, GError **error)
{
    unsigned rank = chunked->shape.rank;
    uint64_t box[2 * LIMIT_RANK], elements = 0;
    if (!dcp_metadata_box(chunked->metadata, chunk, rank, box) ||
        !shape_count(box + rank, rank, &elements))
        return dcp_metadata_damaged(chunked->metadata, "a chunk's place is damaged", error);
    if (elements == 0)
        return true;
    DcpPlace place;
    if (!dcp_metadata_place(chunked->metadata, chunked->name, chunk.part, box, rank, &place, error))
        return false;
    if (!chunked->tiling)
        start_tiling(chunked, place.compressed);
    if (place.compressed != chunked->compressed ||
        (!place.compressed && place.size <= elements * dtype_info(chunked->dtype)->size))
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: '%s' is not stored as torch.save would; save the checkpoint in the "
                    "default serialization format",
                    place.file->name, chunked->name);
    tiling_add(chunked->tiling, box, box + rank, &(Tile){place.file, place.start, place.size});
    return true;
}

const Value *dcp_tensor(DcpMetadata *metadata, const DcpEntry *entry, Graph *graph, GError **error)
{
    g_auto(ChunkedTensor) chunked = {
        .metadata = metadata, .name = entry->key->text, .dtype = read_dtype(entry->description)};
    if (!shape_read(value_get(entry->description, "size"), &chunked.shape)) {
        dcp_metadata_damaged(metadata, "a tensor's shape is damaged, or past the limits", error);
        return NULL;
    }
    if (chunked.dtype == DTYPE_UNKNOWN)
        return graph_unsupported_tensor(
            graph, "has a type that ckptfs does not know; save it in a common one");
    for (guint i = 0; i < entry->chunks->len; i++) {
        if (!add_chunk(&chunked, g_array_index(entry->chunks, DcpChunk, i), error))
            return NULL;
    }
    if (!chunked.tiling)
        start_tiling(&chunked, false);
    const Value *tensor = tiling_finish(chunked.tiling, graph);
    return graph_check_size(graph, metadata->name, error) ? tensor : NULL;
}

bool dcp_tensor_has_gap(const DcpMetadata *metadata, const DcpEntry *entry)
{
    Shape shape;
    if (!shape_read(value_get(entry->description, "size"), &shape))
        return false;
    g_autoptr(Blob) nothing = blob_zeros(0);
    g_autoptr(Tiling) tiling = tiling_new(metadata->name, DTYPE_U8, &shape, NULL);
    for (guint i = 0; i < entry->chunks->len; i++) {
        uint64_t box[2 * LIMIT_RANK];
        if (dcp_metadata_box(metadata, g_array_index(entry->chunks, DcpChunk, i), shape.rank, box))
            tiling_add(tiling, box, box + shape.rank, &(Tile){.source = nothing});
    }
    return tiling_has_gap(tiling);
}
