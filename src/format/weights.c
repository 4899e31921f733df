#include "format/weights.h"
#include "format/modules/module.h"
#include "pickle/search.h"
#include "tensor/limits.h"

#include <inttypes.h>

#define MAX_NESTING 32
#define MAX_BOOKKEEPING_KEY_BYTES 128

typedef struct {
    Weights *weights;
    GraphSearch *search;
    GString *name;
    GHashTable *taken;
    size_t name_bytes;
} Collector;

Weights *weights_new(void)
{
    Weights *weights = g_atomic_rc_box_new(Weights);
    *weights = (Weights){.graph = graph_new(),
                         .items = g_array_new(false, false, sizeof(Weight)),
                         .path = "",
                         .prefix = ""};
    return weights;
}

Weights *weights_derive(Weights *from)
{
    Weights *weights = weights_new();
    *weights = (Weights){weights->graph, weights->items, from->state,
                         from->place,    from->path,     from->prefix};
    weights_keep(weights, from);
    return weights;
}

Weights *weights_new_at(State *state, const Value *place, const char *path)
{
    Weights *weights = weights_new();
    path = graph_text(weights->graph, path)->text;
    *weights = (Weights){weights->graph, weights->items, state, place, path, ""};
    graph_keep(weights->graph, state_ref(state), (GDestroyNotify)state_unref, 0);
    return weights;
}

void weights_keep(Weights *weights, Weights *other)
{
    graph_keep(weights->graph, weights_ref(other), (GDestroyNotify)weights_unref, 0);
}

GHashTable *weights_by_name(const Weights *weights)
{
    GHashTable *table = g_hash_table_new(g_str_hash, g_str_equal);
    WEIGHTS_FOR_EACH (weight, weights)
        g_hash_table_insert(table, (char *)weight->name, (void *)weight);
    return table;
}

const char *weights_add_as(Weights *weights, const char *name, Weight weight)
{
    weight.name = graph_text(weights->graph, name)->text;
    g_array_append_val(weights->items, weight);
    return weight.name;
}

const char *weights_add(Weights *weights, Weight weight)
{
    return weights_add_as(weights, weight.name, weight);
}

const Tensor *weights_new_tensor(Weights *weights, const Tensor *like, Dtype dtype, Blob *bytes)
{
    return graph_dense_tensor(weights->graph, dtype, like->rank, like->shape, bytes)->tensor;
}

bool weights_is_bookkeeping(const Value *key)
{
    static const char *const words[] = {
        "optim", "scheduler",        "scaler",       "rng",         "random_state", "callbacks",
        "loops", "hyper_parameters", "_extra_state", "train_state", "dataloader"};
    if (!value_is(key, VALUE_TEXT) || key->count > MAX_BOOKKEEPING_KEY_BYTES)
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
        if (strstr(key->text, words[i]))
            return true;
    }
    return false;
}

bool weights_is_numpy(const Value *value)
{
    return value_is_from(value, "numpy") &&
           (value_is_instance(value, "_reconstruct") || value_is_instance(value, "_frombuffer"));
}

bool weights_is_grouping(const Value *key)
{
    return value_is(key, VALUE_TEXT) && (g_str_equal(key->text, "named_parameters_dict") ||
                                         g_str_equal(key->text, "named_buffers_dict"));
}

bool weights_extend_path(GString *path, const Value *container, size_t index)
{
    const Value *key = value_key(container, index);
    if (path->len > 0)
        g_string_append_c(path, '.');
    if (!key || key->kind == VALUE_INT)
        g_string_append_printf(path, "%" PRId64, key ? key->integer : (int64_t)index);
    else if (key->kind == VALUE_TEXT && key->count <= LIMIT_NAME_BYTES)
        g_string_append_len(path, key->text, key->count);
    else
        return false;
    return path->len <= LIMIT_NAME_BYTES && g_utf8_validate_len(path->str, path->len, NULL);
}

static bool refuse(const Collector *collector, const char *why, GError **error)
{
    const Weights *weights = collector->weights;
    const char *name = collector->name->len > 0 ? collector->name->str : weights->path;
    return fail(error, CKPT_ERROR_UNSUPPORTED, "%s: '%s' %s", state_name(weights->state),
                *name ? name : "(the whole file)", why);
}

static bool add_tensor(Collector *collector, const Value *container, size_t index, GError **error)
{
    Weights *weights = collector->weights;
    const Tensor *tensor = value_tensor(value_item(container, index));
    if (tensor_unsupported_reason(tensor))
        return refuse(collector, tensor_unsupported_reason(tensor), error);
    if (g_hash_table_contains(collector->taken, collector->name->str))
        return refuse(collector, "is the name of two tensors; choose a key further in", error);
    collector->name_bytes += collector->name->len;
    if (weights->items->len == LIMIT_TENSORS || collector->name_bytes > LIMIT_HEADER_BYTES)
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: is past the limit of %d tensors or %d MiB of names",
                    state_name(weights->state), LIMIT_TENSORS, LIMIT_HEADER_BYTES >> 20);
    Weight weight = {collector->name->str, tensor, container, .index = index};
    g_hash_table_add(collector->taken, (char *)weights_add(weights, weight));
    return true;
}

/* Whether an item that is no tensor has nothing to give to the weights. */
static bool is_left_out(Collector *collector, const Value *key, const Value *item, unsigned depth)
{
    bool beside_the_weights = depth == 0 && collector->weights->path[0] == '\0';
    if (value_is(key, VALUE_TEXT) && key->count <= LIMIT_NAME_BYTES &&
        g_str_has_suffix(key->text, "_extra_state"))
        return true;
    if (beside_the_weights && weights_is_bookkeeping(key))
        return true;
    /* Arrays nested among the weights are weights. Beside them, they are part of the settings. */
    bool has_array = weights_is_numpy(item);
    for (size_t i = 0; !beside_the_weights && !has_array && i < value_count(item) &&
                       graph_search_spend(collector->search, 1);
         i++)
        has_array = weights_is_numpy(value_item(item, i));
    return (!has_array && !graph_search_has_tensors(collector->search, item)) ||
           graph_search_is_optimizer(collector->search, key, item);
}

static bool enter(Collector *collector, const Value *items, size_t index, GError **error)
{
    size_t name_len = collector->name->len;
    if (weights_extend_path(collector->name, items, index))
        return true;
    g_string_truncate(collector->name, name_len);
    return refuse(collector, "has a tensor under a key that is too long or is not text; rename it",
                  error);
}

static bool add_module_tensor(Collector *collector, const Value *dict, size_t index, GError **error)
{
    if (!value_tensor(value_item(dict, index)))
        return refuse(collector, "is no plain tensor; save the module's state_dict() instead",
                      error);
    if (!add_tensor(collector, dict, index, error))
        return false;
    GArray *items = collector->weights->items;
    g_array_index(items, Weight, items->len - 1).is_in_module = true;
    return true;
}

/* What its state_dict() would give. */
static bool collect_module(Collector *collector, const Value *value, unsigned depth, GError **error)
{
    Module module;
    const char *reason = depth == MAX_NESTING
                             ? "is a module that is nested too deeply, or within itself in a cycle"
                             : module_open(collector->search, value, &module);
    if (!graph_search_check(collector->search, state_name(collector->weights->state), error))
        return false;
    if (reason)
        return refuse(collector, reason, error);
    size_t name_len = collector->name->len;
    const Value *dicts[] = {module.parameters, module.buffers, module.children};
    for (size_t part = 0; part < G_N_ELEMENTS(dicts); part++) {
        const Value *dict = dicts[part];
        for (size_t i = 0;
             i < value_count(dict) && graph_search_spend(collector->search, 1 + name_len / 16);
             i++) {
            if (value_is(value_item(dict, i), VALUE_NONE) ||
                (dict == module.buffers &&
                 !module_buffer_is_saved(collector->search, &module, value_key(dict, i))))
                continue;
            if (!enter(collector, dict, i, error) ||
                !(dict == module.children
                      ? collect_module(collector, value_item(dict, i), depth + 1, error)
                      : add_module_tensor(collector, dict, i, error)))
                return false;
            g_string_truncate(collector->name, name_len);
        }
    }
    return true;
}

static bool collect(Collector *collector, const Value *value, unsigned depth, GError **error)
{
    const Value *items = value_items(value);
    if (graph_search_is_module(collector->search, value))
        return collect_module(collector, value, depth, error);
    if (weights_is_numpy(value))
        return refuse(collector, "is a numpy array; save it as a tensor, with torch.from_numpy()",
                      error);
    if (!items)
        return refuse(
            collector,
            "holds tensors but is not a state dict; save a dict from names to plain tensors",
            error);
    if (depth == MAX_NESTING)
        return refuse(collector, "is nested too deeply, or within itself, to be a state dict",
                      error);
    size_t name_len = collector->name->len;
    /* Every item's name is checked whole, so a long start costs more. */
    size_t price = 1 + name_len / 16;
    for (size_t i = 0; i < value_count(items) && graph_search_spend(collector->search, price);
         i++) {
        const Value *item = value_item(items, i);
        bool is_tensor = value_tensor(item) != NULL;
        if (!is_tensor && is_left_out(collector, value_key(items, i), item, depth))
            continue;
        bool is_named = is_tensor || !weights_is_grouping(value_key(items, i));
        if (is_named && !enter(collector, items, i, error))
            return false;
        if (!(is_tensor ? add_tensor(collector, items, i, error)
                        : collect(collector, item, depth + 1, error)))
            return false;
        g_string_truncate(collector->name, name_len);
    }
    return true;
}

Weights *weights_collect(State *state, const Value *place, const char *path, GError **error)
{
    g_auto(GraphSearch) search = {0};
    return weights_collect_within(&search, state, place, path, error);
}

Weights *weights_collect_within(GraphSearch *search, State *state, const Value *place,
                                const char *path, GError **error)
{
    g_autoptr(Weights) weights = weights_new_at(state, place, path);
    g_autoptr(GString) name = g_string_new(NULL);
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    Collector collector = {.weights = weights, .search = search, .name = name, .taken = taken};
    if (graph_search_has_tensors(search, place) && !collect(&collector, place, 0, error))
        return NULL;
    if (!graph_search_check(search, state_name(state), error))
        return NULL;
    if (weights->items->len == 0)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: has no tensors under '%s'",
                         state_name(state), path);
    return g_steal_pointer(&weights);
}

Weights *weights_strip_prefix(Weights *weights, const char *prefix)
{
    g_autofree char *both = g_strconcat(weights->prefix, prefix, NULL);
    Weights *stripped = weights_derive(weights);
    stripped->prefix = graph_text(stripped->graph, both)->text;
    WEIGHTS_FOR_EACH (weight, weights)
        if (g_str_has_prefix(weight->name, prefix))
            weights_add_as(stripped, weight->name + strlen(prefix), *weight);
    return stripped;
}

Weights *weights_ref(Weights *weights)
{
    return g_atomic_rc_box_acquire(weights);
}

static void weights_clear(void *data)
{
    Weights *weights = data;
    graph_free(weights->graph);
    g_array_unref(weights->items);
}

void weights_unref(Weights *weights)
{
    if (weights)
        g_atomic_rc_box_release_full(weights, weights_clear);
}
