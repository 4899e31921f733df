/* view.json: what a view was made from, and how. */
#include "base/json.h"
#include "view/plan.h"

#define DESCRIPTION_VERSION 1

static json_object *describe_inputs(const ViewSpec *spec)
{
    json_object *inputs = json_object_new_array();
    for (size_t i = 0; i < spec->input_count; i++) {
        const ViewInput *input = &spec->inputs[i];
        json_object *about = json_object_new_object();
        json_set_text(about, "checkpoint", input->checkpoint);
        json_object_object_add(about, "step",
                               input->step < 0 ? NULL : json_object_new_int64(input->step));
        json_set_text(about, "source", state_name(input->weights->state));
        json_set_text(about, "key", input->weights->path);
        json_object_array_add(inputs, about);
    }
    return inputs;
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
    for (guint i = 0; i < view->tensors->len; i++) {
        const ViewTensor *tensor = view_tensor(view, i);
        elements += tensor_count(tensor->value->tensor);
        if (tensor->holders < input_count)
            json_object_object_add(partial, tensor->name, json_object_new_uint64(tensor->holders));
    }
    json_object_object_add(root, "tensors", json_object_new_uint64(view->tensors->len));
    json_object_object_add(root, "elements", json_object_new_uint64(elements));
    json_object_object_add(root, "only_in_some_inputs", partial);
}

GBytes *describe_view(const View *view, const ViewSpec *spec)
{
    static const char *const kinds[] = {
        [VIEW_WEIGHTS] = "weights", [VIEW_FP32] = "fp32", [VIEW_AVG] = "avg"};
    Dtype dtype = plan_real_dtype(view);
    g_autoptr(json_object) root = json_object_new_object();
    json_object_object_add(root, "version", json_object_new_int(DESCRIPTION_VERSION));
    json_set_text(root, "view", kinds[spec->kind]);
    json_set_text(root, "dtype", dtype == DTYPE_UNKNOWN ? NULL : dtype_info(dtype)->torch);
    json_object_object_add(root, "ema", json_object_new_boolean(spec->ema));
    json_object_object_add(root, "trainable", describe_patterns(spec->trainable));
    json_object_object_add(root, "unwrapped", json_object_new_boolean(spec->unwrapped));
    json_object_object_add(root, "inputs", describe_inputs(spec));
    describe_tensors(root, view, spec->input_count);
    return json_print(root);
}
