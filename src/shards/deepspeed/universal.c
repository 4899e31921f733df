/*
 *   zero/NAME/fp32.pt   {"param": tensor}; from stage 3 a bare tensor, which may be flat
 *
 * The optimizer's moments lie beside it. The model files' `param_shapes` give the names.
 */
#include "shards/deepspeed/universal.h"

#include "base/parallel.h"

#define FOLDER "zero"
#define FILE_NAME "fp32.pt"

/* NULL, and no error, if there is no such folder. */
static Listing *list_child(Dir *parent, const Entry *entry, Dir **dir, GError **error)
{
    *dir = entry && entry->kind == ENTRY_DIR ? dir_open_dir(parent, entry) : NULL;
    return *dir ? dir_list(*dir, error) : NULL;
}

typedef struct {
    char *name;
    Shape shape; /* In the first slice that has it. */
    Dtype dtype;
    Blob *bytes; /* Once it is read. */
} Parameter;

static void parameter_free(void *data)
{
    Parameter *parameter = data;
    g_free(parameter->name);
    blob_unref(parameter->bytes);
    g_free(parameter);
}

typedef struct {
    const ZeroFiles *files;
    Dir *folder;
    Listing *names;
    GPtrArray *parameters;
    char *buffer; /* The name of any one, or NULL. */
} Universal;

static void universal_clear(Universal *universal)
{
    dir_unref(universal->folder);
    listing_unref(universal->names);
    g_clear_pointer(&universal->parameters, g_ptr_array_unref);
    g_free(universal->buffer);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Universal, universal_clear)

static bool lacks(const Universal *universal, const char *name, GError **error)
{
    return fail(error, CKPT_ERROR_INCOMPLETE,
                "%s: this universal checkpoint lacks " FOLDER "/%s/" FILE_NAME
                "; let the conversion finish or copy the checkpoint again",
                universal->files->dir->name, name);
}

static bool add_parameters(Universal *universal, const Value *shapes, GHashTable *seen,
                           GError **error)
{
    for (size_t i = 0; i < value_count(shapes); i++) {
        const char *name = value_text(value_key(shapes, i));
        Parameter parameter = {0};
        if (!name || !shape_read(value_item(shapes, i), &parameter.shape))
            return fail(error, CKPT_ERROR_FORMAT,
                        "%s: a parameter's name or shape is damaged; copy the file again",
                        state_name(universal->files->model));
        const Entry *entry = listing_find(universal->names, name);
        if (!entry)
            return lacks(universal, name, error);
        if (!g_hash_table_add(seen, (void *)entry))
            continue;
        parameter.name = g_strdup(name);
        g_ptr_array_add(universal->parameters, g_memdup2(&parameter, sizeof parameter));
    }
    return true;
}

static bool add_slice(Universal *universal, GHashTable *seen, GError **error)
{
    const Value *root = state_root(universal->files->model);
    const Value *groups = value_get(root, "param_shapes"),
                *buffers = value_get(root, "buffer_names");
    g_autoptr(GHashTable) added = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < zero_group_count(groups); i++) {
        const Value *shapes = zero_group_at(groups, i);
        if (g_hash_table_add(added, (void *)shapes) &&
            !add_parameters(universal, shapes, seen, error))
            return false;
    }
    if (!universal->buffer)
        universal->buffer = g_strdup(value_text(value_item(buffers, 0)));
    return true;
}

static bool universal_open(Universal *universal, ZeroFiles *files, GError **error)
{
    *universal =
        (Universal){.files = files, .parameters = g_ptr_array_new_with_free_func(parameter_free)};
    universal->names =
        list_child(files->dir, listing_find(files->listing, FOLDER), &universal->folder, error);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    bool ok = universal->names != NULL;
    for (uint64_t slice = 0; ok && slice < files->slices; slice++)
        ok = zero_files_select(files, slice, error) && add_slice(universal, seen, error);
    return ok;
}

static Blob *open_file(const Universal *universal, const Parameter *parameter, GError **error)
{
    g_autoptr(Dir) dir = NULL;
    g_autoptr(Listing) listing =
        list_child(universal->folder, listing_find(universal->names, parameter->name), &dir, error);
    const Entry *entry = listing ? listing_find(listing, FILE_NAME) : NULL;
    if (entry && entry->kind == ENTRY_FILE)
        return dir_open_blob(dir, entry, error);
    if (listing || !dir)
        lacks(universal, parameter->name, error);
    return NULL;
}

static bool check_parameter(size_t index, void *data, GError **error)
{
    const Universal *universal = data;
    g_autoptr(Blob) file = open_file(universal, universal->parameters->pdata[index], error);
    return file && state_check_file(file, error);
}

bool universal_check(ZeroFiles *files, GError **error)
{
    g_auto(Universal) universal = {0};
    return universal_open(&universal, files, error) &&
           parallel_for(universal.parameters->len, check_parameter, &universal, error);
}

static bool read_parameter(size_t index, void *data, GError **error)
{
    const Universal *universal = data;
    Parameter *parameter = universal->parameters->pdata[index];
    g_autoptr(Blob) file = open_file(universal, parameter, error);
    g_autoptr(State) state = file ? shard_open_once(file, error) : NULL;
    if (!state)
        return false;
    const Tensor *bare = value_sound_tensor(state_root(state));
    const Tensor *tensor = bare ? bare : value_sound_tensor(value_get(state_root(state), "param"));
    bool is_flat = bare && bare->rank == 1 && parameter->shape.rank != 1;
    if (!tensor || (is_flat && tensor_count(tensor) != parameter->shape.count))
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: does not hold the parameter that the model file describes; convert the "
                    "checkpoint again",
                    file->name);
    if (!is_flat)
        parameter->shape = shape_of(tensor);
    parameter->dtype = tensor->dtype;
    parameter->bytes = parameter->shape.count > 0 ? tensor_open(tensor) : blob_zeros(0);
    return true;
}

const Value *universal_read(ZeroFiles *files, Graph *graph, GError **error)
{
    g_auto(Universal) universal = {0};
    if (!universal_open(&universal, files, error) ||
        !parallel_for(universal.parameters->len, read_parameter, &universal, error))
        return NULL;
    if (universal.parameters->len == 0)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: this universal checkpoint does not record its parameters; convert a "
                         "tag that was saved with ZeRO",
                         files->dir->name);
    /* The converter leaves behind the layers' files, in which alone a pipeline has its buffers. */
    if (files->is_pipeline && (!files->has_layer_files || files->layer_slices > 1) &&
        universal.buffer)
        return fail_null(
            error, CKPT_ERROR_UNSUPPORTED,
            "%s: this universal checkpoint has no values for the buffer '%s'; copy the "
            "tag's layer_NN-model_states.pt files into it",
            files->dir->name, universal.buffer);
    Value *dict = graph_value(graph, VALUE_DICT);
    for (guint i = 0; i < universal.parameters->len; i++) {
        const Parameter *parameter = universal.parameters->pdata[i];
        graph_put(graph, dict, graph_text(graph, parameter->name),
                  graph_dense_tensor(graph, parameter->dtype, parameter->shape.rank,
                                     parameter->shape.sizes, blob_ref(parameter->bytes)));
    }
    return dict;
}
