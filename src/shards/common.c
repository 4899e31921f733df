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
    ShardOpen open;
    GPtrArray *states;
    _Atomic size_t cost; /* Of those. */
} ShardFiles;

static bool check_one(size_t index, void *data, GError **error)
{
    const ShardFiles *files = data;
    g_autoptr(Blob) file = dir_open_blob(files->dir, files->entries->pdata[index], error);
    return file && state_check_file(file, error);
}

bool shard_check_files(Dir *dir, const GPtrArray *entries, GError **error)
{
    return parallel_for(entries->len, check_one, &(ShardFiles){.dir = dir, .entries = entries},
                        error);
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

State *shard_open_entry_once(Dir *dir, const Entry *entry, GError **error)
{
    g_autoptr(Blob) file = dir_open_blob(dir, entry, error);
    return file ? shard_open_once(file, error) : NULL;
}

static bool open_one(size_t index, void *data, GError **error)
{
    ShardFiles *files = data;
    State *state = files->open(files->dir, files->entries->pdata[index], error);
    files->states->pdata[index] = state;
    if (!state)
        return false;
    files->cost += state_cost(state);
    return files->cost <= LIMIT_GRAPH_BYTES ||
           fail(error, CKPT_ERROR_LIMIT,
                "%s: its shards' objects take more than the limit of %d MiB; save bulk data as "
                "tensors",
                files->dir->name, LIMIT_GRAPH_BYTES >> 20);
}

GPtrArray *shard_open_all(Dir *dir, const GPtrArray *entries, ShardOpen open, GError **error)
{
    g_autoptr(GPtrArray) states = g_ptr_array_new_with_free_func((GDestroyNotify)state_unref);
    g_ptr_array_set_size(states, (int)entries->len);
    ShardFiles files = {dir, entries, open, .states = states};
    return parallel_for(entries->len, open_one, &files, error) ? g_steal_pointer(&states) : NULL;
}

int64_t shard_name_number(const GMatchInfo *match, int group)
{
    g_autofree char *text = g_match_info_fetch(match, group);
    return text && *text ? g_ascii_strtoll(text, NULL, 10) : -1;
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
    return value_sizes(tuple, shape->rank, shape->sizes) &&
           shape_count(shape->sizes, shape->rank, &shape->count);
}

const Value *shard_adopt(Graph *graph, const Tensor *tensor)
{
    Blob *bytes = tensor_count(tensor) > 0 ? tensor_open(tensor) : blob_zeros(0);
    return graph_dense_tensor(graph, tensor->dtype, tensor->rank, tensor->shape, bytes);
}

State *shard_open_no_values(Dir *dir, const Listing *listing, G_GNUC_UNUSED GError **error)
{
    Graph *graph = graph_new();
    return shard_state(graph, graph_value(graph, VALUE_DICT), NULL, dir, listing, "no-values");
}
