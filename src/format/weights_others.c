/* The sets of weights that a checkpoint holds beside its model's: an EMA, a generator, a critic. */
#include "base/text.h"
#include "format/weights.h"
#include "pickle/search.h"
#include "tensor/limits.h"

#define MAX_DEPTH 16

typedef struct {
    const Weights *model;
    GraphSearch *search;
    GHashTable *containers; /* Of the model's tensors. */
    GHashTable *seen;
    GString *path;
    GPtrArray *sets;
} Walk;

/* Where a value lies. */
typedef struct {
    unsigned depth;
    /* In an object or a trainer's own records, where tensors are settings unless named as weights.
     */
    bool is_among_settings;
} Position;

static bool could_be_weight(const Value *item)
{
    const Tensor *tensor = value_tensor(item);
    return weights_is_numpy(item) ||
           (tensor && (tensor_unsupported_reason(tensor) ||
                       (tensor->rank > 0 && dtype_is_floating(tensor->dtype))));
}

static bool is_surely_weight(const Value *key, const Value *item)
{
    static Pattern parameter = {.source = "^(?:weight|bias)$|\\.[a-z_]\\w*$"};
    return could_be_weight(item) &&
           (g_str_has_prefix(value_maker_name(item), "_rebuild_parameter") ||
            (value_text(key) && pattern_matches(&parameter, value_text(key))));
}

/* Adds all of the container's tensors; or, without a `place`, those that are surely weights. */
static void add_set(Walk *walk, const Value *place, const Value *items)
{
    Weights *set = weights_new_at(walk->model->state, place, walk->path->str);
    g_ptr_array_add(walk->sets, set);
    g_autoptr(GString) name = g_string_new(NULL);
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < value_count(items); i++) {
        const Value *item = value_item(items, i);
        const Tensor *tensor = value_tensor(item);
        if (place ? !tensor && !weights_is_numpy(item)
                  : !is_surely_weight(value_key(items, i), item))
            continue;
        g_string_truncate(name, 0);
        bool is_sound = tensor && !tensor_unsupported_reason(tensor) &&
                        weights_extend_path(name, items, i) && set->items->len < LIMIT_TENSORS &&
                        graph_search_spend(walk->search, 1 + name->len / 4) &&
                        !g_hash_table_contains(taken, name->str);
        if (is_sound) {
            Weight weight = {name->str, tensor, items, .index = i};
            g_hash_table_add(taken, (char *)weights_add(set, weight));
        } else if (place) {
            g_array_set_size(set->items, 0);
            return;
        } else if (walk->sets->len <= LIMIT_WEIGHT_SETS) {
            g_ptr_array_add(walk->sets, weights_new_at(set->state, item, name->str));
        }
    }
    if (!place && set->items->len == 0)
        g_ptr_array_remove(walk->sets, set);
}

/* One without weights, such as a loss, is no set; nor is one that is a part of the model. */
static void add_module(Walk *walk, const Value *module)
{
    State *state = walk->model->state;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Weights) set =
        weights_collect_within(walk->search, state, module, walk->path->str, &failure);
    bool is_new = !set && !error_is(failure, CKPT_ERROR_ABSENT);
    for (guint i = 0; set && i < set->items->len; i++)
        is_new |= !g_hash_table_contains(walk->containers, weights_at(set, i)->container);
    if (is_new)
        g_ptr_array_add(walk->sets, set ? g_steal_pointer(&set)
                                        : weights_new_at(state, module, walk->path->str));
}

static bool leads_to_model(const Walk *walk)
{
    const char *path = walk->model->path;
    return walk->path->len == 0 ||
           (g_str_has_prefix(path, walk->path->str) && path[walk->path->len] == '.');
}

static void look_at_items(Walk *walk, const Value *value, const Value *items, Position position)
{
    bool may_be = false, surely = false;
    for (size_t i = 0; i < value_count(items) && !surely; i++) {
        may_be |= could_be_weight(value_item(items, i)) && value_tensor(value_item(items, i));
        surely = is_surely_weight(value_key(items, i), value_item(items, i));
    }
    bool is_loose = leads_to_model(walk);
    if (surely || (may_be && !is_loose && !position.is_among_settings))
        add_set(walk, is_loose ? NULL : value, items);
}

static void visit(Walk *walk, const Value *value, Position position)
{
    const Value *items = value_items(value);
    if (graph_search_is_module(walk->search, value)) {
        if (!position.is_among_settings && value != walk->model->place &&
            g_hash_table_add(walk->seen, (void *)value))
            add_module(walk, value);
        return;
    }
    if (!items && value_is(value, VALUE_OBJECT) && value_is(value->object->state, VALUE_DICT))
        items = value->object->state;
    if (!items || position.depth == MAX_DEPTH || !g_hash_table_add(walk->seen, (void *)items) ||
        !graph_search_spend(walk->search, 1 + value_count(items)))
        return;
    Position own = {position.depth, position.is_among_settings || !value_items(value)};
    if (!g_hash_table_contains(walk->containers, items))
        look_at_items(walk, value, items, own);
    size_t path_len = walk->path->len;
    for (size_t i = 0; i < value_count(items) && walk->sets->len <= LIMIT_WEIGHT_SETS; i++) {
        const Value *key = value_key(items, i), *item = value_item(items, i);
        const char *text = value_text(key) ? value_text(key) : "";
        if (item->kind < VALUE_TUPLE || value_tensor(item) ||
            g_str_has_suffix(text, "_extra_state") ||
            graph_search_is_optimizer(walk->search, key, item))
            continue;
        if (!weights_extend_path(walk->path, items, i))
            g_string_append_printf(g_string_truncate(walk->path, path_len), ".#%zu", i);
        /* A callback's state may well hold an EMA, as a list of shadow parameters. */
        bool is_settings = (position.is_among_settings || weights_is_bookkeeping(key)) &&
                           !strstr(text, "shadow") && !g_str_has_prefix(text, "ema");
        visit(walk, item, (Position){position.depth + 1, is_settings});
        g_string_truncate(walk->path, path_len);
    }
}

GPtrArray *weights_find_others(const Weights *model, GError **error)
{
    g_auto(GraphSearch) search = {0};
    g_autoptr(GHashTable) containers = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GString) path = g_string_new(NULL);
    g_autoptr(GPtrArray) sets = g_ptr_array_new_with_free_func((GDestroyNotify)weights_unref);
    WEIGHTS_FOR_EACH (weight, model)
        g_hash_table_add(containers, (void *)weight->container);
    visit(&(Walk){model, &search, containers, seen, path, sets}, state_root(model->state),
          (Position){0});
    if (sets->len > LIMIT_WEIGHT_SETS)
        return fail_null(error, CKPT_ERROR_LIMIT,
                         "%s: holds more than the limit of %d sets of weights; load "
                         "pytorch_model.bin instead",
                         state_name(model->state), LIMIT_WEIGHT_SETS);
    return graph_search_check(&search, state_name(model->state), error) ? g_steal_pointer(&sets)
                                                                        : NULL;
}
