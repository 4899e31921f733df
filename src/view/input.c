#include "view/input.h"

#include "base/path.h"

const Subdir *view_model_folder(const Checkpoint *checkpoint, bool ema)
{
    const Layout *layout = checkpoint->layout;
    if (ema && (layout->ema.entry || layout->sharded_ema))
        return layout->ema.entry ? layout->ema.subdir : layout->sharded_ema;
    if (layout->weights.entry)
        return layout->weights.subdir;
    if (layout->sharded && layout->sharded->shards == &verl_format && layout->huggingface)
        return layout->huggingface;
    return layout->sharded && layout->sharded->shards == &hf_format ? layout->sharded
                                                                    : layout_top(layout);
}

const Value *view_input_metadata(const ViewInput *input)
{
    const Value *own = state_all_metadata(input->model.weights->state);
    return own || !input->model.place ? own : state_all_metadata(input->model.place->state);
}

static bool is_adapter_file(const Entry *entry)
{
    static Pattern name = {.source = "^(?:adapter_model|pytorch_lora_weights)\\."};
    return entry && pattern_matches(&name, entry->name);
}

static bool read_settings(ViewInput *input, const Subdir *folder, const Entry *file, GError **error)
{
    if (!is_adapter_file(file) && !adapter_has_factors(input->model.weights))
        return true;
    return adapter_read_settings(&input->adapter, folder ? folder->dir : NULL,
                                 folder ? folder->listing : NULL, view_input_metadata(input),
                                 error);
}

static State *open_state(const FileRef *file, GError **error)
{
    const Subdir *folder = file->subdir;
    return file_role(file->entry->name) == FILE_INDEX
               ? shards_open(&hf_format, folder->dir, folder->listing, error)
               : file_ref_open_state(file, error);
}

static Weights *open_all(const FileRef *file, GError **error)
{
    g_autoptr(State) state = open_state(file, error);
    return state ? weights_collect(state, state_root(state), "", error) : NULL;
}

/* A side file may also be one tensor by itself, such as a soft prompt. */
static Weights *open_side_file(const FileRef *file, GError **error)
{
    g_autoptr(State) state = open_state(file, error);
    const Value *root = state ? state_root(state) : NULL;
    const Tensor *tensor = value_tensor(root);
    if (!tensor || tensor_unsupported_reason(tensor))
        return state ? weights_collect(state, root, "", error) : NULL;
    Weights *only = weights_new_at(state, root, "");
    weights_add(only, (Weight){file->entry->name, .tensor = tensor});
    return only;
}

static bool has_adapter_in_masters(const Checkpoint *checkpoint)
{
    const Layout *layout = checkpoint->layout;
    if (!layout || !layout->masters || checkpoint->options->weights_key)
        return false;
    return layout->weights.entry ? is_adapter_file(layout->weights.entry)
                                 : layout->sharded == layout->masters &&
                                       listing_find(layout_top(layout)->listing, ADAPTER_CONFIG);
}

/* Under ZeRO-3 the adapter's own file may be missing or empty. */
static bool find_in_masters(ViewInput *input, const Checkpoint *checkpoint, Precision precision,
                            GError **error)
{
    const Layout *layout = checkpoint->layout;
    const Subdir *folder = view_model_folder(checkpoint, false), *masters = layout->masters;
    Model *model = &input->model;
    g_autoptr(GError) failure = NULL;
    model->place = layout->weights.entry ? open_all(&layout->weights, &failure) : NULL;
    if (failure && !error_is(failure, CKPT_ERROR_ABSENT))
        return error_propagate(error, &failure);
    const Value *metadata = model->place ? state_all_metadata(model->place->state) : NULL;
    if (!adapter_read_settings(&input->adapter, folder->dir, folder->listing, metadata, error))
        return false;
    if (model->place && precision == PRECISION_STORED) {
        model->weights = weights_ref(model->place);
        return true;
    }
    g_autoptr(State) state = shards_open(masters->shards, masters->dir, masters->listing, error);
    const char *name = *folder->path ? path_base_name(folder->path) : "default";
    model->weights =
        state ? adapter_from_masters(model->place, state, name, &input->adapter, error) : NULL;
    return model->weights != NULL;
}

static ViewInput input_new(const Checkpoint *checkpoint)
{
    return (ViewInput){
        .checkpoint = checkpoint->name, .step = checkpoint->step, .adapter.name = checkpoint->name};
}

bool view_input_find(ViewInput *input, const Checkpoint *checkpoint, const Recipe *recipe,
                     GError **error)
{
    *input = input_new(checkpoint);
    bool ema = recipe->steps[STAGE_EMA], is_wide = recipe->steps[STAGE_ROOT]->dtype == DTYPE_F32;
    Precision precision = is_wide ? PRECISION_FULL : PRECISION_STORED;
    if (!ema && has_adapter_in_masters(checkpoint))
        return find_in_masters(input, checkpoint, precision, error);
    const Layout *layout = checkpoint->layout;
    return model_find(checkpoint, precision, ema, &input->model, error) &&
           read_settings(input, layout ? view_model_folder(checkpoint, false) : NULL,
                         layout ? layout->weights.entry : NULL, error);
}

bool view_input_of_file(ViewInput *input, const Checkpoint *checkpoint, const FileRef *file,
                        GError **error)
{
    *input = input_new(checkpoint);
    input->model.weights = open_side_file(file, error);
    if (!input->model.weights)
        return false;
    input->model.place = weights_ref(input->model.weights);
    return read_settings(input, file->subdir, file->entry, error);
}

GPtrArray *view_input_others(const ViewInput *input, GError **error)
{
    const Model *model = &input->model;
    GPtrArray *others = model->place
                            ? weights_find_others(model->place, error)
                            : g_ptr_array_new_with_free_func((GDestroyNotify)weights_unref);
    if (others && model->inner_ema)
        g_ptr_array_add(others, weights_ref(model->inner_ema));
    return others;
}

void view_input_clear(ViewInput *input)
{
    g_clear_pointer(&input->twin, twin_unref);
    g_clear_pointer(&input->twin_source, g_free);
    model_clear(&input->model);
    g_clear_pointer(&input->adapter.settings, json_object_put);
}
