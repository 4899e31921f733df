#include "base/memo.h"
#include "base/text.h"
#include "format/reader.h"
#include "view/plan.h"

#include <inttypes.h>

/* Part of every id. It changes whenever the same inputs would give other bytes. */
#define LAYOUT_VERSION 1

typedef struct {
    const ViewSpec *spec;
    const char *id;
} ViewRequest;

typedef struct {
    const View *view;
    const char *name, *id;
    ViewWriter write;
} FileRequest;

static void append_text(GString *key, const char *text)
{
    g_string_append_printf(key, " %zu:%s", strlen(text), text);
}

static char *spec_id(const ViewSpec *spec)
{
    g_autoptr(GString) key = g_string_new(NULL);
    g_string_printf(key, "%d %d %d %d %d %d", LAYOUT_VERSION, spec->kind, spec->cast, spec->ema,
                    spec->unwrapped, spec->trainable ? (int)spec->trainable->len : -1);
    for (guint i = 0; spec->trainable && i < spec->trainable->len; i++)
        append_text(key, g_regex_get_pattern(spec->trainable->pdata[i]));
    for (size_t i = 0; i < spec->input_count; i++) {
        const ViewInput *input = &spec->inputs[i];
        g_string_append_printf(key, " %" PRId64, input->step);
        append_text(key, input->checkpoint);
        append_text(key, state_name(input->weights->state));
        append_text(key, weights_id(input->weights));
        append_text(key, input->place ? weights_id(input->place) : "");
    }
    return text_digest(key->str, key->len);
}

/* Master weights lie beside frozen ones and buffers in the training type; a loader wants one type.
 */
static ViewKind kind_of(const ViewSpec *spec)
{
    bool widen = spec->kind == VIEW_WEIGHTS && state_has_masters(spec->inputs->weights->state);
    return widen ? VIEW_FP32 : spec->kind;
}

static void *build_view(void *input, size_t *cost, GError **error)
{
    const ViewRequest *request = input;
    const ViewSpec *spec = request->spec;
    g_autoptr(View) view = g_atomic_rc_box_new(View);
    *view = (View){.name = g_strdup(spec->name),
                   .id = g_strdup(request->id),
                   .kind = kind_of(spec),
                   .cast = spec->cast,
                   .unwrapped = spec->unwrapped,
                   .graph = graph_new(),
                   .tensors = g_array_new(false, false, sizeof(ViewTensor))};
    if (!plan_tensors(view, spec, error))
        return NULL;
    view->description = describe_view(view, spec);
    view->cost += graph_cost(view->graph) + view->tensors->len * sizeof(ViewTensor) +
                  g_bytes_get_size(view->description);
    *cost = view->cost;
    Weights *place = spec->inputs[spec->input_count - 1].place;
    if (place) {
        view->place = weights_ref(place);
        *cost += state_cost(place->state);
    }
    return g_steal_pointer(&view);
}

View *view_open(const ViewSpec *spec, GError **error)
{
    static const MemoKind kind = {
        .build = build_view, .ref = (MemoRef)view_ref, .unref = (GDestroyNotify)view_unref};
    g_autofree char *id = spec_id(spec);
    return memo_get(&kind, id, &(ViewRequest){spec, id}, error);
}

static void *build_file(void *input, size_t *cost, GError **error)
{
    const FileRequest *request = input;
    g_autofree char *name = g_strconcat(request->view->name, "/", request->name, NULL);
    /* The file keeps the tensors' blobs alive, even once the view is forgotten. */
    *cost = request->view->cost;
    return request->write(request->view, name, request->id, cost, error);
}

static Blob *open_file(const View *view, const char *name, ViewWriter write, GError **error)
{
    static const MemoKind kind = {
        .build = build_file, .ref = (MemoRef)blob_ref, .unref = (GDestroyNotify)blob_unref};
    g_autofree char *id = g_strconcat("view:", view->id, "/", name, NULL);
    return memo_get(&kind, id, &(FileRequest){view, name, id, write}, error);
}

Blob *view_safetensors(View *view, GError **error)
{
    return open_file(view, "model.safetensors", write_safetensors, error);
}

Blob *view_checkpoint(View *view, GError **error)
{
    return open_file(view, "checkpoint.pt", write_checkpoint, error);
}

Blob *view_state_dict(View *view, GError **error)
{
    return open_file(view, "pytorch_model.bin", write_state_dict, error);
}

Blob *view_description(View *view, G_GNUC_UNUSED GError **error)
{
    g_autofree char *name = g_strconcat(view->name, "/view.json", NULL);
    return blob_from_bytes(view->description, name);
}

unsigned view_fan_in(const View *view)
{
    return view->fan_in;
}

View *view_ref(View *view)
{
    return g_atomic_rc_box_acquire(view);
}

static void view_clear(void *data)
{
    View *view = data;
    g_free(view->name);
    g_free(view->id);
    graph_free(view->graph);
    g_array_unref(view->tensors);
    weights_unref(view->place);
    g_bytes_unref(view->description);
}

void view_unref(View *view)
{
    if (view)
        g_atomic_rc_box_release_full(view, view_clear);
}
