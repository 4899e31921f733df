/*
 * A bare pickle of:
 *
 *   Metadata
 *     state_dict_metadata   {name: BytesStorageMetadata, or
 *                                  TensorStorageMetadata(properties, size, chunks)}
 *                           a chunk is ChunkStorageMetadata(offsets, sizes)
 *     planner_data          {name: (key or list position, ...)}, or None
 *     storage_data          {MetadataIndex(fqn, offset):
 *                                _StorageInfo(relative_path, offset, length)}
 *
 * 70B parameters and their moments over 256 ranks make 555,000 chunks, and nine million objects.
 * So the three classes that come once for each chunk go into tables as they are parsed.
 */
#include "shards/dcp/metadata.h"

#include "format/torch_pickle.h"

#define MAX_METADATA_BYTES (512 << 20)
#define SLOT_COST 24 /* In a hash table. */
/* A chunk is replaced by where its numbers start in `boxes`, times this, plus its rank. */
#define RANKS (LIMIT_RANK + 1)

typedef struct DcpItem {
    const char *name; /* From `names`. */
    const Entry *file;
    uint64_t start, size;
    unsigned rank;
    bool encoded;
    uint64_t offsets[];
} Item;

bool dcp_metadata_damaged(const DcpMetadata *metadata, const char *what, GError **error)
{
    return fail(error, CKPT_ERROR_FORMAT, "%s: %s; copy or save the checkpoint again",
                metadata->name, what);
}

static guint item_hash(const void *data)
{
    const Item *item = data;
    uint64_t hash = (uintptr_t)item->name;
    for (unsigned i = 0; i < item->rank; i++)
        hash = hash * 0x9e3779b97f4a7c15 + item->offsets[i];
    return hash * 0x9e3779b97f4a7c15 >> 32;
}

static gboolean item_equal(const void *a, const void *b)
{
    const Item *one = a, *other = b;
    return one->name == other->name && one->rank == other->rank &&
           memcmp(one->offsets, other->offsets, one->rank * sizeof(uint64_t)) == 0;
}

/* NULL unless it is text of a bounded length. */
static const char *name_of(const Value *value)
{
    return value_is(value, VALUE_TEXT) && value->count <= LIMIT_NAME_BYTES ? value->text : NULL;
}

static bool is_instance(const Value *value, const char *class)
{
    return value_is(value, VALUE_OBJECT) &&
           g_strcmp0(value_global_name(value->object->callable), class) == 0;
}

/* Offsets are no shape: their product may be past any limit. */
static bool read_numbers(const Value *tuple, size_t rank, uint64_t *numbers)
{
    tuple = value_items(tuple);
    bool ok = tuple && value_count(tuple) == rank && rank <= LIMIT_RANK;
    for (size_t i = 0; ok && i < rank; i++)
        ok = value_size(value_item(tuple, i), &numbers[i]);
    return ok;
}

static bool read_box(const Value *chunk, size_t rank, uint64_t *box)
{
    return read_numbers(value_get(chunk, "offsets"), rank, box) &&
           read_numbers(value_get(chunk, "sizes"), rank, box + rank);
}

static bool check_size(const DcpMetadata *metadata, GError **error)
{
    return graph_cost(metadata->graph) + graph_cost(metadata->tables) <= LIMIT_GRAPH_BYTES ||
           fail(error, CKPT_ERROR_LIMIT,
                "%s: lists so many chunks that they would take more than the limit of %d MiB; save "
                "the optimizer in a folder of its own",
                metadata->name, LIMIT_GRAPH_BYTES >> 20);
}

static const char *intern(DcpMetadata *metadata, const char *name)
{
    const char *known = g_hash_table_lookup(metadata->names, name);
    if (!known) {
        known = graph_text(metadata->tables, name)->text;
        g_hash_table_add(metadata->names, (char *)known);
        graph_charge(metadata->tables, SLOT_COST);
    }
    return known;
}

static bool begin_item(DcpMetadata *metadata, const Value *index, GError **error)
{
    const char *name = name_of(value_get(index, "fqn"));
    const Value *where = value_items(value_get(index, "offset"));
    size_t rank = value_count(where);
    uint64_t offsets[LIMIT_RANK];
    if (metadata->item || !name || (where && !read_numbers(where, rank, offsets)))
        return dcp_metadata_damaged(metadata, "the place of an item is damaged", error);
    Item *item = graph_alloc(metadata->tables, sizeof *item + rank * sizeof(uint64_t));
    item->name = intern(metadata, name);
    item->rank = rank;
    memcpy(item->offsets, offsets, rank * sizeof(uint64_t));
    metadata->item = item;
    return true;
}

static bool finish_item(DcpMetadata *metadata, const Value *info, GError **error)
{
    Item *item = g_steal_pointer(&metadata->item);
    const char *file = name_of(value_get(info, "relative_path"));
    if (!item || !file || !value_size(value_get(info, "offset"), &item->start) ||
        !value_size(value_get(info, "length"), &item->size))
        return dcp_metadata_damaged(metadata, "the place of an item is damaged", error);
    item->encoded = value_count(value_get(info, "transform_descriptors")) > 0;
    item->file = shard_find(metadata->dir, metadata->listing, file, error);
    if (!item->file)
        return false;
    if (item->start + item->size > item->file->size)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s/%s: ends before '%s' does; let the save finish or copy the file again",
                    metadata->dir->name, file, item->name);
    g_hash_table_add(metadata->items, item);
    graph_charge(metadata->tables, SLOT_COST);
    return check_size(metadata, error);
}

/* A damaged one is kept, for dcp_metadata_box() to reject. */
static int64_t add_box(DcpMetadata *metadata, const Value *chunk)
{
    uint64_t box[2 * LIMIT_RANK];
    size_t rank = value_count(value_get(chunk, "offsets")), start = metadata->boxes->len;
    if (rank > LIMIT_RANK || !read_box(chunk, rank, box))
        return RECORD_KEPT;
    g_array_append_vals(metadata->boxes, box, 2 * rank);
    graph_charge(metadata->tables, 2 * rank * sizeof *box);
    return (int64_t)(start * RANKS + rank);
}

bool dcp_metadata_box(const DcpMetadata *metadata, const Value *chunk, unsigned rank, uint64_t *box)
{
    uint64_t number = 0;
    if (!value_size(chunk, &number))
        return read_box(chunk, rank, box);
    size_t start = number / RANKS, count = (size_t)2 * rank;
    if (number % RANKS != rank || start + count > metadata->boxes->len)
        return false;
    for (size_t i = 0; i < count; i++)
        box[i] = g_array_index(metadata->boxes, uint64_t, start + i);
    return true;
}

static bool digest(void *data, const Value *object, int64_t *fate, GError **error)
{
    if (is_instance(object, "ChunkStorageMetadata")) {
        *fate = add_box(data, object);
        return check_size(data, error);
    }
    bool is_key = is_instance(object, "MetadataIndex");
    if (!is_key && !is_instance(object, "_StorageInfo"))
        return true;
    *fate = RECORD_LEFT_OUT;
    return is_key ? begin_item(data, object, error) : finish_item(data, object, error);
}

static const Value *parse(DcpMetadata *metadata, const char *name, GError **error)
{
    const Entry *entry = shard_find(metadata->dir, metadata->listing, name, error);
    g_autoptr(Blob) file = entry ? dir_open_blob(metadata->dir, entry, error) : NULL;
    if (!file)
        return NULL;
    if (file->size == 0)
        return fail_null(error, CKPT_ERROR_INCOMPLETE,
                         "%s: is empty; let the save finish or copy the file again", file->name);
    if (file->size > MAX_METADATA_BYTES)
        return fail_null(error, CKPT_ERROR_LIMIT,
                         "%s: is longer than the limit of %d MiB; save the optimizer in a folder "
                         "of its own",
                         file->name, MAX_METADATA_BYTES >> 20);
    g_autoptr(GHashTable) storages = torch_storages_new();
    g_auto(PickleStream) stream = {.file = file, .digest = digest, .data = metadata};
    PickleInput input = {.name = metadata->name, .graph = metadata->graph, .stream = &stream};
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
                              .names = g_hash_table_new(g_str_hash, g_str_equal),
                              .boxes = g_array_new(false, false, sizeof(uint64_t)),
                              .tables = graph_new(),
                              .files = blob_array_new()};
    g_ptr_array_set_size(metadata->files, (int)listing->count);
    const Value *root = parse(metadata, file, error);
    if (!root)
        return false;
    const Value *items = value_items(value_get(root, "storage_data"));
    metadata->entries = value_items(value_get(root, "state_dict_metadata"));
    if (!value_is(items, VALUE_DICT) || value_count(items) > 0 || metadata->item ||
        !value_is(metadata->entries, VALUE_DICT))
        return dcp_metadata_damaged(metadata, "does not describe a distributed checkpoint", error);
    for (size_t i = 0; i < value_count(metadata->entries); i++) {
        if (!name_of(value_key(metadata->entries, i)))
            return dcp_metadata_damaged(metadata, "a name is not text, or is too long", error);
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
    g_clear_pointer(&metadata->names, g_hash_table_unref);
    g_clear_pointer(&metadata->boxes, g_array_unref);
    g_clear_pointer(&metadata->tables, graph_free);
    g_clear_pointer(&metadata->files, g_ptr_array_unref);
    g_clear_pointer(&metadata->graph, graph_free);
}

bool dcp_metadata_place(DcpMetadata *metadata, const char *name, const uint64_t *offsets,
                        unsigned rank, DcpPlace *place, GError **error)
{
    g_autofree Item *key = g_malloc(sizeof *key + rank * sizeof(uint64_t));
    *key = (Item){.name = g_hash_table_lookup(metadata->names, name), .rank = rank};
    for (unsigned i = 0; i < rank; i++)
        key->offsets[i] = offsets[i];
    const Item *item = g_hash_table_lookup(metadata->items, key);
    if (!item)
        return fail(error, CKPT_ERROR_FORMAT,
                    "%s: does not say where all of '%s' is; save the checkpoint again",
                    metadata->name, name);
    if (item->encoded)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: '%s' is compressed or otherwise encoded by an extension; save the "
                    "checkpoint without it",
                    metadata->name, name);
    void **file = &metadata->files->pdata[item->file - metadata->listing->entries];
    if (!*file)
        *file = dir_open_blob(metadata->dir, item->file, error);
    *place = (DcpPlace){.file = *file, .start = item->start, .size = item->size};
    return *file != NULL;
}

bool dcp_is_plain(const Value *description)
{
    return is_instance(description, "BytesStorageMetadata");
}
