/*
 * torch.distributed.checkpoint, which FSDP saves with.
 *
 *   __R_K.distcp   items end to end, each a whole torch file: a tensor's chunk, or a plain value
 *   .metadata      written last; see metadata.c
 *   __R.metadata   one for each rank instead, if they saved without collectives
 *
 * Megatron-Core's are of this format too, and only their content tells them apart.
 */
#include "base/parallel.h"
#include "base/parse_limit.h"
#include "base/text.h"
#include "pickle/search.h"
#include "shards/dcp/chunk.h"
#include "shards/dcp/tensor.h"
#include "shards/dcp/unflatten.h"
#include "shards/megatron/megatron.h"
#include "shards/shards.h"

#include <stdatomic.h>

static Pattern rank_file = {.source = "^__(\\d{1,7})(?:_\\d+\\.distcp|(\\.metadata))$"};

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

/* If they saved without collectives, as many as the files' names show; else 0. */
static size_t count_uncoordinated_ranks(const Listing *listing)
{
    size_t ranks = 0;
    bool has_metadata = false;
    for (size_t i = 0; i < listing->count; i++) {
        g_autoptr(GMatchInfo) match = NULL;
        if (!g_regex_match(pattern_regex(&rank_file), listing->entries[i].name, 0, &match))
            continue;
        ranks = MAX(ranks, (size_t)shard_name_number(match, 1) + 1);
        has_metadata |= shard_name_number(match, 2) >= 0;
    }
    return has_metadata && !listing_find(listing, DCP_METADATA) ? ranks : 0;
}

static void prefetch_parts(Dir *dir, const Listing *listing)
{
    for (const Entry *entry = listing->entries; entry < listing->entries + listing->count;
         entry++) {
        bool is_part = entry->kind == ENTRY_FILE && g_str_has_suffix(entry->name, DCP_METADATA);
        g_autoptr(Blob) file = is_part ? dir_open_blob(dir, entry, NULL) : NULL;
        if (file)
            blob_prefetch(file, MIN(file->size, LARGE_PARSE_BYTES), 0);
    }
}

static bool read_metadata(DcpMetadata *metadata, GError **error)
{
    size_t ranks = count_uncoordinated_ranks(metadata->listing);
    if (ranks == 0)
        return dcp_metadata_read(metadata, DCP_METADATA, error);
    prefetch_parts(metadata->dir, metadata->listing);
    for (size_t rank = 0; rank < ranks; rank++) {
        g_autofree char *file = g_strdup_printf("__%zu" DCP_METADATA, rank);
        if (!dcp_metadata_read(metadata, file, error))
            return false;
    }
    /* The number of ranks is not recorded, so only what they held shows that the last are lost. */
    for (guint i = 0; i < metadata->entries->len; i++) {
        const DcpEntry *entry = metadata->entries->pdata[i];
        if (dcp_tensor_has_gap(metadata, entry))
            return fail(error, CKPT_ERROR_INCOMPLETE,
                        "%s: lacks __%zu" DCP_METADATA
                        ", as the ranks before it hold only a part of "
                        "'%s'; let the save finish, or gather the files of all nodes",
                        metadata->dir->name, ranks, entry->key->text);
    }
    return true;
}

/* Metadata that is too large to parse is taken at its word: it is written after all else. */
static bool dcp_check(Dir *dir, const Listing *listing, GError **error)
{
    g_auto(DcpMetadata) metadata = dcp_metadata_new(dir, listing);
    g_autoptr(GError) failure = NULL;
    if (!read_metadata(&metadata, &failure))
        return error_is(failure, CKPT_ERROR_LIMIT) || error_propagate(error, &failure);
    return !megatron_detect(&metadata) || megatron_check(&metadata, error);
}

/* A value that is no tensor. It is None until its item has been read. */
typedef struct {
    Value *value;
    Blob *item;
    bool compressed;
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

static const Value *add_plain(Reading *reading, DcpMetadata *metadata, const DcpEntry *entry,
                              Graph *graph, GError **error)
{
    DcpPlace place;
    if (!dcp_metadata_place(metadata, entry->key->text, entry->part, NULL, 0, &place, error))
        return NULL;
    Blob *item = dcp_item_new(place.file, place.start, place.size, place.compressed);
    Plain *plain = g_new(Plain, 1);
    *plain = (Plain){
        .value = graph_value(graph, VALUE_NONE), .item = item, .compressed = place.compressed};
    g_hash_table_insert(reading->plains, plain->value, plain);
    return plain->value;
}

static const Value *build_nest(Reading *reading, DcpMetadata *metadata, Graph *graph,
                               GError **error)
{
    g_auto(Unflattener) unflattener = unflattener_new(graph, metadata->name);
    for (guint i = 0; i < metadata->entries->len; i++) {
        const DcpEntry *entry = metadata->entries->pdata[i];
        const Value *leaf = dcp_is_plain(entry) ? add_plain(reading, metadata, entry, graph, error)
                                                : dcp_tensor(metadata, entry, graph, error);
        if (!leaf || !unflattener_put(&unflattener, entry->key, entry->path, leaf, error))
            return NULL;
    }
    return unflattener.root;
}

static const Value *build_root(Reading *reading, Dir *dir, const Listing *listing, Graph *graph,
                               GError **error)
{
    g_auto(DcpMetadata) metadata = dcp_metadata_new(dir, listing);
    if (!read_metadata(&metadata, error))
        return NULL;
    return megatron_detect(&metadata) ? megatron_build(&metadata, graph, error)
                                      : build_nest(reading, &metadata, graph, error);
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
    plain->state = dcp_item_open(plain->item, plain->compressed, error);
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
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(GHashTable) plains = g_hash_table_new_full(NULL, NULL, NULL, plain_free);
    g_autoptr(GPtrArray) wanted = g_ptr_array_new();
    Reading reading = {.name = dir->name, .plains = plains, .wanted = wanted};
    const Value *root = build_root(&reading, dir, listing, graph, error);
    if (!root)
        return NULL;
    g_auto(GraphSearch) search = {0};
    /* Megatron's root holds a pickle's values, which may be cyclic. */
    if (g_hash_table_size(plains) > 0)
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
    .resumes = true,
    .detect = dcp_detect,
    .check = dcp_check,
    .open = dcp_open,
    .open_masters = megatron_open_masters,
    .count_unrecorded = count_uncoordinated_ranks,
};
