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

bool shape_read(const Value *tuple, Shape *shape)
{
    if (!value_items(tuple) || value_count(tuple) > LIMIT_RANK)
        return false;
    shape->rank = value_count(tuple);
    for (unsigned i = 0; i < shape->rank; i++) {
        if (!value_size(value_item(tuple, i), &shape->sizes[i]))
            return false;
    }
    return shape_count(shape->sizes, shape->rank, &shape->count);
}

const Value *shard_tensor(Graph *graph, const Shape *shape, const Storage *storage, uint64_t start)
{
    return graph_tensor(graph, &(Tensor){.dtype = storage->dtype,
                                         .rank = shape->rank,
                                         .shape = shape->sizes,
                                         .storage = storage,
                                         .start = start});
}
