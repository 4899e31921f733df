/* view.json: what a view was made from, and how. */
#include "base/json.h"
#include "view/compose.h"

#define DESCRIPTION_VERSION 1

static json_object *describe_inputs(const Recipe *recipe, const ViewInput *inputs, size_t count)
{
    json_object *list = json_object_new_array();
    for (const ViewInput *input = inputs; input < inputs + count; input++) {
        json_object *about = json_object_new_object();
        json_set_text(about, "checkpoint", input->checkpoint);
        json_object_object_add(about, "step",
                               input->step < 0 ? NULL : json_object_new_int64(input->step));
        json_set_text(about, "source",
                      input->twin ? input->twin_source : state_name(input->model.weights->state));
        json_set_text(about, "key", input->model.weights->path);
        json_object_object_add(
            about, "masters",
            json_object_new_boolean(state_has_masters(input->model.weights->state)));
        if (recipe_is_weighted(recipe))
            json_object_object_add(about, "weight",
                                   json_object_new_double(recipe_coefficient(
                                       recipe, (size_t)(input - inputs), count)));
        json_object_array_add(list, about);
    }
    return list;
}

static json_object *describe_patterns(const GPtrArray *patterns)
{
    json_object *list = patterns ? json_object_new_array() : NULL;
    for (guint i = 0; patterns && i < patterns->len; i++)
        json_object_array_add(list, json_new_text(g_regex_get_pattern(patterns->pdata[i])));
    return list;
}

static void describe_tensors(json_object *root, const View *view, size_t input_count)
{
    json_object *partial = json_object_new_object();
    uint64_t elements = 0;
    WEIGHTS_FOR_EACH (weight, view->weights) {
        elements += tensor_count(weight->tensor);
        if (weight->holders > 0 && weight->holders < input_count)
            json_object_object_add(partial, weight->name, json_object_new_uint64(weight->holders));
    }
    json_object_object_add(root, "tensors", json_object_new_uint64(view->weights->items->len));
    json_object_object_add(root, "elements", json_object_new_uint64(elements));
    json_object_object_add(root, "only_in_some_inputs", partial);
}

static void add_set(json_object *sets, const Weights *stored, bool is_in_checkpoint)
{
    json_object *about = json_object_new_object();
    json_set_text(about, "key", stored->path);
    json_object_object_add(about, "in_checkpoint", json_object_new_boolean(is_in_checkpoint));
    json_object_array_add(sets, about);
}

static json_object *describe_others(const View *view, const Model *newest)
{
    json_object *sets = json_object_new_array();
    /* What lay in the model's place has made room for its EMA, or the other way round. */
    if (view->place && view->place->state == newest->weights->state &&
        view->place != newest->weights)
        add_set(sets, view->place, false);
    for (guint i = 0; i < view->others->len; i++) {
        const OtherSet *set = &g_array_index(view->others, OtherSet, i);
        if (set->stored->place != newest->weights->place && set->stored != newest->inner_ema)
            add_set(sets, set->stored, set->result || set->is_as_stored);
    }
    return sets;
}

Blob *write_description(const View *view, const ViewInput *inputs, size_t count,
                        const BaseModel *base)
{
    const Step *const *steps = view->recipe.steps;
    g_autoptr(json_object) root = json_object_new_object();
    json_object_object_add(root, "version", json_object_new_int(DESCRIPTION_VERSION));
    json_set_text(root, "view", steps[STAGE_ROOT]->name);
    json_set_text(root, "dtype",
                  view->dtype == DTYPE_UNKNOWN ? NULL : dtype_info(view->dtype)->torch);
    json_object_object_add(root, "ema", json_object_new_boolean(steps[STAGE_EMA] != NULL));
    json_object_object_add(root, "trainable",
                           describe_patterns(steps[STAGE_FILTER] ? view->recipe.trainable : NULL));
    json_object_object_add(root, "unwrapped", json_object_new_boolean(steps[STAGE_RENAME] != NULL));
    json_object_object_add(root, "hf", json_object_new_boolean(steps[STAGE_HF] != NULL));
    json_object_object_add(root, "factors", json_object_new_boolean(steps[STAGE_FACTORS] != NULL));
    json_object_object_add(root, "joined_adapters", json_object_new_boolean(view->is_joined));
    json_set_text(root, "base", base ? base->name : NULL);
    json_object_object_add(root, "inputs", describe_inputs(&view->recipe, inputs, count));
    describe_tensors(root, view, count);
    json_object_object_add(root, "other_weights", describe_others(view, &inputs[count - 1].model));
    g_autoptr(GBytes) text = json_print(root);
    g_autofree char *name = g_strconcat(view->name, "/view.json", NULL);
    return blob_from_bytes(text, name);
}
