#include "pickle/search.h"

#include "tensor/limits.h"

/* Trainers put an optimizer at the top, or under a key or two: state.optimizers.Adam. */
#define OPTIMIZER_DEPTH 3

void graph_search_clear(GraphSearch *search)
{
    g_clear_pointer(&search->seen, g_hash_table_unref);
    g_clear_pointer(&search->pending, g_ptr_array_unref);
}

bool graph_search_spend(GraphSearch *search, size_t steps)
{
    search->steps += steps;
    return search->steps <= LIMIT_WALK_STEPS;
}

bool graph_search_check(const GraphSearch *search, const char *name, GError **error)
{
    return search->steps <= LIMIT_WALK_STEPS ||
           fail(error, CKPT_ERROR_LIMIT,
                "%s: searching its objects takes more than the limit of %d steps; save the weights "
                "in a file of their own",
                name, LIMIT_WALK_STEPS);
}

static bool has_parts(const Value *value)
{
    return value && value->kind >= VALUE_TUPLE;
}

static void visit(GraphSearch *search, const Value *value)
{
    if (has_parts(value) && g_hash_table_add(search->seen, (void *)value))
        g_ptr_array_add(search->pending, (void *)value);
}

bool graph_search_has_tensors(GraphSearch *search, const Value *value)
{
    if (!has_parts(value))
        return false;
    graph_search_clear(search);
    search->seen = g_hash_table_new(NULL, NULL);
    search->pending = g_ptr_array_new();
    visit(search, value);
    while (search->pending->len > 0) {
        value = g_ptr_array_steal_index_fast(search->pending, search->pending->len - 1);
        if (!graph_search_spend(search, 4 + value->count))
            return false;
        if (value->kind == VALUE_STORAGE || value_tensor(value))
            return true;
        if (value->kind == VALUE_OBJECT) {
            visit(search, value->object->args);
            visit(search, value->object->items);
            visit(search, value->object->state);
        }
        for (size_t i = 0; i < value->count; i++)
            visit(search, value->items[i]);
    }
    return false;
}

/* value_get(), paid for. */
static const Value *get(GraphSearch *search, const Value *value, const char *key)
{
    const Value *state = value_is(value, VALUE_OBJECT) ? value->object->state : NULL;
    size_t steps = 1 + value_count(value) + value_count(state);
    if (value_is(state, VALUE_TUPLE))
        steps += value_count(value_item(state, 0)) + value_count(value_item(state, 1));
    return graph_search_spend(search, steps) ? value_get(value, key) : NULL;
}

static bool is_module_state(GraphSearch *search, const Value *state)
{
    return get(search, state, "_parameters") && get(search, state, "_modules");
}

const Value *graph_search_module_attributes(GraphSearch *search, const Value *value)
{
    if (!value_is(value, VALUE_OBJECT))
        return NULL;
    const Value *state = value->object->state;
    if (state) {
        /* A class with __slots__ saves a pair. */
        state = state->kind == VALUE_TUPLE ? value_item(state, 0) : state;
        return is_module_state(search, state) ? state : NULL;
    }
    /* A function rebuilds it: torch.fx's from the attributes, StyleGAN's from {"state": those}. */
    const Value *argument = value_item(value->object->args, 0);
    if (!value_key(argument, 0))
        return NULL;
    state = is_module_state(search, argument) ? argument : get(search, argument, "state");
    return is_module_state(search, state) ? state : NULL;
}

bool graph_search_is_module(GraphSearch *search, const Value *value)
{
    return value_is_from(value, "__torch__") || graph_search_module_attributes(search, value);
}

static bool has_optimizer_shape(GraphSearch *search, const Value *value)
{
    return has_parts(value) && get(search, value, "param_groups") && get(search, value, "state");
}

static bool is_optimizer_key(const Value *key)
{
    static const char *const keys[] = {"opt",
                                       "optim",
                                       "optimizer",
                                       "optimizers",
                                       "optimiser",
                                       "opt_state",
                                       "optim_state",
                                       "optimizer_state",
                                       "optimizer_states",
                                       "optim_state_dict",
                                       "optimizer_state_dict",
                                       "last_optimizer_state",
                                       NULL};
    return value_is(key, VALUE_TEXT) && g_strv_contains(keys, key->text);
}

bool graph_search_is_optimizer(GraphSearch *search, const Value *key, const Value *item)
{
    if (!has_parts(item) || value_tensor(item))
        return false;
    if (has_optimizer_shape(search, item))
        return true;
    size_t count = value_count(item), shaped = 0;
    while (shaped < count && has_optimizer_shape(search, value_item(item, shaped)))
        shaped++;
    /* Under such a key there may be mere settings, which a model needs to be built again. */
    return (count > 0 && shaped == count) ||
           (is_optimizer_key(key) && graph_search_has_tensors(search, item) &&
            !graph_search_is_module(search, item));
}

static bool find_optimizer(GraphSearch *search, const Value *value, unsigned depth)
{
    for (size_t i = 0; depth > 0 && i < value_count(value) && graph_search_spend(search, 1); i++) {
        const Value *item = value_item(value, i);
        if (graph_search_is_optimizer(search, value_key(value, i), item) ||
            find_optimizer(search, item, depth - 1))
            return true;
    }
    return false;
}

bool graph_search_has_optimizer(GraphSearch *search, const Value *value)
{
    return has_optimizer_shape(search, value) || find_optimizer(search, value, OPTIMIZER_DEPTH);
}
