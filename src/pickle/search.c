#include "pickle/search.h"

#include "tensor/limits.h"

/* Trainers put an optimizer at the top, or under a key or two: state.optimizers.Adam. */
#define OPTIMIZER_DEPTH 3

void graph_search_clear(GraphSearch *survey)
{
    g_clear_pointer(&survey->seen, g_hash_table_unref);
    g_clear_pointer(&survey->pending, g_ptr_array_unref);
}

bool graph_search_spend(GraphSearch *survey, size_t steps)
{
    survey->steps += steps;
    return survey->steps <= LIMIT_WALK_STEPS;
}

bool graph_search_check(const GraphSearch *survey, const char *name, GError **error)
{
    return survey->steps <= LIMIT_WALK_STEPS ||
           fail(error, CKPT_ERROR_LIMIT,
                "%s: searching its objects takes more than the limit of %d steps; save the weights "
                "in a file of their own",
                name, LIMIT_WALK_STEPS);
}

static bool has_parts(const Value *value)
{
    return value && value->kind >= VALUE_TUPLE;
}

static void visit(GraphSearch *survey, const Value *value)
{
    if (has_parts(value) && g_hash_table_add(survey->seen, (void *)value))
        g_ptr_array_add(survey->pending, (void *)value);
}

bool graph_search_has_tensors(GraphSearch *survey, const Value *value)
{
    if (!has_parts(value))
        return false;
    graph_search_clear(survey);
    survey->seen = g_hash_table_new(NULL, NULL);
    survey->pending = g_ptr_array_new();
    visit(survey, value);
    while (survey->pending->len > 0) {
        value = g_ptr_array_steal_index_fast(survey->pending, survey->pending->len - 1);
        if (!graph_search_spend(survey, 4 + value->count))
            return false;
        if (value->kind == VALUE_STORAGE || value_tensor(value))
            return true;
        if (value->kind == VALUE_OBJECT) {
            visit(survey, value->object->args);
            visit(survey, value->object->items);
            visit(survey, value->object->state);
        }
        for (size_t i = 0; i < value->count; i++)
            visit(survey, value->items[i]);
    }
    return false;
}

/* value_get(), paid for. */
static const Value *get(GraphSearch *survey, const Value *value, const char *key)
{
    const Value *state = value_is(value, VALUE_OBJECT) ? value->object->state : NULL;
    size_t steps = 1 + value_count(value) + value_count(state);
    if (value_is(state, VALUE_TUPLE))
        steps += value_count(value_item(state, 0)) + value_count(value_item(state, 1));
    return graph_search_spend(survey, steps) ? value_get(value, key) : NULL;
}

bool graph_search_is_module(GraphSearch *survey, const Value *value)
{
    if (!value_is(value, VALUE_OBJECT))
        return false;
    const Value *class = value->object->callable;
    bool scripted = value_is(class, VALUE_GLOBAL) && g_str_has_prefix(class->text, "__torch__");
    return scripted || (get(survey, value, "_parameters") && get(survey, value, "_modules"));
}

static bool has_optimizer_shape(GraphSearch *survey, const Value *value)
{
    return has_parts(value) && get(survey, value, "param_groups") && get(survey, value, "state");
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

bool graph_search_is_optimizer(GraphSearch *survey, const Value *key, const Value *item)
{
    if (!has_parts(item) || value_tensor(item))
        return false;
    if (has_optimizer_shape(survey, item))
        return true;
    size_t count = value_count(item), shaped = 0;
    while (shaped < count && has_optimizer_shape(survey, value_item(item, shaped)))
        shaped++;
    /* Under such a key there may be mere settings, which a model needs to be built again. */
    return (count > 0 && shaped == count) ||
           (is_optimizer_key(key) && graph_search_has_tensors(survey, item));
}

static bool find_optimizer(GraphSearch *survey, const Value *value, unsigned depth)
{
    for (size_t i = 0; depth > 0 && i < value_count(value) && graph_search_spend(survey, 1); i++) {
        const Value *item = value_item(value, i);
        if (graph_search_is_optimizer(survey, value_key(value, i), item) ||
            find_optimizer(survey, item, depth - 1))
            return true;
    }
    return false;
}

bool graph_search_has_optimizer(GraphSearch *survey, const Value *value)
{
    return has_optimizer_shape(survey, value) || find_optimizer(survey, value, OPTIMIZER_DEPTH);
}
