#include "shards/common.h"

#include "base/parallel.h"

const Entry *shard_find(const Dir *dir, const Listing *listing, const char *name, GError **error)
{
    if (strchr(name, '/'))
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: its shard %s lies in another folder; keep the shards beside the file "
                         "that names them",
                         dir->name, name);
    const Entry *entry = listing_find(listing, name);
    if (!entry || entry->kind != ENTRY_FILE)
        return fail_null(error, CKPT_ERROR_INCOMPLETE,
                         "%s: lacks %s; let the save finish or copy the checkpoint again",
                         dir->name, name);
    return entry;
}

typedef struct {
    Dir *dir;
    const GPtrArray *entries;
} Checking;

static bool check_one(size_t index, void *data, GError **error)
{
    const Checking *checking = data;
    g_autoptr(Blob) file = dir_open_blob(checking->dir, checking->entries->pdata[index], error);
    return file && state_check_file(file, error);
}

bool shard_check_files(Dir *dir, const GPtrArray *entries, GError **error)
{
    return parallel_for(entries->len, check_one, &(Checking){dir, entries}, error);
}

State *shard_open(Dir *dir, const Entry *entry, GError **error)
{
    g_autoptr(Blob) file = dir_open_blob(dir, entry, error);
    return file ? state_open_file(file, error) : NULL;
}

State *shard_open_once(Blob *file, GError **error)
{
    /* A slice has no id to be remembered by. */
    g_autoptr(Blob) nameless = blob_slice(file, 0, file->size);
    return state_open_file(nameless, error);
}

int64_t shard_name_number(const GMatchInfo *match, int group)
{
    g_autofree char *text = g_match_info_fetch(match, group);
    return text && *text ? g_ascii_strtoll(text, NULL, 10) : -1;
}

bool value_is_instance(const Value *value, const char *class)
{
    return value_is(value, VALUE_OBJECT) &&
           g_strcmp0(value_global_name(value->object->callable), class) == 0;
}

const Tensor *value_sound_tensor(const Value *value)
{
    const Tensor *tensor = value_tensor(value);
    return tensor && !tensor_unsupported_reason(tensor) ? tensor : NULL;
}

void shard_keep(Graph *graph, State *state)
{
    graph_keep(graph, state_ref(state), (GDestroyNotify)state_unref, state_cost(state));
}

State *shard_state(Graph *graph, const Value *root, const Value *metadata, const Dir *dir,
                   const Listing *listing, const char *kind)
{
    g_autofree char *id = g_strjoin(" ", kind, listing->digest, dir->id, NULL);
    return state_new(graph, root, metadata, dir->name, id);
}

bool numbers_read(const Value *tuple, size_t count, uint64_t *numbers)
{
    tuple = value_items(tuple);
    bool ok = tuple && value_count(tuple) == count && count <= LIMIT_RANK;
    for (size_t i = 0; ok && i < count; i++)
        ok = value_size(value_item(tuple, i), &numbers[i]);
    return ok;
}

Shape shape_of(const Tensor *tensor)
{
    Shape shape = {.rank = tensor->rank, .count = tensor_count(tensor)};
    for (unsigned i = 0; i < shape.rank; i++)
        shape.sizes[i] = tensor->shape[i];
    return shape;
}

bool shape_read(const Value *tuple, Shape *shape)
{
    shape->rank = value_count(tuple);
    return numbers_read(tuple, shape->rank, shape->sizes) &&
           shape_count(shape->sizes, shape->rank, &shape->count);
}

const Value *shard_tensor(Graph *graph, const Shape *shape, const Storage *storage, uint64_t start)
{
    return graph_tensor(graph, &(Tensor){.dtype = storage->dtype,
                                         .rank = shape->rank,
                                         .shape = shape->sizes,
                                         .storage = storage,
                                         .start = start});
}

const Value *shard_refusal(Graph *graph, const char *reason)
{
    return graph_tensor(graph, &(Tensor){.unsupported_reason = reason});
}

const Value *shard_adopt(Graph *graph, const Tensor *tensor)
{
    Shape shape = shape_of(tensor);
    Blob *bytes = shape.count > 0 ? tensor_open(tensor) : blob_zeros(0);
    return shard_tensor(graph, &shape, graph_storage(graph, tensor->dtype, bytes), 0);
}

State *shard_open_no_values(Dir *dir, const Listing *listing, G_GNUC_UNUSED GError **error)
{
    Graph *graph = graph_new();
    return shard_state(graph, graph_value(graph, VALUE_DICT), NULL, dir, listing, "no-values");
}
