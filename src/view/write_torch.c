/* checkpoint.pt and pytorch_model.bin. */
#include "archive/zip_write.h"
#include "pickle/write.h"
#include "tensor/limits.h"
#include "view/compose.h"

/* Copies of the containers that hold the source's weights, with the view's tensors in them. */
typedef struct {
    const View *view;
    Graph *graph;
    PickleEdits changes;  /* In the copy of a container, NULL marks an item to drop. */
    GHashTable *values;   /* A Tensor to its Value, so that tied names stay tied. */
    GHashTable *unplaced; /* A name of the set at hand to its Weight, until that has its place. */
} Editor;

static Editor editor_new(const View *view)
{
    return (Editor){view,
                    graph_new(),
                    {g_hash_table_new(NULL, NULL), g_hash_table_new(NULL, NULL),
                     g_hash_table_new(NULL, NULL), NULL},
                    g_hash_table_new(NULL, NULL),
                    weights_by_name(view->weights)};
}

static void editor_clear(Editor *editor)
{
    graph_free(editor->graph);
    g_hash_table_unref(editor->changes.edits);
    g_hash_table_unref(editor->changes.replaced);
    g_hash_table_unref(editor->changes.omitted);
    g_hash_table_unref(editor->values);
    g_hash_table_unref(editor->unplaced);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Editor, editor_clear)

/* NULL if the set has no tensor of that name that is still to be placed. */
static const Value *take(Editor *editor, const char *name)
{
    const Weight *weight = g_hash_table_lookup(editor->unplaced, name);
    if (!weight)
        return NULL;
    g_hash_table_remove(editor->unplaced, name);
    void *tensor = (void *)weight->tensor;
    Value *value = g_hash_table_lookup(editor->values, tensor);
    if (!value) {
        value = graph_value(editor->graph, VALUE_TENSOR);
        value->tensor = tensor;
        g_hash_table_insert(editor->values, tensor, value);
    }
    return value;
}

static Value *copy_of(Editor *editor, const Value *container)
{
    Value *copy = g_hash_table_lookup(editor->changes.edits, container);
    if (!copy) {
        copy = graph_container(editor->graph, container->kind, container->items, container->count);
        g_hash_table_insert(editor->changes.edits, (void *)container, copy);
    }
    return copy;
}

/* A module may refer to its tensor elsewhere too, as an LSTM does, and a parameter must stay one.
 */
static void replace_in_module(Editor *editor, const Value *old, const Value *tensor)
{
    const Value *maker = value_is(old, VALUE_OBJECT) ? old->object->callable : NULL;
    const char *name = value_global_name(maker);
    if (name && g_str_has_prefix(name, "_rebuild_parameter")) {
        const Value *args = old->object->args;
        Value *own = graph_container(editor->graph, VALUE_TUPLE, args->items, args->count);
        own->items[0] = tensor;
        tensor = graph_object(editor->graph, OBJECT_CALL, maker, own);
    }
    g_hash_table_insert(editor->changes.replaced, (void *)old, (void *)tensor);
}

/* False if a module would lack one of its tensors. */
static bool replace_weights(Editor *editor, const Weights *stored)
{
    bool unwraps = editor->view->recipe.steps[STAGE_RENAME];
    WEIGHTS_FOR_EACH (weight, stored) {
        /* A module's wrapper stays in any case, and its EMA may have been saved without one. */
        bool is_renamed = unwraps || (weight->is_in_module &&
                                      !g_hash_table_contains(editor->unplaced, weight->name));
        g_autofree char *plain = is_renamed ? weights_unwrap_name(weight->name) : NULL;
        const Value *tensor = take(editor, plain ? plain : weight->name);
        bool is_whole_file = stored->place && value_tensor(stored->place);
        if ((weight->is_in_module || is_whole_file) && !tensor)
            return false;
        if (is_whole_file) {
            replace_in_module(editor, stored->place, tensor);
        } else if (weight->is_in_module) {
            replace_in_module(editor, value_item(weight->container, weight->index), tensor);
        } else {
            Value *copy = copy_of(editor, weight->container);
            copy->items[copy->kind == VALUE_DICT ? 2 * weight->index + 1 : weight->index] = tensor;
        }
    }
    return true;
}

/*
 * Renames more than the tensors, since `_extra_state` entries must keep step with them. It stops
 * once the graph is too large, which the caller then reports.
 */
static void unwrap_keys(Editor *editor, Value *dict, const char *prefix)
{
    for (size_t i = 0; i < dict->count && graph_check_size(editor->graph, "", NULL); i += 2) {
        const Value *key = dict->items[i];
        if (key->kind != VALUE_TEXT || key->count > LIMIT_NAME_BYTES ||
            !g_str_has_prefix(key->text, prefix))
            continue;
        g_autofree char *plain = weights_unwrap_name(key->text + strlen(prefix));
        g_autofree char *whole = g_strconcat(prefix, plain, NULL);
        dict->items[i] = graph_text(editor->graph, whole);
    }
}

/* A list keeps its length, so that the items which are left keep their numbers. */
static void close_gaps(G_GNUC_UNUSED void *container, void *edit, void *graph)
{
    Value *copy = edit;
    size_t step = copy->kind == VALUE_DICT ? 2 : 1, kept = 0;
    for (size_t i = 0; i < copy->count; i += step) {
        if (!copy->items[i + step - 1] && step == 1)
            copy->items[i] = graph_value(graph, VALUE_NONE);
        if (copy->items[i + step - 1]) {
            memmove(copy->items + kept, copy->items + i, step * sizeof(Value *));
            kept += step;
        }
    }
    copy->count = kept;
}

static void append_unplaced(Editor *editor, const Weights *set, const char *prefix, Value *dict)
{
    WEIGHTS_FOR_EACH (weight, set) {
        const Value *value = take(editor, weight->name);
        g_autofree char *key = value ? g_strconcat(prefix, weight->name, NULL) : NULL;
        if (value)
            graph_put(editor->graph, dict, graph_text(editor->graph, key), value);
    }
}

/* False if `result` has tensors for which the source's shape has no room. */
static bool replace_set(Editor *editor, const Weights *stored, const Weights *result)
{
    g_hash_table_unref(editor->unplaced);
    editor->unplaced = weights_by_name(result);
    if (!replace_weights(editor, stored))
        return false;
    if (!stored->place || value_tensor(stored->place))
        return true;
    const Value *items = value_items(stored->place);
    if (!items && weights_at(stored, 0)->is_in_module)
        return g_hash_table_size(editor->unplaced) == 0;
    /* An object's attributes are no items. */
    Value *top = copy_of(editor, items ? items : weights_at(stored, 0)->container);
    if (top->kind != VALUE_DICT)
        return g_hash_table_size(editor->unplaced) == 0;
    if (editor->view->recipe.steps[STAGE_RENAME])
        unwrap_keys(editor, top, stored->prefix);
    append_unplaced(editor, result, stored->prefix, top);
    return true;
}

static bool make_edits(Editor *editor)
{
    const View *view = editor->view;
    g_autoptr(Weights) nothing = weights_new();
    for (guint i = 0; i < view->others->len; i++) {
        const OtherSet *set = &g_array_index(view->others, OtherSet, i);
        if (set->is_as_stored)
            continue;
        bool fits = (set->result || !set->stored->place) &&
                    replace_set(editor, set->stored, set->result ? set->result : nothing);
        if (!fits && set->stored->place)
            g_hash_table_add(editor->changes.omitted, (void *)set->stored->place);
    }
    editor->changes.needed = value_items(view->place->place);
    bool fits = replace_set(editor, view->place, view->weights);
    g_hash_table_foreach(editor->changes.edits, close_gaps, editor->graph);
    return fits;
}

static Blob *write_graph(const Editor *editor, const Value *root, const char *name, const char *id,
                         GError **error)
{
    g_autoptr(GPtrArray) records = blob_array_new();
    g_autoptr(GBytes) pickle = pickle_write(root, &editor->changes, records, name, error);
    return pickle ? zip_write(pickle, records, name, id) : NULL;
}

Blob *write_state_dict(const View *view, const char *name, const char *id, GError **error)
{
    g_auto(Editor) editor = editor_new(view);
    Value *dict = graph_value(editor.graph, VALUE_DICT);
    append_unplaced(&editor, view->weights, "", dict);
    return write_graph(&editor, dict, name, id, error);
}

/* Flat wherever the source's shape is unknown, or cannot hold the view. */
Blob *write_checkpoint(const View *view, const char *name, const char *id, GError **error)
{
    g_auto(Editor) editor = editor_new(view);
    if (!view->place || !make_edits(&editor))
        return write_state_dict(view, name, id, error);
    if (!graph_check_size(editor.graph, name, error))
        return NULL;
    g_autoptr(GError) cause = NULL;
    Blob *file = write_graph(&editor, state_root(view->place->state), name, id, &cause);
    if (error_is(cause, CKPT_ERROR_ABSENT))
        return write_state_dict(view, name, id, error);
    if (!file)
        error_propagate(error, &cause);
    return file;
}
