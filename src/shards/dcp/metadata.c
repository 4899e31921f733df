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
 *     mcore_data            Megatron-Core's additions. The second lists every chunk again, and is
 *     all_local_plans       not parsed.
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
#define DAMAGED_BOX UINT32_MAX

typedef enum { ENCODING_NONE, ENCODING_ZSTD, ENCODING_OTHER } Encoding;

typedef struct DcpItem {
    const char *name; /* From `names`. */
    const Entry *file;
    uint64_t start, size;
    uint32_t part;
    uint8_t rank;
    uint8_t encoding; /* Encoding */
    uint64_t offsets[];
} StoredItem;

bool dcp_metadata_damaged(const DcpMetadata *metadata, const char *what, GError **error)
{
    return fail(error, CKPT_ERROR_FORMAT, "%s: %s; copy or save the checkpoint again",
                metadata->name, what);
}

static guint item_hash(const void *data)
{
    const StoredItem *item = data;
    uint64_t hash = (uintptr_t)item->name + ((uint64_t)item->part << 40);
    for (unsigned i = 0; i < item->rank; i++)
        hash = hash * 0x9e3779b97f4a7c15 + item->offsets[i];
    return hash * 0x9e3779b97f4a7c15 >> 32;
}

static gboolean item_equal(const void *a, const void *b)
{
    const StoredItem *one = a, *other = b;
    return one->name == other->name && one->part == other->part && one->rank == other->rank &&
           memcmp(one->offsets, other->offsets, one->rank * sizeof(uint64_t)) == 0;
}

/* NULL unless it is text of a bounded length. */
static const char *name_of(const Value *value)
{
    return value_is(value, VALUE_TEXT) && value->count <= LIMIT_NAME_BYTES ? value->text : NULL;
}

static bool read_box(const Value *chunk, size_t rank, uint64_t *box)
{
    return value_sizes(value_get(chunk, "offsets"), rank, box) &&
           value_sizes(value_get(chunk, "sizes"), rank, box + rank);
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
    if (metadata->item || !name || (where && !value_sizes(where, rank, offsets)))
        return dcp_metadata_damaged(metadata, "the place of an item is damaged", error);
    StoredItem *item = graph_alloc(metadata->tables, sizeof *item + rank * sizeof(uint64_t));
    item->name = intern(metadata, name);
    item->part = metadata->parts;
    item->rank = rank;
    memcpy(item->offsets, offsets, rank * sizeof(uint64_t));
    metadata->item = item;
    return true;
}

static Encoding read_encoding(const Value *transforms)
{
    if (value_count(transforms) == 0)
        return ENCODING_NONE;
    bool is_zstd = value_count(transforms) == 1 &&
                   g_strcmp0(value_text(value_item(transforms, 0)), "stream.zstd/1") == 0;
    return is_zstd ? ENCODING_ZSTD : ENCODING_OTHER;
}

static bool finish_item(DcpMetadata *metadata, const Value *info, GError **error)
{
    StoredItem *item = g_steal_pointer(&metadata->item);
    const char *file = name_of(value_get(info, "relative_path"));
    if (!item || !file || !value_size(value_get(info, "offset"), &item->start) ||
        !value_size(value_get(info, "length"), &item->size))
        return dcp_metadata_damaged(metadata, "the place of an item is damaged", error);
    item->encoding = read_encoding(value_get(info, "transform_descriptors"));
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

bool dcp_metadata_box(const DcpMetadata *metadata, DcpChunk chunk, unsigned rank, uint64_t *box)
{
    size_t start = chunk.box / RANKS, count = (size_t)2 * rank;
    if (chunk.box % RANKS != rank || start + count > metadata->boxes->len)
        return false;
    for (size_t i = 0; i < count; i++)
        box[i] = g_array_index(metadata->boxes, uint64_t, start + i);
    return true;
}

static bool digest(void *data, const Value *object, int64_t *fate, GError **error)
{
    if (value_is_instance(object, "ChunkStorageMetadata")) {
        *fate = add_box(data, object);
        return check_size(data, error);
    }
    bool is_key = value_is_instance(object, "MetadataIndex");
    if (!is_key && !value_is_instance(object, "_StorageInfo"))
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
    g_auto(PickleStream) stream = {
        .file = file, .digest = digest, .data = metadata, .unwanted = "all_local_plans"};
    PickleInput input = {.name = metadata->name, .graph = metadata->graph, .stream = &stream};
    const Value *root = torch_pickle_read(&input, storages, error);
    metadata->has_megatron_data |= stream.cut > 0 || value_get(root, "mcore_data");
    return root;
}

static void entry_free(void *data)
{
    g_array_unref(((DcpEntry *)data)->chunks);
    g_free(data);
}

DcpMetadata dcp_metadata_new(Dir *dir, const Listing *listing)
{
    DcpMetadata metadata = {.dir = dir,
                            .listing = listing,
                            .entries = g_ptr_array_new_with_free_func(entry_free),
                            .by_name = g_hash_table_new(g_str_hash, g_str_equal),
                            .items = g_hash_table_new(item_hash, item_equal),
                            .names = g_hash_table_new(g_str_hash, g_str_equal),
                            .boxes = g_array_new(false, false, sizeof(uint64_t)),
                            .tables = graph_new(),
                            .files = blob_array_new()};
    g_ptr_array_set_size(metadata.files, (int)listing->count);
    return metadata;
}

void dcp_metadata_clear(DcpMetadata *metadata)
{
    g_free(metadata->name);
    g_ptr_array_unref(metadata->entries);
    g_hash_table_unref(metadata->by_name);
    g_hash_table_unref(metadata->items);
    g_hash_table_unref(metadata->names);
    g_array_unref(metadata->boxes);
    graph_free(metadata->tables);
    g_ptr_array_unref(metadata->files);
    graph_free(metadata->graph);
}

const DcpEntry *dcp_metadata_find(const DcpMetadata *metadata, const char *name)
{
    return g_hash_table_lookup(metadata->by_name, name);
}

static bool add_chunks(DcpMetadata *metadata, DcpEntry *entry, const Value *chunks, GError **error)
{
    /* Entries can share one list, so the size of the file does not bound their sum. */
    metadata->chunk_count += value_count(chunks);
    if (metadata->chunk_count > LIMIT_OBJECTS)
        return fail(error, CKPT_ERROR_LIMIT, "%s: lists more than the limit of %d chunks",
                    metadata->name, LIMIT_OBJECTS);
    for (size_t i = 0; i < value_count(chunks); i++) {
        const Value *item = value_item(chunks, i);
        int64_t box = value_is(item, VALUE_INT) ? item->integer : add_box(metadata, item);
        DcpChunk chunk = {box >= 0 && box < DAMAGED_BOX ? box : DAMAGED_BOX, metadata->parts};
        g_array_append_val(entry->chunks, chunk);
        if (!check_size(metadata, error))
            return false;
    }
    return true;
}

static bool same_size(const Value *one, const Value *other)
{
    Shape a = {0}, b = {0};
    return shape_read(value_get(one, "size"), &a) == shape_read(value_get(other, "size"), &b) &&
           a.rank == b.rank && memcmp(a.sizes, b.sizes, sizeof a.sizes) == 0;
}

static bool add_entry(DcpMetadata *metadata, const Value *key, const Value *description,
                      GError **error)
{
    if (!name_of(key))
        return dcp_metadata_damaged(metadata, "a name is not text, or is too long", error);
    DcpEntry *entry = g_hash_table_lookup(metadata->by_name, key->text);
    if (!entry) {
        entry = g_new(DcpEntry, 1);
        *entry = (DcpEntry){.key = key,
                            .description = description,
                            .part = metadata->parts,
                            .order = metadata->entries->len,
                            .chunks = g_array_new(false, false, sizeof(DcpChunk))};
        g_ptr_array_add(metadata->entries, entry);
        g_hash_table_insert(metadata->by_name, (char *)key->text, entry);
        graph_charge(metadata->tables, PIECE_COST);
    }
    if (!same_size(entry->description, description))
        return fail(error, CKPT_ERROR_FORMAT,
                    "%s: gives '%s' another shape than an earlier rank does; gather the files of "
                    "one save",
                    metadata->name, key->text);
    return add_chunks(metadata, entry, value_get(description, "chunks"), error) &&
           check_size(metadata, error);
}

static void add_paths(DcpMetadata *metadata, const Value *paths)
{
    metadata->has_paths |= value_count(paths) > 0;
    for (size_t i = 0; i < value_count(paths); i++) {
        const char *name = name_of(value_key(paths, i));
        DcpEntry *entry = name ? g_hash_table_lookup(metadata->by_name, name) : NULL;
        if (entry && entry->part == metadata->parts)
            entry->path = value_item(paths, i);
    }
}

bool dcp_metadata_read(DcpMetadata *metadata, const char *file, GError **error)
{
    g_free(metadata->name);
    metadata->name = g_strconcat(metadata->dir->name, "/", file, NULL);
    graph_free(metadata->graph);
    metadata->graph = graph_new();
    const Value *root = parse(metadata, file, error);
    if (!root)
        return false;
    const Value *items = value_items(value_get(root, "storage_data"));
    const Value *entries = value_items(value_get(root, "state_dict_metadata"));
    if (!value_is(items, VALUE_DICT) || value_count(items) > 0 || metadata->item ||
        !value_is(entries, VALUE_DICT))
        return dcp_metadata_damaged(metadata, "does not describe a distributed checkpoint", error);
    guint known = metadata->entries->len;
    for (size_t i = 0; i < value_count(entries); i++) {
        if (!add_entry(metadata, value_key(entries, i), value_item(entries, i), error))
            return false;
    }
    add_paths(metadata, value_get(root, "planner_data"));
    /* Most ranks bring no new name, and only their chunks are kept. */
    if (metadata->entries->len > known) {
        graph_keep(metadata->tables, metadata->graph, (GDestroyNotify)graph_free,
                   graph_cost(metadata->graph));
        metadata->graph = NULL;
    }
    metadata->parts++;
    return true;
}

bool dcp_metadata_place(DcpMetadata *metadata, const char *name, uint32_t part,
                        const uint64_t *offsets, unsigned rank, DcpPlace *place, GError **error)
{
    g_autofree StoredItem *key = g_malloc(sizeof *key + rank * sizeof(uint64_t));
    *key = (StoredItem){
        .name = g_hash_table_lookup(metadata->names, name), .part = part, .rank = rank};
    for (unsigned i = 0; i < rank; i++)
        key->offsets[i] = offsets[i];
    const StoredItem *item = g_hash_table_lookup(metadata->items, key);
    if (!item)
        return fail(error, CKPT_ERROR_FORMAT,
                    "%s: does not say where all of '%s' is; save the checkpoint again",
                    metadata->name, name);
    if (item->encoding == ENCODING_OTHER)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: '%s' is encoded by an extension other than zstd; save the checkpoint "
                    "without it",
                    metadata->name, name);
    void **file = &metadata->files->pdata[item->file - metadata->listing->entries];
    if (!*file)
        *file = dir_open_blob(metadata->dir, item->file, error);
    *place = (DcpPlace){*file, item->start, item->size, item->encoding == ENCODING_ZSTD};
    return *file != NULL;
}

bool dcp_is_plain(const DcpEntry *entry)
{
    return value_is_instance(entry->description, "BytesStorageMetadata");
}

void dcp_metadata_each_item(const DcpMetadata *metadata, DcpItemVisitor visit, void *data)
{
    GHashTableIter each;
    g_hash_table_iter_init(&each, metadata->items);
    for (void *key; g_hash_table_iter_next(&each, &key, NULL);) {
        const StoredItem *item = key;
        visit(data, item->name, item->file, item->start, item->size);
    }
}
