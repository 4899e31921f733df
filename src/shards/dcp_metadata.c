/*
 * A bare pickle of:
 *
 *   Metadata
 *     state_dict_metadata   {name: BytesStorageMetadata, or
 *                                  TensorStorageMetadata(properties, size, chunks)}
 *                           a chunk is ChunkStorageMetadata(offsets, sizes)
 *     planner_data          {name: (key or list position, ...)}, or None
 *     storage_data          {MetadataIndex(fqn, offset): _StorageInfo(relative_path, offset,
 * length)}
 */
#include "shards/dcp_metadata.h"

#include "format/torch_pickle.h"
#include "shards/dcp_chunk.h"
#include "shards/grid.h"

/* A chunk's blob, its item, its cell, and what the first read adds. */
#define CHUNK_COST (4 * PIECE_COST)

typedef struct {
    const char *name;
    const Value *offsets; /* NULL for a plain value. Its items are ints. */
    const Entry *file;
    uint64_t start, size;
    bool encoded;
} Item;

static bool damaged(const DcpMetadata *metadata, const char *what, GError **error)
{
    return fail(error, CKPT_ERROR_FORMAT, "%s: %s; copy or save the checkpoint again",
                metadata->name, what);
}

static guint item_hash(const void *data)
{
    const Item *item = data;
    uint64_t hash = g_str_hash(item->name);
    for (size_t i = 0; i < value_count(item->offsets); i++)
        hash = (hash + (uint64_t)value_item(item->offsets, i)->integer) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static gboolean item_equal(const void *a, const void *b)
{
    const Item *one = a, *other = b;
    size_t count = value_count(one->offsets);
    bool equal = count == value_count(other->offsets) && g_str_equal(one->name, other->name);
    for (size_t i = 0; equal && i < count; i++)
        equal = value_item(one->offsets, i)->integer == value_item(other->offsets, i)->integer;
    return equal;
}

/* NULL unless it is text of a bounded length. */
static const char *name_of(const Value *value)
{
    return value_is(value, VALUE_TEXT) && value->count <= LIMIT_NAME_BYTES ? value->text : NULL;
}

/* Offsets are no shape: their product may be past any limit. */
static bool read_offsets(const Value *tuple, uint64_t *offsets)
{
    bool ok = value_items(tuple) && value_count(tuple) <= LIMIT_RANK;
    for (size_t i = 0; ok && i < value_count(tuple); i++)
        ok = value_size(value_item(tuple, i), &offsets[i]);
    return ok;
}

static bool add_item(DcpMetadata *metadata, const Value *index, const Value *info, GError **error)
{
    Item *item = graph_alloc(metadata->graph, sizeof *item);
    item->name = name_of(value_get(index, "fqn"));
    item->offsets = value_items(value_get(index, "offset"));
    item->encoded = value_count(value_get(info, "transform_descriptors")) > 0;
    const char *file = name_of(value_get(info, "relative_path"));
    uint64_t offsets[LIMIT_RANK];
    if (!item->name || !file || (item->offsets && !read_offsets(item->offsets, offsets)) ||
        !value_size(value_get(info, "offset"), &item->start) ||
        !value_size(value_get(info, "length"), &item->size))
        return damaged(metadata, "the place of an item is damaged", error);
    item->file = parts_find(metadata->dir, metadata->listing, file, error);
    if (!item->file)
        return false;
    if (item->start + item->size > item->file->size)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s/%s: ends before '%s' does; let the save finish or copy the file again",
                    metadata->dir->name, file, item->name);
    g_hash_table_add(metadata->items, item);
    return true;
}

static const Value *parse(DcpMetadata *metadata, const char *name, GError **error)
{
    const Entry *entry = parts_find(metadata->dir, metadata->listing, name, error);
    g_autoptr(Blob) file = entry ? dir_open_blob(metadata->dir, entry, error) : NULL;
    g_autoptr(GBytes) bytes = file ? blob_read_all(file, LIMIT_PICKLE_BYTES, error) : NULL;
    if (!bytes)
        return NULL;
    if (file->size == 0)
        return fail_null(error, CKPT_ERROR_INCOMPLETE,
                         "%s: is empty; let the save finish or copy the file again", file->name);
    g_autoptr(GHashTable) storages = torch_storages_new();
    PickleInput input = {
        .name = metadata->name, .graph = metadata->graph, .at = g_bytes_get_data(bytes, NULL)};
    input.end = input.at + file->size;
    return torch_pickle_read(&input, storages, error);
}

bool dcp_metadata_read(DcpMetadata *metadata, Dir *dir, const Listing *listing, const char *file,
                       GError **error)
{
    *metadata = (DcpMetadata){.dir = dir,
                              .listing = listing,
                              .name = g_strconcat(dir->name, "/", file, NULL),
                              .graph = graph_new(),
                              .paths = g_hash_table_new(g_str_hash, g_str_equal),
                              .items = g_hash_table_new(item_hash, item_equal),
                              .files = blob_array_new()};
    g_ptr_array_set_size(metadata->files, (int)listing->count);
    const Value *root = parse(metadata, file, error);
    if (!root)
        return false;
    const Value *items = value_items(value_get(root, "storage_data"));
    metadata->entries = value_items(value_get(root, "state_dict_metadata"));
    if (!value_is(items, VALUE_DICT) || !value_is(metadata->entries, VALUE_DICT))
        return damaged(metadata, "does not describe a distributed checkpoint", error);
    for (size_t i = 0; i < value_count(metadata->entries); i++) {
        if (!name_of(value_key(metadata->entries, i)))
            return damaged(metadata, "a name is not text, or is too long", error);
    }
    for (size_t i = 0; i < value_count(items); i++) {
        if (!add_item(metadata, value_key(items, i), value_item(items, i), error) ||
            !graph_check_size(metadata->graph, metadata->name, error))
            return false;
    }
    const Value *paths = value_get(root, "planner_data");
    for (size_t i = 0; i < value_count(paths); i++) {
        const char *name = name_of(value_key(paths, i));
        if (name)
            g_hash_table_insert(metadata->paths, (char *)name, (void *)value_item(paths, i));
    }
    return true;
}

void dcp_metadata_clear(DcpMetadata *metadata)
{
    g_clear_pointer(&metadata->name, g_free);
    g_clear_pointer(&metadata->paths, g_hash_table_unref);
    g_clear_pointer(&metadata->items, g_hash_table_unref);
    g_clear_pointer(&metadata->files, g_ptr_array_unref);
    g_clear_pointer(&metadata->graph, graph_free);
}

Blob *dcp_metadata_item(DcpMetadata *metadata, const char *name, const Value *offsets,
                        GError **error)
{
    const Item *item =
        g_hash_table_lookup(metadata->items, &(Item){.name = name, .offsets = offsets});
    if (!item)
        return fail_null(error, CKPT_ERROR_FORMAT,
                         "%s: does not say where all of '%s' is; save the checkpoint again",
                         metadata->name, name);
    if (item->encoded)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: '%s' is compressed or otherwise encoded by an extension; save the "
                         "checkpoint without it",
                         metadata->name, name);
    void **file = &metadata->files->pdata[item->file - metadata->listing->entries];
    if (!*file)
        *file = dir_open_blob(metadata->dir, item->file, error);
    return *file ? blob_slice(*file, item->start, item->size) : NULL;
}

bool dcp_is_plain(const Value *description)
{
    return value_is(description, VALUE_OBJECT) &&
           g_strcmp0(value_global_name(description->object->callable), "BytesStorageMetadata") == 0;
}

static Dtype read_dtype(const Value *properties)
{
    const Value *dtype = value_get(properties, "dtype");
    if (!dtype && value_is(properties, VALUE_OBJECT))
        dtype = value_item(properties->object->state, 0);
    return dtype_from_torch(value_global_name(dtype));
}

/* The chunks of one tensor. */
typedef struct {
    DcpMetadata *metadata;
    const char *name;
    Dtype dtype;
    Shape shape;
    GArray *boxes;
    GPtrArray *blobs;
    Graph *numbers; /* Holds the boxes' offsets and sizes. */
} Tiling;

static void tiling_clear(Tiling *tiling)
{
    g_array_unref(tiling->boxes);
    g_ptr_array_unref(tiling->blobs);
    graph_free(tiling->numbers);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Tiling, tiling_clear)

static bool add_chunk(Tiling *tiling, const Value *chunk, GError **error)
{
    unsigned rank = tiling->shape.rank;
    const Value *where = value_get(chunk, "offsets");
    uint64_t *offsets = graph_alloc(tiling->numbers, sizeof(uint64_t) * 2 * rank);
    Shape shape;
    if (value_count(where) != rank || !read_offsets(where, offsets) ||
        !shape_read(value_get(chunk, "sizes"), &shape) || shape.rank != rank)
        return damaged(tiling->metadata, "a chunk's place is damaged", error);
    if (shape.count == 0)
        return true;
    g_autoptr(Blob) item = dcp_metadata_item(tiling->metadata, tiling->name, where, error);
    if (!item)
        return false;
    if (item->size <= shape.count * dtype_info(tiling->dtype)->size)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: '%s' is not stored as torch.save would; save the checkpoint in the "
                    "default serialization format",
                    item->name, tiling->name);
    GridBox box = {.offsets = offsets,
                   .sizes = memcpy(offsets + rank, shape.sizes, rank * sizeof(uint64_t)),
                   .bytes = dcp_chunk_new(item, tiling->dtype, &shape)};
    g_array_append_val(tiling->boxes, box);
    g_ptr_array_add(tiling->blobs, box.bytes);
    return true;
}

const Value *dcp_metadata_tensor(DcpMetadata *metadata, const char *name, const Value *description,
                                 Graph *graph, GError **error)
{
    g_auto(Tiling) tiling = {.metadata = metadata,
                             .name = name,
                             .dtype = read_dtype(value_get(description, "properties")),
                             .boxes = g_array_new(false, false, sizeof(GridBox)),
                             .blobs = blob_array_new(),
                             .numbers = graph_new()};
    const Value *chunks = value_get(description, "chunks");
    if (!shape_read(value_get(description, "size"), &tiling.shape)) {
        damaged(metadata, "a tensor's shape is damaged, or past the limits", error);
        return NULL;
    }
    graph_charge(graph, value_count(chunks) * CHUNK_COST);
    if (!graph_check_size(graph, metadata->name, error))
        return NULL;
    const char *refusal = "has a type that ckptfs does not know; save it in a common one";
    if (tiling.dtype == DTYPE_UNKNOWN)
        return graph_tensor(graph, &(Tensor){.refusal = refusal});
    for (size_t i = 0; i < value_count(chunks); i++) {
        if (!add_chunk(&tiling, value_item(chunks, i), error))
            return NULL;
    }
    Blob *bytes = tiling.shape.count == 0
                      ? blob_zeros(0)
                      : grid_new(&tiling.shape, dtype_info(tiling.dtype)->size,
                                 (GridBox *)tiling.boxes->data, tiling.boxes->len, &refusal);
    return bytes ? parts_tensor(graph, &tiling.shape, graph_storage(graph, tiling.dtype, bytes), 0)
                 : graph_tensor(graph, &(Tensor){.refusal = refusal});
}
