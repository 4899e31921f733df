/*
 * A DeepSpeed tag as one state: the first model file, without DeepSpeed's own records, and with a
 * `module` in which every parameter is whole and as exact as the checkpoint has it.
 */
#include "pickle/search.h"
#include "shards/deepspeed/assembly.h"
#include "shards/deepspeed/autotp.h"
#include "shards/deepspeed/merge.h"
#include "shards/deepspeed/pipeline.h"
#include "shards/deepspeed/universal.h"
#include "shards/shards.h"

/* The rest of a model file is the counters, and the state that DeepSpeed's caller gave it. */
static const char *const own_keys[] = {"module",
                                       "buffer_names",
                                       "optimizer",
                                       "param_shapes",
                                       "frozen_param_shapes",
                                       "frozen_param_fragments",
                                       "shared_params",
                                       "lr_scheduler",
                                       "data_sampler",
                                       "random_ltd",
                                       "csr_tensor_module_names",
                                       "sparse_tensor_module_names",
                                       "dp_world_size",
                                       "mp_world_size",
                                       "checkpoint_parallel_dimensions",
                                       "universal_checkpoint_info",
                                       "num_experts",
                                       "ds_autoep_layers",
                                       "ds_config",
                                       "ds_version",
                                       NULL};
/* A caller's copy of the weights under one of these would be taken for the merged ones. */
static const char *const weights_copy_keys[] = {"state_dict", "model", NULL};

#define LIGHTNING_WRAPPER "_forward_module."

/* What is merged points into the slice's model file. */
static bool select_slice(ZeroFiles *files, uint64_t slice, Graph *graph, GError **error)
{
    bool is_other = slice != files->slice;
    if (!zero_files_select(files, slice, error))
        return false;
    if (is_other)
        shard_keep(graph, files->model);
    return graph_check_size(graph, files->dir->name, error);
}

/* `universal` is as universal_read() gives it, or NULL. */
static const Value *merge_slice(const ZeroFiles *files, const Value *universal, Graph *graph,
                                GError **error)
{
    const Value *module = value_get(state_root(files->model), "module");
    if (!value_items(module) || (value_count(module) > 0 && !value_key(module, 0)))
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: has no state dict under 'module'; name the file and the key with "
                         "--weights-key=FILE:KEY",
                         state_name(files->model));
    g_autoptr(Experts) experts = NULL;
    if (files->has_experts) {
        experts = experts_read(files, module, graph, error);
        if (!experts)
            return NULL;
        module = experts_module(experts);
    }
    const Value *merged = zero_merge(files, experts, graph, error);
    if (!merged || (experts && !experts_verify(experts, merged, error)))
        return NULL;
    g_autoptr(Assembly) assembly = assembly_new(files, module, universal, graph);
    assembly_add(assembly, merged);
    return assembly_finish(assembly, error);
}

static const Value *merge_stages(ZeroFiles *files, const Value *universal, Graph *graph,
                                 GError **error)
{
    const Value *module = pipeline_read_layers(files, universal, graph, error);
    if (!module)
        return NULL;
    g_autoptr(Assembly) assembly = assembly_new(files, module, universal, graph);
    for (uint64_t stage = 0; stage < files->slices; stage++) {
        const Value *merged =
            select_slice(files, stage, graph, error) ? zero_merge(files, NULL, graph, error) : NULL;
        if (!merged || !pipeline_check_untied(files, merged, error))
            return NULL;
        assembly_add(assembly, merged);
    }
    return assembly_finish(assembly, error);
}

static const Value *merge_slices(ZeroFiles *files, const Value *universal, Graph *graph,
                                 GError **error)
{
    g_autoptr(State) first = state_ref(files->model);
    g_autoptr(GPtrArray) slices = g_ptr_array_new();
    if (!universal && !autotp_check(first, error))
        return NULL;
    for (uint64_t slice = 0; slice < files->slices; slice++) {
        const Value *weights = select_slice(files, slice, graph, error)
                                   ? merge_slice(files, NULL, graph, error)
                                   : NULL;
        if (!weights)
            return NULL;
        g_ptr_array_add(slices, (void *)weights);
    }
    return autotp_join(first, slices, universal, graph, error);
}

static const Value *merge_all(ZeroFiles *files, Graph *graph, GError **error)
{
    const Value *universal = files->is_universal ? universal_read(files, graph, error) : NULL;
    if ((files->is_universal && !universal) || !select_slice(files, 0, graph, error))
        return NULL;
    if (files->is_pipeline)
        return merge_stages(files, universal, graph, error);
    return files->slices > 1 ? merge_slices(files, universal, graph, error)
                             : merge_slice(files, universal, graph, error);
}

/* Lightning before 2.1 trained a wrapper of the user's module. */
static const Value *strip_lightning_wrapper(const Value *weights, Graph *graph)
{
    Value *dict = graph_value(graph, VALUE_DICT);
    for (size_t i = 0; i < value_count(weights); i++) {
        const Value *key = value_key(weights, i);
        if (value_text(key) && g_str_has_prefix(value_text(key), LIGHTNING_WRAPPER))
            key = graph_text(graph, value_text(key) + strlen(LIGHTNING_WRAPPER));
        graph_put(graph, dict, key, value_item(weights, i));
    }
    return dict;
}

static Value *client_state(const ZeroFiles *files, Graph *graph)
{
    const Value *root = state_root(files->model);
    Value *dict = graph_value(graph, VALUE_DICT);
    g_auto(GraphSearch) search = {0};
    for (size_t i = 0; value_key(root, i); i++) {
        const Value *key = value_key(root, i), *item = value_item(root, i);
        const char *name = value_text(key) ? value_text(key) : "";
        if (!g_strv_contains(own_keys, name) &&
            !(g_strv_contains(weights_copy_keys, name) && graph_search_has_tensors(&search, item)))
            graph_put(graph, dict, key, item);
    }
    return dict;
}

static State *zero_open(Dir *dir, const Listing *listing, GError **error)
{
    g_auto(ZeroFiles) files = {0};
    if (!zero_files_open(&files, dir, listing, error) || !zero_files_find_ranks(&files, error) ||
        !zero_files_check_layout(&files, error))
        return NULL;
    g_autoptr(Graph) graph = graph_new();
    shard_keep(graph, files.model);
    Value *root = client_state(&files, graph);
    bool is_lightning = value_get(root, "pytorch-lightning_version") != NULL;
    const Value *weights = merge_all(&files, graph, error);
    if (!weights || !graph_check_size(graph, dir->name, error))
        return NULL;
    graph_put(graph, root, graph_text(graph, is_lightning ? "state_dict" : "module"),
              is_lightning ? strip_lightning_wrapper(weights, graph) : weights);
    State *state = shard_state(g_steal_pointer(&graph), root, NULL, dir, listing, "zero");
    if (files.first_rank || files.is_universal)
        state_mark_masters(state);
    return state;
}

static State *zero_open_values(Dir *dir, const Listing *listing, GError **error)
{
    g_auto(ZeroFiles) files = {0};
    if (!zero_files_open(&files, dir, listing, error))
        return NULL;
    Graph *graph = graph_new();
    shard_keep(graph, files.model);
    return shard_state(graph, client_state(&files, graph), NULL, dir, listing, "zero-values");
}

static bool zero_check(Dir *dir, const Listing *listing, GError **error)
{
    g_auto(ZeroFiles) files = {0};
    return zero_files_open(&files, dir, listing, error) && zero_files_find_ranks(&files, error) &&
           (!files.has_experts || experts_check(&files, error)) &&
           (!files.is_universal || universal_check(&files, error)) &&
           (!files.is_pipeline || pipeline_check(&files, error)) &&
           shard_check_files(dir, files.entries, error);
}

const ShardFormat zero_format = {
    .has_masters = true,
    .resumes = true,
    .detect = zero_files_detect,
    .check = zero_check,
    .open = zero_open,
    .open_values = zero_open_values,
    .count_unrecorded = pipeline_count_layers,
};

const ShardFormat universal_format = {
    .has_masters = true,
    .resumes = true,
    .has_subfolders = true,
    .detect = zero_files_detect_universal,
    .check = zero_check,
    .open = zero_open,
    .open_values = zero_open_values,
};
