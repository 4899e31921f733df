#include "shards/dcp/unflatten.h"

#include "tensor/limits.h"

#include <inttypes.h>

#define MAX_NESTING 32

Unflattener unflattener_new(Graph *graph, const char *name)
{
    return (Unflattener){.name = name,
                         .graph = graph,
                         .root = graph_value(graph, VALUE_DICT),
                         .children = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
}

void unflattener_clear(Unflattener *unflattener)
{
    g_hash_table_unref(unflattener->children);
}

static ValueKind container_for(const Value *step)
{
    return value_is(step, VALUE_INT) ? VALUE_LIST : VALUE_DICT;
}

/* What `children` knows the place by. NULL if the step does not fit the container. */
static char *place_of(const Value *container, const Value *step)
{
    uint64_t index = 0;
    if (container->kind == VALUE_LIST && value_size(step, &index) && index < LIMIT_TENSORS)
        return g_strdup_printf("%p %" PRIu64, container, index);
    if (container->kind == VALUE_DICT && value_is(step, VALUE_TEXT) &&
        step->count <= LIMIT_NAME_BYTES)
        return g_strdup_printf("%p %s", container, step->text);
    return NULL;
}

/* A list has None where nothing is put, as it has when torch rebuilds it. */
static void attach(Graph *graph, Value *container, const Value *step, const Value *item)
{
    static const Value none = {.kind = VALUE_NONE};
    if (container->kind == VALUE_DICT) {
        graph_put(graph, container, graph_string(graph, VALUE_TEXT, step->text, step->count), item);
        return;
    }
    while (container->count <= step->integer)
        graph_append(graph, container, (const Value *[]){&none}, 1);
    container->items[step->integer] = item;
}

bool unflattener_put(Unflattener *unflattener, const Value *key, const Value *path,
                     const Value *leaf, GError **error)
{
    size_t depth = path ? value_count(path) : 1;
    Value *container = depth <= MAX_NESTING ? unflattener->root : NULL;
    for (size_t i = 0; i < depth && container; i++) {
        const Value *step = path ? value_item(path, i) : key;
        g_autofree char *place = place_of(container, step);
        void *known = NULL;
        if (!place || !graph_check_size(unflattener->graph, unflattener->name, NULL))
            break;
        if (g_hash_table_lookup_extended(unflattener->children, place, NULL, &known)) {
            container = known;
            continue;
        }
        bool is_leaf = i + 1 == depth;
        Value *inner =
            is_leaf ? NULL
                    : graph_value(unflattener->graph, container_for(value_item(path, i + 1)));
        attach(unflattener->graph, container, step, is_leaf ? leaf : inner);
        g_hash_table_insert(unflattener->children, g_steal_pointer(&place), inner);
        if (is_leaf)
            return true;
        container = inner;
    }
    return graph_check_size(unflattener->graph, unflattener->name, error) &&
           fail(error, CKPT_ERROR_FORMAT,
                "%s: the place of '%s' in the state dict is damaged or taken; save the checkpoint "
                "again",
                unflattener->name, key->text);
}
