/* "ls": a run's checkpoints; a checkpoint's, view's or file's tensors; a folder's runs. */
#include "base/parallel.h"
#include "base/path.h"
#include "base/time.h"
#include "checkpoint/model/find_model.h"
#include "control/collect.h"
#include "control/sweep_queries.h"
#include "run/latest.h"

static json_object *describe_weight(const Weight *weight)
{
    const Tensor *tensor = weight->tensor;
    const DtypeInfo *dtype = dtype_info(tensor->dtype);
    json_object *object = json_object_new_object(), *shape = json_object_new_array_ext(4);
    for (unsigned i = 0; i < tensor->rank; i++)
        json_object_array_add(shape, json_object_new_uint64(tensor->shape[i]));
    json_set_text(object, "name", weight->name);
    json_set_text(object, "dtype", dtype->torch);
    json_object_object_add(object, "shape", shape);
    json_set_count(object, "elements", tensor_count(tensor));
    json_set_count(object, "size", tensor_count(tensor) * dtype->size);
    return object;
}

/* Kept as text, because json-c spends over a kilobyte on each object. */
static json_object *describe_tensors(const Weights *weights)
{
    GString *text = g_string_new("[");
    for (guint i = 0; i < weights->items->len; i++) {
        g_autoptr(json_object) tensor = describe_weight(weights_at(weights, i));
        g_string_append(text, i ? "," : "");
        g_string_append(text, json_object_to_json_string_ext(tensor, JSON_C_TO_STRING_PLAIN));
    }
    json_object *array = json_object_new_array();
    json_object_set_serializer(array, json_object_userdata_to_json_string,
                               g_string_free(g_string_append_c(text, ']'), FALSE),
                               json_object_free_userdata);
    return array;
}

static json_object *describe_weights(const Weights *weights)
{
    json_object *result = answer_new();
    json_set_text(result, "kind", "tensors");
    json_set_text(result, "source", state_name(weights->state));
    json_set_text(result, "key", weights->path);
    json_object_object_add(result, "tensors", describe_tensors(weights));
    return result;
}

static void *list_checkpoint(Run *run, void *name, GError **error)
{
    const Checkpoint *checkpoint = runs_probe(run, name, error);
    checkpoint = checkpoint ? run_unpack(run, checkpoint, error) : NULL;
    Model model = {0};
    bool found = checkpoint && model_find(checkpoint, PRECISION_STORED, false, &model, error);
    json_object *result = found ? describe_weights(model.weights) : NULL;
    model_clear(&model);
    return result;
}

static json_object *list_file(const ResolvedPath *resolved, GError **error)
{
    g_autoptr(Blob) file = collect_file(resolved, error);
    g_autoptr(State) state = file ? state_open_file(file, error) : NULL;
    WeightsQuery query = {.known = weights_keys, .guess = true, .option = "--weights-key"};
    g_autoptr(GError) failure = NULL;
    g_autoptr(Weights) weights = state ? weights_find(state, &query, &failure) : NULL;
    if (failure && error_is(failure, CKPT_ERROR_ABSENT))
        failure->code = CKPT_ERROR_UNSUPPORTED; /* The file itself is there. */
    if (failure)
        error_propagate(error, &failure);
    return weights ? describe_weights(weights) : NULL;
}

static json_object *list_view(const Call *call, const char *path, GError **error)
{
    g_autofree char *file = path_join(path, "model.safetensors");
    g_auto(ResolvedPath) resolved = {0};
    return resolve_path(call->tree, path, file, &resolved, error) ? list_file(&resolved, error)
                                                                  : NULL;
}

static void *summarise_run(Run *run, void *entry, GError **error)
{
    g_autoptr(GError) failure = NULL;
    const Checkpoint *latest = latest_find(run, &failure);
    if (!latest && !error_is(failure, CKPT_ERROR_ABSENT)) {
        error_propagate(error, &failure);
        return NULL;
    }
    json_set_text(entry, "kind", "run");
    json_set_count(entry, "steps", run_step_count(run));
    json_set_text(entry, "latest", latest ? latest->name : NULL);
    if (latest)
        json_set_count(entry, "mtime", (uint64_t)MAX(latest->mtime, 0) / NANO);
    return entry;
}

typedef struct {
    const Call *call;
    const char *path;
    GPtrArray *nodes;
    json_object *entries;
} Overview;

/* A folder that cannot be read does not cost the others their lines. */
static bool look_into(size_t index, void *data, G_GNUC_UNUSED GError **error)
{
    const Overview *overview = data;
    const Node *node = overview->nodes->pdata[index];
    if (node->kind != ENTRY_DIR || cancel_token_is_cancelled(overview->call->cancel))
        return true;
    json_object *entry = json_object_array_get_idx(overview->entries, index);
    g_autofree char *path = path_join(overview->path, node->name);
    g_autoptr(GError) failure = NULL;
    if (!tree_ask_run(overview->call->tree, path, summarise_run, entry, &failure) &&
        !error_is(failure, CKPT_ERROR_ABSENT))
        json_set_text(entry, "error", failure->message);
    return true;
}

static json_object *list_folder(const Call *call, const char *path, GError **error)
{
    g_autoptr(GPtrArray) nodes = tree_list(call->tree, path, error);
    if (!nodes)
        return NULL;
    json_object *result = answer_new(), *entries = json_object_new_array();
    for (guint i = 0; i < nodes->len; i++) {
        json_object *entry = json_object_new_object();
        json_set_text(entry, "name", ((const Node *)nodes->pdata[i])->name);
        json_set_text(entry, "kind", call_kind(nodes->pdata[i]));
        json_object_array_add(entries, entry);
    }
    parallel_for(nodes->len, look_into, &(Overview){call, path, nodes, entries}, NULL);
    json_set_text(result, "kind", "folder");
    json_object_object_add(result, "entries", entries);
    return result;
}

static json_object *list_run(const Call *call, const char *path, GError **error)
{
    json_object *result = runs_describe(call->tree, path, error);
    if (result)
        json_set_text(result, "kind", "run");
    return result;
}

static json_object *list(const Call *call, const ResolvedPath *resolved, GError **error)
{
    const char *path = resolved->path;
    bool is_folder = resolved->node->kind == ENTRY_DIR;
    g_autofree char *parent = path_parent(path);
    g_autoptr(GError) failure = NULL;
    json_object *result = is_folder ? list_run(call, path, &failure) : NULL;
    bool is_below_link =
        resolved->outside && !g_str_equal(resolved->outside, resolved->node->target);
    if (!result && *path && !is_below_link && (!failure || error_is(failure, CKPT_ERROR_ABSENT))) {
        g_clear_error(&failure);
        result = tree_ask_run(call->tree, parent, list_checkpoint, (void *)path_base_name(path),
                              &failure);
    }
    if (failure && !error_is(failure, CKPT_ERROR_ABSENT)) {
        error_propagate(error, &failure);
        return NULL;
    }
    if (result || !is_folder)
        return result ? result : list_file(resolved, error);
    return (resolved->node->is_view ? list_view : list_folder)(call, path, error);
}

/* Takes `taken`. Runs that are called seed-1 and seed-2 look like a run that has no latest. */
static json_object *add_sweep(const Call *call, const char *path, json_object *taken,
                              GError **error)
{
    g_autoptr(json_object) result = taken;
    bool is_folder = g_str_equal(json_text(result, "kind"), "folder");
    if (!is_folder && (!json_text(result, "why_no_latest") || json_text(result, "best")))
        return g_steal_pointer(&result);
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) sweep = sweeps_describe(call, path, &failure);
    if (sweep && !is_folder) {
        json_object_put(result);
        if (!(result = list_folder(call, path, error)))
            return NULL;
    }
    if (sweep)
        json_object_object_add(result, "sweep", g_steal_pointer(&sweep));
    else if (is_folder && !call->user && !error_is(failure, CKPT_ERROR_ABSENT))
        json_set_text(result, "why_no_sweep", failure->message);
    return g_steal_pointer(&result);
}

json_object *handle_ls(Call *call, GError **error)
{
    g_auto(ResolvedPath) resolved = {0};
    json_object *result = call_follow(call, &resolved, error) ? list(call, &resolved, error) : NULL;
    if (result)
        result = add_sweep(call, resolved.path, result, error);
    if (result)
        call_set_path(call, result, "resolved", resolved.path);
    return result;
}
