/* checkpoint.pt and pytorch_model.bin. */
#include "archive/zip_write.h"
#include "pickle/write.h"
#include "tensor/limits.h"
#include "view/plan.h"

/* Copies of the containers that hold the source's weights, with the view's tensors in them. */
typedef struct {
    const View *view;
    Graph *graph;
    GHashTable *edits;   /* A container to its copy, in which NULL marks an item to drop. */
    GHashTable *by_name; /* The view's tensors. */
    GHashTable *placed;  /* Those that have found their place. */
} Editor;

static Value *copy_of(Editor *editor, const Value *container)
{
    Value *copy = g_hash_table_lookup(editor->edits, container);
    if (!copy) {
        copy = graph_container(editor->graph, container->kind, container->items, container->count);
        g_hash_table_insert(editor->edits, (void *)container, copy);
    }
    return copy;
}

static void replace_weights(Editor *editor)
{
    const Weights *place = editor->view->place;
    for (guint i = 0; i < place->items->len; i++) {
        const Weight *weight = weights_at(place, i);
        g_autofree char *plain = editor->view->unwrapped ? plan_unwrap(weight->name) : NULL;
        const ViewTensor *tensor =
            g_hash_table_lookup(editor->by_name, plain ? plain : weight->name);
        Value *copy = copy_of(editor, weight->container);
        copy->items[copy->kind == VALUE_DICT ? 2 * weight->index + 1 : weight->index] =
            tensor ? tensor->value : NULL;
        if (tensor)
            g_hash_table_add(editor->placed, (void *)tensor);
    }
}

/*
 * Renames more than the tensors, since `_extra_state` entries must keep step with them. It stops
 * once the graph is too large, which the caller then reports.
 */
static void unwrap_keys(Editor *editor, Value *dict)
{
    const char *prefix = editor->view->place->prefix;
    for (size_t i = 0; i < dict->count && graph_check_size(editor->graph, "", NULL); i += 2) {
        const Value *key = dict->items[i];
        if (key->kind != VALUE_TEXT || key->count > LIMIT_NAME_BYTES ||
            !g_str_has_prefix(key->text, prefix))
            continue;
        g_autofree char *plain = plan_unwrap(key->text + strlen(prefix));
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

/* Puts the view's tensors that are not in `placed`, which may be NULL, at the end of a dict. */
static void append_tensors(const View *view, GHashTable *placed, const char *prefix, Graph *graph,
                           Value *dict)
{
    for (guint i = 0; i < view->tensors->len; i++) {
        const ViewTensor *tensor = view_tensor(view, i);
        if (placed && g_hash_table_contains(placed, tensor))
            continue;
        g_autofree char *key = g_strconcat(prefix, tensor->name, NULL);
        graph_put(graph, dict, graph_text(graph, key), tensor->value);
    }
}

/* False if the view has tensors for which the source's shape has no room. */
static bool make_edits(const View *view, Graph *graph, GHashTable *edits)
{
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) placed = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < view->tensors->len; i++)
        g_hash_table_insert(by_name, (char *)view_tensor(view, i)->name,
                            (void *)view_tensor(view, i));
    Editor editor = {
        .view = view, .graph = graph, .edits = edits, .by_name = by_name, .placed = placed};
    Value *top = copy_of(&editor, value_items(view->place->place));
    replace_weights(&editor);
    g_hash_table_foreach(edits, close_gaps, graph);
    if (top->kind != VALUE_DICT)
        return g_hash_table_size(placed) == view->tensors->len;
    if (view->unwrapped)
        unwrap_keys(&editor, top);
    append_tensors(view, placed, view->place->prefix, graph, top);
    return true;
}

static Blob *write_graph(const Value *root, GHashTable *edits, const char *name, const char *id,
                         size_t *cost, GError **error)
{
    g_autoptr(GPtrArray) records = blob_array_new();
    g_autoptr(GBytes) pickle = pickle_write(root, edits, records, name, error);
    return pickle ? zip_write(pickle, records, name, id, cost) : NULL;
}

Blob *write_state_dict(const View *view, const char *name, const char *id, size_t *cost,
                       GError **error)
{
    g_autoptr(Graph) graph = graph_new();
    Value *dict = graph_value(graph, VALUE_DICT);
    append_tensors(view, NULL, "", graph, dict);
    return write_graph(dict, NULL, name, id, cost, error);
}

/* Flat wherever the source's shape is unknown, or cannot hold the view. */
Blob *write_checkpoint(const View *view, const char *name, const char *id, size_t *cost,
                       GError **error)
{
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(GHashTable) edits = g_hash_table_new(NULL, NULL);
    if (!view->place || !make_edits(view, graph, edits))
        return write_state_dict(view, name, id, cost, error);
    if (!graph_check_size(graph, name, error))
        return NULL;
    g_autoptr(GError) cause = NULL;
    Blob *file = write_graph(state_root(view->place->state), edits, name, id, cost, &cause);
    if (error_is(cause, CKPT_ERROR_ABSENT))
        return write_state_dict(view, name, id, cost, error);
    if (!file)
        error_propagate(error, &cause);
    return file;
}
