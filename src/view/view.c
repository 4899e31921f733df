#include "view/view.h"

#include "base/memo.h"
#include "format/reader.h"
#include "view/compose.h"
#include "view/hf_names.h"
#include "view/many_inputs.h"

#include <inttypes.h>

/* Part of every id. It changes whenever the same inputs would give other bytes. */
#define LAYOUT_VERSION 2
/* Roughly what a tensor adds to the memory of the view's files. */
#define FILES_COST 400
#define ID_PREFIX "view:"

View *view_new(const ViewSpec *spec, const char *id, const ViewInput *inputs, size_t count,
               const BaseModel *base, GError **error)
{
    const Model *newest = &inputs[count - 1].model;
    g_autoptr(View) view = g_atomic_rc_box_new(View);
    *view = (View){.name = g_strdup(spec->name),
                   .id = g_strdup(id),
                   .recipe = spec->recipe,
                   .dtype = recipe_dtype(&spec->recipe),
                   .place = newest->place && !base ? weights_ref(newest->place) : NULL,
                   .others = g_array_new(false, false, sizeof(OtherSet))};
    g_mutex_init(&view->lock);
    /* Masters lie beside frozen weights and buffers in the training type; a loader wants one. */
    if (view->dtype == DTYPE_UNKNOWN && state_has_masters(newest->weights->state))
        view->dtype = DTYPE_F32;
    if (!view_compose(view, inputs, count, base, error)) {
        g_prefix_error(error, "%s: ", spec->name);
        return NULL;
    }
    view->description = write_description(view, inputs, count, base);
    return g_steal_pointer(&view);
}

typedef struct {
    const ViewSpec *spec;
    const char *id;
    const FileRef *files; /* NULL for the model. */
    ViewInput *inputs;
} Planning;

/* Leaves the model empty if the EMA is wanted and the checkpoint has none. */
static bool find_input(size_t index, void *data, GError **error)
{
    const Planning *planning = data;
    const Checkpoint *checkpoint = planning->spec->checkpoints->pdata[index];
    ViewInput *input = &planning->inputs[index];
    if (planning->files)
        return view_input_of_file(input, checkpoint, &planning->files[index], error);
    g_autoptr(GError) failure = NULL;
    const Recipe *recipe = &planning->spec->recipe;
    if (!view_input_find(input, checkpoint, recipe, &failure))
        return error_is(failure, CKPT_ERROR_ABSENT) || error_propagate(error, &failure);
    return !recipe->steps[STAGE_HF] ||
           hf_names_apply(planning->spec, checkpoint, &input->model, error);
}

static bool find_inputs(Planning *planning, size_t count, GError **error)
{
    if (!many_inputs_find(planning->spec, planning->inputs, find_input, planning, error))
        return false;
    const char *lacking = NULL;
    bool found = false;
    for (const ViewInput *input = planning->inputs; input < planning->inputs + count; input++) {
        found |= input->model.weights != NULL;
        lacking = input->model.weights ? lacking : input->checkpoint;
    }
    return !lacking ||
           fail(error, found ? CKPT_ERROR_UNSUPPORTED : CKPT_ERROR_ABSENT,
                "%s: no EMA weights were found in %s; %s", planning->spec->name, lacking,
                found ? "choose steps that all have them" : "say where they are with --ema-key");
}

static bool check_is_adapter(const Planning *planning, const ViewInput *newest, GError **error)
{
    const Step *const *steps = planning->spec->recipe.steps;
    return planning->files || (!steps[STAGE_FACTORS] && !steps[STAGE_MERGE]) ||
           newest->adapter.settings || adapter_has_factors(newest->model.weights) ||
           fail(error, CKPT_ERROR_ABSENT, "%s: %s is not an adapter", planning->spec->name,
                newest->checkpoint);
}

static void base_clear(BaseModel *base)
{
    weights_unref(base->weights);
    json_object_put(base->config);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BaseModel, base_clear)

static bool read_base(const Checkpoint *checkpoint, BaseModel *base, GError **error)
{
    const Subdir *folder = view_model_folder(checkpoint, false);
    const Entry *entry = listing_find(folder->listing, "config.json");
    if (!entry || entry->kind != ENTRY_FILE)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: has no config.json, so it is no base model; name one with --base",
                    checkpoint->address);
    g_autoptr(Blob) file = dir_open_blob(folder->dir, entry, error);
    base->name = checkpoint->address;
    base->config = file ? json_read(file, SIDECAR_LIMIT, error) : NULL;
    g_autoptr(State) state =
        base->config ? checkpoint_model_state(checkpoint, PRECISION_STORED, error) : NULL;
    WeightsQuery query = {.known = weights_keys, .guess = true, .option = "--weights-key"};
    g_autoptr(GError) failure = NULL;
    base->weights = state ? weights_find(state, &query, &failure) : NULL;
    if (failure && error_is(failure, CKPT_ERROR_ABSENT))
        failure->code = CKPT_ERROR_UNSUPPORTED;
    return failure ? error_propagate(error, &failure) : base->weights != NULL;
}

static size_t cost_of(const Weights *weights)
{
    return weights ? graph_cost(weights->graph) + weights->items->len * FILES_COST : 0;
}

static void *build(void *input, size_t *cost, GError **error)
{
    Planning *planning = input;
    const ViewSpec *spec = planning->spec;
    size_t count = spec->checkpoints->len;
    g_autofree ViewInput *inputs = planning->inputs = g_new0(ViewInput, count);
    g_auto(BaseModel) base = {0};
    bool found = find_inputs(planning, count, error) &&
                 check_is_adapter(planning, &inputs[count - 1], error) &&
                 (!spec->base || read_base(spec->base, &base, error));
    View *view = found
                     ? view_new(spec, planning->id, inputs, count, spec->base ? &base : NULL, error)
                     : NULL;
    for (size_t i = 0; i < count; i++)
        view_input_clear(&inputs[i]);
    if (!view)
        return NULL;
    *cost = cost_of(view->weights) + view->description->size + strlen(view->metadata) +
            (view->place ? state_cost(view->place->state) : 0);
    for (guint i = 0; i < view->others->len; i++)
        *cost += cost_of(g_array_index(view->others, OtherSet, i).result);
    return view;
}

static char *make_id(const ViewSpec *spec, const FileRef *files, GError **error)
{
    const Recipe *recipe = &spec->recipe;
    g_autoptr(GString) key = g_string_new(G_STRINGIFY(LAYOUT_VERSION));
    for (Stage stage = 0; stage < STAGE_WEIGHTING; stage++)
        text_append_field(key, recipe->steps[stage] ? recipe->steps[stage]->name : NULL);
    for (guint i = 0; recipe->steps[STAGE_FILTER] && i < recipe->trainable->len; i++)
        text_append_field(key, g_regex_get_pattern(recipe->trainable->pdata[i]));
    for (guint i = 0; i < spec->checkpoints->len; i++) {
        const Checkpoint *checkpoint = spec->checkpoints->pdata[i];
        g_string_append_printf(key, " step %" PRId64, checkpoint->step);
        if (recipe_is_weighted(recipe))
            g_string_append_printf(key, " times %a",
                                   recipe_coefficient(recipe, i, spec->checkpoints->len));
        text_append_field(key, checkpoint->name);
        if (!(files ? model_append_files(files[i].subdir, key, error)
                    : model_append_version(checkpoint, key, error)))
            return NULL;
        if (recipe->steps[STAGE_HF] && !hf_names_append_version(spec, checkpoint, key, error))
            return NULL;
        text_append_field(key, files ? files[i].entry->name : NULL);
    }
    g_string_append(key, " base");
    if (spec->base && !model_append_version(spec->base, key, error))
        return NULL;
    return text_digest(key->str, key->len);
}

View *view_open_files(const ViewSpec *spec, const FileRef *files, GError **error)
{
    static const MemoKind kind = {
        .build = build, .ref = g_atomic_rc_box_acquire, .unref = (GDestroyNotify)view_unref};
    g_autofree char *id = make_id(spec, files, error);
    return id ? memo_get(&kind, id, &(Planning){spec, id, files, NULL}, error) : NULL;
}

View *view_open(const ViewSpec *spec, GError **error)
{
    return view_open_files(spec, NULL, error);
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
    g_autofree char *id = make_id(spec, NULL, error);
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
        g_autofree char *id = view_file_id(view, formats[format].name);
        view->files[format] = formats[format].write(view, name, id, &view->errors[format]);
    }
    if (view->files[format])
        return blob_ref(view->files[format]);
    g_propagate_error(error, g_error_copy(view->errors[format]));
    return NULL;
}

char *view_file_id(const View *view, const char *path)
{
    return g_strconcat(ID_PREFIX, view->id, "/", path, NULL);
}

char *view_id_of(const Blob *file)
{
    const char *id =
        file->id && g_str_has_prefix(file->id, ID_PREFIX) ? file->id + strlen(ID_PREFIX) : NULL;
    return id ? g_strndup(id, strcspn(id, "/")) : NULL;
}

static void view_clear(void *data)
{
    View *view = data;
    g_free(view->name);
    g_free(view->id);
    weights_unref(view->weights);
    weights_unref(view->place);
    for (guint i = 0; i < view->others->len; i++) {
        weights_unref(g_array_index(view->others, OtherSet, i).stored);
        weights_unref(g_array_index(view->others, OtherSet, i).result);
    }
    g_array_unref(view->others);
    g_free(view->metadata);
    blob_unref(view->adapter_config);
    blob_unref(view->base_config);
    blob_unref(view->description);
    g_clear_pointer(&view->native_files, g_tree_unref);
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
