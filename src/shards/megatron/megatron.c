/*
 * A distributed checkpoint of whole-model tensors: the kinds of parallelism only decide its chunks.
 *
 *   NAME                               a weight; layers, then experts, are stacked on leading axes
 *   optimizer.state.[fp32_]param.NAME  its master, unless the optimizer saved nameless buckets
 *   NAME._extra_state/shard_I_N        plain values, like rng_state/..., which no view needs
 *   common_state/shard_0_1             a list of one dict: args, iteration... From 0.19
 *   common.pt                          that dict, in earlier releases
 *   metadata.json                      written last
 */
#include "shards/megatron/megatron.h"

#include "base/json.h"
#include "base/text.h"
#include "shards/dcp/chunk.h"
#include "shards/dcp/tensor.h"

#define COMMON_FILE "common.pt"
#define MAX_MARKER_BYTES (1 << 20)
#define COMMON_ITEM "common_state/shard_0_1"

#define OPTIMIZER "^(?:chained_\\d+\\.)*optimizer\\."
static Pattern optimizer_name = {.source = OPTIMIZER};
static Pattern master_prefix = {.source = OPTIMIZER "state\\.(?:fp32_)?param\\."};
/* What is left of these among the common values is an empty shell. */
static Pattern sharded_key = {.source = "^(?:model\\d*|state_dict|optimizer(?:_states)?)$"};

bool megatron_detect(const DcpMetadata *metadata)
{
    return metadata->has_megatron_data ||
           (!metadata->has_paths && (listing_find(metadata->listing, COMMON_FILE) ||
                                     dcp_metadata_find(metadata, COMMON_ITEM)));
}

static bool check_marker(Dir *dir, const Listing *listing, GError **error)
{
    const Entry *entry = shard_find(dir, listing, "metadata.json", error);
    g_autoptr(Blob) file = entry ? dir_open_blob(dir, entry, error) : NULL;
    if (!file)
        return false;
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) marker = json_read(file, MAX_MARKER_BYTES, &failure);
    if (error_is(failure, CKPT_ERROR_FORMAT))
        return fail(error, CKPT_ERROR_INCOMPLETE, "%s; let the save finish", failure->message);
    return marker || error_propagate(error, &failure);
}

bool megatron_check(const DcpMetadata *metadata, GError **error)
{
    Dir *dir = metadata->dir;
    if (!check_marker(dir, metadata->listing, error))
        return false;
    if (dcp_metadata_find(metadata, COMMON_ITEM))
        return true;
    const Entry *entry = shard_find(dir, metadata->listing, COMMON_FILE, error);
    g_autoptr(Blob) file = entry ? dir_open_blob(dir, entry, error) : NULL;
    return file && state_check_file(file, error);
}

static State *open_common(DcpMetadata *metadata, GError **error)
{
    const DcpEntry *entry = dcp_metadata_find(metadata, COMMON_ITEM);
    if (!entry) {
        const Entry *file = shard_find(metadata->dir, metadata->listing, COMMON_FILE, error);
        return file ? shard_open(metadata->dir, file, error) : NULL;
    }
    DcpPlace place;
    if (!dcp_metadata_place(metadata, COMMON_ITEM, entry->part, NULL, 0, &place, error))
        return NULL;
    g_autoptr(Blob) item = dcp_item_new(place.file, place.start, place.size, place.compressed);
    return dcp_item_open(item, place.compressed, error);
}

static Value *copy_common(State *common, Graph *graph)
{
    const Value *dict = state_root(common);
    if (value_is(dict, VALUE_LIST))
        dict = value_item(dict, 0);
    Value *root = graph_value(graph, VALUE_DICT);
    shard_keep(graph, common);
    for (size_t i = 0; value_key(dict, i); i++) {
        const char *key = value_text(value_key(dict, i));
        if (!key || !pattern_matches(&sharded_key, key))
            graph_put(graph, root, value_key(dict, i), value_item(dict, i));
    }
    return root;
}

const char *megatron_weights_key(const Value *root)
{
    return value_get(root, "pytorch-lightning_version") ? "state_dict" : "model";
}

/* The weight's name, within `name`; NULL if it is no master's. */
static const char *weight_of_master(const char *name)
{
    g_autoptr(GMatchInfo) match = NULL;
    int end = 0;
    return g_regex_match(pattern_regex(&master_prefix), name, 0, &match) &&
                   g_match_info_fetch_pos(match, 0, NULL, &end)
               ? name + end
               : NULL;
}

const Value *megatron_build(DcpMetadata *metadata, Graph *graph, GError **error)
{
    g_autoptr(State) common = open_common(metadata, error);
    if (!common)
        return NULL;
    Value *root = copy_common(common, graph);
    Value *weights = graph_value(graph, VALUE_DICT), *masters = graph_value(graph, VALUE_DICT);
    for (guint i = 0; i < metadata->entries->len; i++) {
        const DcpEntry *entry = metadata->entries->pdata[i];
        const char *name = entry->key->text;
        if (dcp_is_plain(entry))
            continue;
        bool is_weight = !pattern_matches(&optimizer_name, name);
        name = is_weight ? name : weight_of_master(name);
        if (!name)
            continue;
        const Value *tensor = dcp_tensor(metadata, entry, graph, error);
        if (!tensor)
            return NULL;
        graph_put(graph, is_weight ? weights : masters, graph_text(graph, name), tensor);
    }
    graph_put(graph, root, graph_text(graph, megatron_weights_key(root)), weights);
    if (value_count(masters) > 0) {
        Value *optimizer = graph_value(graph, VALUE_DICT);
        graph_put(graph, optimizer, graph_text(graph, MEGATRON_MASTERS), masters);
        graph_put(graph, root, graph_text(graph, "optimizer"), optimizer);
    }
    return root;
}
