#include "shards/deepspeed/assembly.h"

#include "shards/deepspeed/merge.h"

#define NO_VALUES                                                                                  \
    "has no values, as DeepSpeed saved none for it; save with a release that keeps frozen "        \
    "parameters, and without exclude_frozen_parameters"

struct Assembly {
    const ZeroFiles *files;
    Graph *graph;
    const Value *module;
    bool striped;
    GHashTable *whole;   /* A name to its merged tensor. */
    GHashTable *owners;  /* A Tensor of `module` to its merged tensor, or to NULL if to several. */
    GHashTable *buffers; /* Names. */
    GHashTable *placed;  /* Names that are in `weights`. */
    GPtrArray *others;   /* Dicts whose keys `module` may lack. */
    Value *weights;
};

void assembly_free(Assembly *assembly)
{
    g_hash_table_unref(assembly->whole);
    g_hash_table_unref(assembly->owners);
    g_hash_table_unref(assembly->buffers);
    g_hash_table_unref(assembly->placed);
    g_ptr_array_unref(assembly->others);
    g_free(assembly);
}

static const Value *merged_of(const Assembly *assembly, const Value *key)
{
    const char *name = value_text(key);
    return name ? g_hash_table_lookup(assembly->whole, name) : NULL;
}

/*
 * `shared_params` goes by address, so it also pairs an empty parameter with its neighbour: a name
 * that has a tensor of its own keeps it.
 */
static void note_aliases(Assembly *assembly, const Value *shared)
{
    for (size_t i = 0; i < value_count(shared); i++) {
        const char *alias = value_text(value_key(shared, i));
        const Value *owner = merged_of(assembly, value_item(shared, i));
        if (alias && owner && !g_hash_table_contains(assembly->whole, alias))
            g_hash_table_insert(assembly->whole, (char *)alias, (void *)owner);
    }
    g_ptr_array_add(assembly->others, (void *)shared);
}

/*
 * Old releases record no ties, and none records those of a module that has two names, but such
 * entries of `module` share their storage.
 */
static void note_ties(Assembly *assembly)
{
    for (size_t i = 0; i < value_count(assembly->module); i++) {
        const Tensor *stored = value_sound_tensor(value_item(assembly->module, i));
        const Value *whole = merged_of(assembly, value_key(assembly->module, i));
        void *other = NULL;
        if (!stored || !whole)
            continue;
        if (g_hash_table_lookup_extended(assembly->owners, stored, NULL, &other) && other != whole)
            whole = NULL;
        g_hash_table_insert(assembly->owners, (void *)stored, (void *)whole);
    }
}

static void note_merged(Assembly *assembly, const Value *merged)
{
    for (size_t i = 0; i < value_count(merged); i++)
        g_hash_table_insert(assembly->whole, (char *)value_key(merged, i)->text,
                            (void *)value_item(merged, i));
    g_ptr_array_add(assembly->others, (void *)merged);
}

Assembly *assembly_new(const ZeroFiles *files, const Value *module, const Value *universal,
                       Graph *graph)
{
    Assembly *assembly = g_new(Assembly, 1);
    *assembly = (Assembly){.files = files,
                           .graph = graph,
                           .module = module,
                           .striped = zero_is_striped(files),
                           .whole = g_hash_table_new(g_str_hash, g_str_equal),
                           .owners = g_hash_table_new(tensor_hash, tensor_is_tied),
                           .buffers = g_hash_table_new(g_str_hash, g_str_equal),
                           .placed = g_hash_table_new(g_str_hash, g_str_equal),
                           .others = g_ptr_array_new(),
                           .weights = graph_value(graph, VALUE_DICT)};
    note_merged(assembly, universal);
    return assembly;
}

void assembly_add(Assembly *assembly, const Value *merged)
{
    const Value *root = state_root(assembly->files->model);
    note_merged(assembly, merged);
    const Value *buffers = value_get(root, "buffer_names");
    for (size_t i = 0; i < value_count(buffers); i++) {
        if (value_text(value_item(buffers, i)))
            g_hash_table_add(assembly->buffers, (char *)value_text(value_item(buffers, i)));
    }
    note_aliases(assembly, value_get(root, "shared_params"));
}

/* The first item of a name counts. */
static void place(Assembly *assembly, const Value *key, const Value *item)
{
    const char *name = value_text(key);
    if (name && !g_hash_table_add(assembly->placed, (char *)name))
        return;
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
    const Tensor *stored = name ? value_sound_tensor(item) : NULL;
    const Value *whole = merged_of(assembly, key);
    if (!whole && stored)
        whole = g_hash_table_lookup(assembly->owners, stored);
    if (stored && value_sound_tensor(whole) && !assembly->striped &&
        !tensor_same_shape(stored, value_tensor(whole)))
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: cannot be merged, as '%s' has one shape in the model and another in the "
                    "optimizer; convert it with its own zero_to_fp32.py",
                    folder, name);
    if (!whole && stored && is_placeholder(assembly, name, stored))
        item = graph_unsupported_tensor(assembly->graph, NO_VALUES);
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

const Value *assembly_finish(Assembly *assembly, GError **error)
{
    const Value *module = assembly->module;
    note_ties(assembly);
    for (size_t i = 0; i < value_count(module); i++) {
        if (!place_stored(assembly, value_key(module, i), value_item(module, i), error))
            return NULL;
    }
    for (guint i = 0; i < assembly->others->len; i++)
        place_others(assembly, assembly->others->pdata[i]);
    return assembly->weights;
}
