/*
 * torch.distributed.checkpoint, which FSDP saves with.
 *
 *   __R_K.distcp   items end to end, each a whole torch file: a tensor's chunk, or a plain value
 *   .metadata      written last; see metadata.c
 *   __R.metadata   one for each rank instead, if they saved without collectives
 */
#include "base/parallel.h"
#include "base/text.h"
#include "pickle/search.h"
#include "shards/dcp/tensor.h"
#include "shards/dcp/unflatten.h"
#include "shards/shards.h"

#include <stdatomic.h>

#define METADATA ".metadata"

static Pattern data_name = {.source = "^__\\d+_\\d+\\.distcp$"};

static bool dcp_detect(const Listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        if (entry->kind == ENTRY_FILE && *entry->name != '.' &&
            text_has_suffix(entry->name, ".distcp"))
            return true;
    }
    return false;
}

static bool is_uncoordinated(const Listing *listing)
{
    return !listing_find(listing, METADATA) && listing_find(listing, "__0" METADATA);
}

/* Metadata that is too large to parse is taken at its word: it is written after all else. */
static bool check_metadata(Dir *dir, const Listing *listing, const char *file, GError **error)
{
    g_auto(DcpMetadata) metadata = {0};
    g_autoptr(GError) failure = NULL;
    return dcp_metadata_read(&metadata, dir, listing, file, &failure) ||
           error_is(failure, CKPT_ERROR_LIMIT) || error_propagate(error, &failure);
}

typedef struct {
    Dir *dir;
    const Listing *listing;
} Folder;

/* Each rank has a file number 0. */
static bool check_rank(size_t index, void *data, GError **error)
{
    const Folder *folder = data;
    const char *name = folder->listing->entries[index].name;
    if (!g_str_has_suffix(name, "_0.distcp") || !pattern_matches(&data_name, name))
        return true;
    g_autofree char *file =
        g_strdup_printf("%.*s" METADATA, (int)(strrchr(name, '_') - name), name);
    return check_metadata(folder->dir, folder->listing, file, error);
}

static bool dcp_check(Dir *dir, const Listing *listing, GError **error)
{
    if (is_uncoordinated(listing))
        return parallel_for(listing->count, check_rank, &(Folder){dir, listing}, error);
    return check_metadata(dir, listing, METADATA, error);
}

/* A value that is no tensor. It is None until its item has been read. */
typedef struct {
    Value *value;
    Blob *item;
    State *state;
} Plain;

static void plain_free(void *data)
{
    Plain *plain = data;
    blob_unref(plain->item);
    state_unref(plain->state);
    g_free(plain);
}

typedef struct {
    const char *name;
    GHashTable *plains; /* By their values. */
    GPtrArray *wanted;  /* Those that are to be read. */
    _Atomic size_t cost;
} Reading;

static const Value *add_plain(Reading *reading, DcpMetadata *metadata, const char *name,
                              Graph *graph, GError **error)
{
    DcpPlace place;
    if (!dcp_metadata_place(metadata, name, NULL, 0, &place, error))
        return NULL;
    Blob *item = blob_slice(place.file, place.start, place.size);
    Plain *plain = g_new(Plain, 1);
    *plain = (Plain){.value = graph_value(graph, VALUE_NONE), .item = item};
    g_hash_table_insert(reading->plains, plain->value, plain);
    return plain->value;
}

static const Value *build_nest(Reading *reading, Dir *dir, const Listing *listing, Graph *graph,
                               GError **error)
{
    g_auto(DcpMetadata) metadata = {0};
    if (!dcp_metadata_read(&metadata, dir, listing, METADATA, error))
        return NULL;
    g_auto(Unflattener) unflattener = unflattener_new(graph, metadata.name);
    for (size_t i = 0; i < value_count(metadata.entries); i++) {
        const Value *key = value_key(metadata.entries, i), *about = value_item(metadata.entries, i);
        const Value *leaf = dcp_is_plain(about)
                                ? add_plain(reading, &metadata, key->text, graph, error)
                                : dcp_tensor(&metadata, key->text, about, graph, error);
        if (!leaf || !unflattener_put(&unflattener, key,
                                      g_hash_table_lookup(metadata.paths, key->text), leaf, error))
            return NULL;
    }
    return unflattener.root;
}

/* An optimizer has thousands of settings, each an item, and no view shows them. */
static void choose_plains(Reading *reading, GraphSearch *search, const Value *value)
{
    Plain *plain = g_hash_table_lookup(reading->plains, value);
    if (plain)
        g_ptr_array_add(reading->wanted, plain);
    for (size_t i = 0; i < value_count(value); i++) {
        if (!graph_search_is_optimizer(search, value_key(value, i), value_item(value, i)))
            choose_plains(reading, search, value_item(value, i));
    }
}

static bool read_plain(size_t index, void *data, GError **error)
{
    Reading *reading = data;
    Plain *plain = reading->wanted->pdata[index];
    plain->state = shard_open_once(plain->item, error);
    if (!plain->state)
        return false;
    reading->cost += state_cost(plain->state);
    return reading->cost <= LIMIT_GRAPH_BYTES ||
           fail(
               error, CKPT_ERROR_LIMIT,
               "%s: its plain values take more than the limit of %d MiB; save bulk data as tensors",
               reading->name, LIMIT_GRAPH_BYTES >> 20);
}

static State *dcp_open(Dir *dir, const Listing *listing, GError **error)
{
    if (is_uncoordinated(listing))
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: was saved without collectives, so nothing shows that all its ranks "
                         "are there; save it with use_collectives=True",
                         dir->name);
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(GHashTable) plains = g_hash_table_new_full(NULL, NULL, NULL, plain_free);
    g_autoptr(GPtrArray) wanted = g_ptr_array_new();
    Reading reading = {.name = dir->name, .plains = plains, .wanted = wanted};
    const Value *root = build_nest(&reading, dir, listing, graph, error);
    if (!root)
        return NULL;
    g_auto(GraphSearch) search = {0};
    choose_plains(&reading, &search, root);
    reading.cost = graph_cost(graph);
    if (!parallel_for(wanted->len, read_plain, &reading, error))
        return NULL;
    for (guint i = 0; i < wanted->len; i++) {
        const Plain *plain = wanted->pdata[i];
        shard_keep(graph, plain->state);
        *plain->value = *state_root(plain->state);
    }
    return shard_state(g_steal_pointer(&graph), root, NULL, dir, listing, "dcp");
}

const ShardFormat dcp_format = {
    .resumes = true, .detect = dcp_detect, .check = dcp_check, .open = dcp_open};
