#include "view/view.h"

#include "base/memo.h"
#include "base/parallel.h"
#include "format/reader.h"

#include <inttypes.h>

/* Part of every id. It changes whenever the same inputs would give other bytes. */
#define LAYOUT_VERSION 1
/* Roughly what a tensor adds to the memory of the view's files. */
#define FILES_COST 400

static double size_of(const Weights *weights)
{
    double size = 0;
    WEIGHTS_FOR_EACH (weight, weights)
        size += (double)(tensor_count(weight->tensor) * dtype_info(weight->tensor->dtype)->size);
    return size;
}

static bool compose(View *view, const ViewInput *inputs, size_t count, GError **error)
{
    g_autoptr(GPtrArray) applied = g_ptr_array_new_with_free_func((GDestroyNotify)weights_unref);
    g_autofree Term *terms = g_new(Term, count);
    double needed = 0;
    for (size_t i = 0; i < count; i++) {
        Weights *weights = recipe_apply(&view->recipe, inputs[i].model.weights, error);
        if (!weights)
            return false;
        g_ptr_array_add(applied, weights);
        terms[i] = (Term){weights, inputs[i].checkpoint, 1};
        needed += size_of(weights);
    }
    g_autoptr(Weights) result = view->recipe.steps[STAGE_ROOT]->takes_many
                                    ? weights_combine(terms, count, error)
                                    : weights_ref(applied->pdata[0]);
    if (!result)
        return false;
    view->weights = weights_cast(result, view->dtype);
    view->fan_in = (unsigned)MAX(needed / MAX(size_of(view->weights), 1) + 0.5, 1);
    return result->items->len > 0 || fail(error, CKPT_ERROR_ABSENT, "no tensor is left in it");
}

View *view_new(const ViewSpec *spec, const char *id, const ViewInput *inputs, size_t count,
               GError **error)
{
    const Model *newest = &inputs[count - 1].model;
    g_autoptr(View) view = g_atomic_rc_box_new(View);
    *view = (View){.name = g_strdup(spec->name),
                   .id = g_strdup(id),
                   .recipe = spec->recipe,
                   .dtype = recipe_dtype(&spec->recipe),
                   .place = newest->place ? weights_ref(newest->place) : NULL};
    g_mutex_init(&view->lock);
    /* Masters lie beside frozen weights and buffers in the training type; a loader wants one. */
    if (view->dtype == DTYPE_UNKNOWN && state_has_masters(newest->weights->state))
        view->dtype = DTYPE_F32;
    if (!compose(view, inputs, count, error)) {
        g_prefix_error(error, "%s: ", spec->name);
        return NULL;
    }
    view->description = write_description(view, inputs, count);
    return g_steal_pointer(&view);
}

typedef struct {
    const ViewSpec *spec;
    const char *id;
    ViewInput *inputs;
} Request;

/* Leaves the model empty if the EMA is wanted and the checkpoint has none. */
static bool find_input(size_t index, void *data, GError **error)
{
    const Request *request = data;
    const Step *const *steps = request->spec->recipe.steps;
    const Checkpoint *checkpoint = request->spec->checkpoints->pdata[index];
    ViewInput *input = &request->inputs[index];
    *input = (ViewInput){.checkpoint = checkpoint->name, .step = checkpoint->step};
    Precision precision = steps[STAGE_ROOT]->dtype == DTYPE_F32 ? PRECISION_FULL : PRECISION_STORED;
    g_autoptr(GError) failure = NULL;
    return model_find(checkpoint, precision, steps[STAGE_EMA] != NULL, &input->model, &failure) ||
           error_is(failure, CKPT_ERROR_ABSENT) || error_propagate(error, &failure);
}

static bool find_inputs(Request *request, size_t count, GError **error)
{
    if (!parallel_for(count, find_input, request, error))
        return false;
    const char *lacking = NULL;
    bool found = false;
    for (const ViewInput *input = request->inputs; input < request->inputs + count; input++) {
        found |= input->model.weights != NULL;
        lacking = input->model.weights ? lacking : input->checkpoint;
    }
    return !lacking ||
           fail(error, found ? CKPT_ERROR_UNSUPPORTED : CKPT_ERROR_ABSENT,
                "%s: no EMA weights were found in %s; %s", request->spec->name, lacking,
                found ? "choose steps that all have them" : "say where they are with --ema-key");
}

static void *build(void *input, size_t *cost, GError **error)
{
    Request *request = input;
    size_t count = request->spec->checkpoints->len;
    g_autofree ViewInput *inputs = request->inputs = g_new0(ViewInput, count);
    View *view = find_inputs(request, count, error)
                     ? view_new(request->spec, request->id, inputs, count, error)
                     : NULL;
    for (size_t i = 0; i < count; i++)
        model_clear(&inputs[i].model);
    if (view)
        *cost = graph_cost(view->weights->graph) + view->weights->items->len * FILES_COST +
                view->description->size + (view->place ? state_cost(view->place->state) : 0);
    return view;
}

static char *make_id(const ViewSpec *spec, GError **error)
{
    const Recipe *recipe = &spec->recipe;
    g_autoptr(GString) key = g_string_new(G_STRINGIFY(LAYOUT_VERSION));
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        text_append_field(key, recipe->steps[stage] ? recipe->steps[stage]->name : NULL);
    for (guint i = 0; recipe->steps[STAGE_FILTER] && i < recipe->trainable->len; i++)
        text_append_field(key, g_regex_get_pattern(recipe->trainable->pdata[i]));
    for (guint i = 0; i < spec->checkpoints->len; i++) {
        const Checkpoint *checkpoint = spec->checkpoints->pdata[i];
        g_string_append_printf(key, " step %" PRId64, checkpoint->step);
        text_append_field(key, checkpoint->name);
        if (!model_append_version(checkpoint, key, error))
            return NULL;
    }
    return text_digest(key->str, key->len);
}

View *view_open(const ViewSpec *spec, GError **error)
{
    static const MemoKind kind = {
        .build = build, .ref = g_atomic_rc_box_acquire, .unref = (GDestroyNotify)view_unref};
    g_autofree char *id = make_id(spec, error);
    return id ? memo_get(&kind, id, &(Request){.spec = spec, .id = id}, error) : NULL;
}

/* Only emptiness counts: a later modifier may cure any other fault. */
static bool check_exists(void *spec, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(View) view = view_open(spec, &failure);
    return error_is(failure, CKPT_ERROR_ABSENT) ? error_propagate(error, &failure)
                                                : error_ignore_permanent(error, &failure);
}

bool view_exists(const ViewSpec *spec, GError **error)
{
    g_autofree char *id = make_id(spec, error);
    return id && memo_check(check_exists, id, (void *)spec, error);
}

Blob *view_file(View *view, ViewFormat format, GError **error)
{
    static const struct {
        const char *name;
        Blob *(*write)(const View *view, const char *name, const char *id, GError **error);
    } formats[] = {[VIEW_SAFETENSORS] = {"model.safetensors", write_safetensors},
                   [VIEW_CHECKPOINT] = {"checkpoint.pt", write_checkpoint},
                   [VIEW_STATE_DICT] = {"pytorch_model.bin", write_state_dict}};
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&view->lock);
    if (!view->files[format] && !view->errors[format]) {
        g_autofree char *name = g_strconcat(view->name, "/", formats[format].name, NULL);
        g_autofree char *id = g_strconcat("view:", view->id, "/", formats[format].name, NULL);
        view->files[format] = formats[format].write(view, name, id, &view->errors[format]);
    }
    if (view->files[format])
        return blob_ref(view->files[format]);
    g_propagate_error(error, g_error_copy(view->errors[format]));
    return NULL;
}

static void view_clear(void *data)
{
    View *view = data;
    g_free(view->name);
    g_free(view->id);
    weights_unref(view->weights);
    weights_unref(view->place);
    blob_unref(view->description);
    g_mutex_clear(&view->lock);
    for (ViewFormat format = 0; format < VIEW_FORMATS; format++) {
        blob_unref(view->files[format]);
        g_clear_error(&view->errors[format]);
    }
}

void view_unref(View *view)
{
    if (view)
        g_atomic_rc_box_release_full(view, view_clear);
}
