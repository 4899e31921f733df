/*
 * A DeepSpeed tag as one state: the first model file, without DeepSpeed's own records, and with a
 * `module` in which every parameter is whole and as exact as the checkpoint has it.
 */
#include "pickle/search.h"
#include "shards/deepspeed/merge.h"
#include "shards/shards.h"

/* Lightning before 2.1 trained a wrapper of the user's module. */
#define LIGHTNING_WRAPPER "_forward_module."

#define NO_VALUES                                                                                  \
    "has no values, as DeepSpeed saved none for it; save with a release that keeps frozen "        \
    "parameters, and without exclude_frozen_parameters"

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
                                       "ds_config",
                                       "ds_version",
                                       NULL};
/* A caller's copy of the weights under one of these would be taken for the merged ones. */
static const char *const rival_keys[] = {"state_dict", "model", NULL};

typedef struct {
    const ZeroFiles *files;
    Graph *graph;
    const Value *root, *module; /* Of the model file. */
    bool striped, lightning;
    GHashTable *whole;   /* A name to its merged tensor. */
    GHashTable *owners;  /* A Tensor of `module` to its merged tensor, or to NULL if to several. */
    GHashTable *buffers; /* Names. */
    GHashTable *placed;  /* Names that are in `weights`. */
    Value *weights;
} Assembly;

static void assembly_clear(Assembly *assembly)
{
    g_hash_table_unref(assembly->whole);
    g_hash_table_unref(assembly->owners);
    g_hash_table_unref(assembly->buffers);
    g_hash_table_unref(assembly->placed);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Assembly, assembly_clear)

static const Tensor *sound_tensor(const Value *value)
{
    const Tensor *tensor = value_tensor(value);
    return tensor && !tensor_unsupported_reason(tensor) ? tensor : NULL;
}

static const Value *merged_of(const Assembly *assembly, const Value *key)
{
    const char *name = value_text(key);
    return name ? g_hash_table_lookup(assembly->whole, name) : NULL;
}

/*
 * `shared_params` goes by address, so it also pairs an empty parameter with its neighbour: a name
 * that has a tensor of its own keeps it. Old releases record no ties, and none records those of a
 * module that has two names, but such entries of `module` share their storage.
 */
static void note_ties(Assembly *assembly)
{
    const Value *shared = value_get(assembly->root, "shared_params");
    for (size_t i = 0; i < value_count(shared); i++) {
        const char *alias = value_text(value_key(shared, i));
        const Value *owner = merged_of(assembly, value_item(shared, i));
        if (alias && owner && !g_hash_table_contains(assembly->whole, alias))
            g_hash_table_insert(assembly->whole, (char *)alias, (void *)owner);
    }
    for (size_t i = 0; i < value_count(assembly->module); i++) {
        const Tensor *stored = sound_tensor(value_item(assembly->module, i));
        const Value *whole = merged_of(assembly, value_key(assembly->module, i));
        void *other = NULL;
        if (!stored || !whole)
            continue;
        if (g_hash_table_lookup_extended(assembly->owners, stored, NULL, &other) && other != whole)
            whole = NULL;
        g_hash_table_insert(assembly->owners, (void *)stored, (void *)whole);
    }
}

static void note_names(Assembly *assembly, const Value *merged)
{
    for (size_t i = 0; i < value_count(merged); i++)
        g_hash_table_insert(assembly->whole, (char *)value_key(merged, i)->text,
                            (void *)value_item(merged, i));
    const Value *buffers = value_get(assembly->root, "buffer_names");
    for (size_t i = 0; i < value_count(buffers); i++) {
        if (value_text(value_item(buffers, i)))
            g_hash_table_add(assembly->buffers, (char *)value_text(value_item(buffers, i)));
    }
    note_ties(assembly);
}

/* The first item of a name counts. */
static void place(Assembly *assembly, const Value *key, const Value *item)
{
    const char *name = value_text(key);
    if (name && !g_hash_table_add(assembly->placed, (char *)name))
        return;
    if (name && assembly->lightning && g_str_has_prefix(name, LIGHTNING_WRAPPER))
        key = graph_text(assembly->graph, name + strlen(LIGHTNING_WRAPPER));
    graph_put(assembly->graph, assembly->weights, key, item);
}

/* Stage 3 leaves an empty vector in a parameter's place; its first releases left one element. */
static bool is_placeholder(const Assembly *assembly, const char *name, const Tensor *stored)
{
    return assembly->striped && stored->rank == 1 && stored->shape[0] <= 1 &&
           !g_hash_table_contains(assembly->buffers, name) &&
           !g_str_has_suffix(name, "_extra_state");
}

static bool place_stored(Assembly *assembly, const Value *key, const Value *item, GError **error)
{
    const char *name = value_text(key), *folder = assembly->files->dir->name;
    const Tensor *stored = name ? sound_tensor(item) : NULL;
    const Value *whole = merged_of(assembly, key);
    if (!whole && stored)
        whole = g_hash_table_lookup(assembly->owners, stored);
    if (stored && sound_tensor(whole) && !assembly->striped &&
        !tensor_same_shape(stored, value_tensor(whole)))
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: cannot be merged, as '%s' has one shape in the model and another in the "
                    "optimizer; convert it with its own zero_to_fp32.py",
                    folder, name);
    if (!whole && stored && is_placeholder(assembly, name, stored))
        item = graph_tensor(assembly->graph, &(Tensor){.unsupported_reason = NO_VALUES});
    place(assembly, key, whole ? whole : item);
    return true;
}

/* Adds the names that `module` lacks. */
static void place_others(Assembly *assembly, const Value *dict)
{
    for (size_t i = 0; i < value_count(dict); i++) {
        const Value *whole = merged_of(assembly, value_key(dict, i));
        if (whole)
            place(assembly, value_key(dict, i), whole);
    }
}

static bool is_lightning(const ZeroFiles *files)
{
    return value_get(state_root(files->model), "pytorch-lightning_version") != NULL;
}

static const Value *assemble(const ZeroFiles *files, Graph *graph, GError **error)
{
    const Value *root = state_root(files->model), *module = value_get(root, "module");
    if (!value_items(module) || (value_count(module) > 0 && !value_key(module, 0)))
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: has no state dict under 'module'; name the file and the key with "
                         "--weights-key=FILE:KEY",
                         state_name(files->model));
    const Value *merged = zero_merge(files, graph, error);
    if (!merged)
        return NULL;
    g_auto(Assembly) assembly = {.files = files,
                                 .graph = graph,
                                 .root = root,
                                 .module = module,
                                 .striped = zero_is_striped(files),
                                 .lightning = is_lightning(files),
                                 .whole = g_hash_table_new(g_str_hash, g_str_equal),
                                 .owners = g_hash_table_new(tensor_hash, tensor_is_tied),
                                 .buffers = g_hash_table_new(g_str_hash, g_str_equal),
                                 .placed = g_hash_table_new(g_str_hash, g_str_equal),
                                 .weights = graph_value(graph, VALUE_DICT)};
    note_names(&assembly, merged);
    for (size_t i = 0; i < value_count(module); i++) {
        if (!place_stored(&assembly, value_key(module, i), value_item(module, i), error))
            return NULL;
    }
    place_others(&assembly, merged);
    place_others(&assembly, value_get(root, "shared_params"));
    return assembly.weights;
}

static Value *client_state(const ZeroFiles *files, Graph *graph)
{
    const Value *root = state_root(files->model);
    Value *dict = graph_value(graph, VALUE_DICT);
    g_auto(GraphSearch) search = {0};
    shard_keep(graph, files->model);
    for (size_t i = 0; value_key(root, i); i++) {
        const Value *key = value_key(root, i), *item = value_item(root, i);
        const char *name = value_text(key) ? value_text(key) : "";
        if (!g_strv_contains(own_keys, name) &&
            !(g_strv_contains(rival_keys, name) && graph_search_has_tensors(&search, item)))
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
    Value *root = client_state(&files, graph);
    const Value *weights = assemble(&files, graph, error);
    if (!weights)
        return NULL;
    graph_put(graph, root, graph_text(graph, is_lightning(&files) ? "state_dict" : "module"),
              weights);
    State *state = shard_state(g_steal_pointer(&graph), root, NULL, dir, listing, "zero");
    if (files.first_rank)
        state_mark_masters(state);
    return state;
}

static State *zero_open_values(Dir *dir, const Listing *listing, GError **error)
{
    g_auto(ZeroFiles) files = {0};
    if (!zero_files_open(&files, dir, listing, error))
        return NULL;
    Graph *graph = graph_new();
    return shard_state(graph, client_state(&files, graph), NULL, dir, listing, "zero-values");
}

static bool zero_check(Dir *dir, const Listing *listing, GError **error)
{
    g_auto(ZeroFiles) files = {0};
    return zero_files_open(&files, dir, listing, error) && zero_files_find_ranks(&files, error) &&
           shard_check_files(dir, files.entries, error);
}

const ShardFormat zero_format = {.has_masters = true,
                                 .resumes = true,
                                 .detect = zero_files_detect,
                                 .check = zero_check,
                                 .open = zero_open,
                                 .open_values = zero_open_values};
