/*
 * model.weights.h5: the newest input's file, with the view's tensors laid over its datasets, each
 * in the type that the dataset has. The other members of a .keras file come beside it.
 */
#include "tensor/ops.h"
#include "view/native_files.h"

typedef struct {
    const Tensor *stored, *computed;
} Patch;

static int compare_patches(const void *a, const void *b)
{
    uint64_t one = ((const Patch *)a)->stored->start, other = ((const Patch *)b)->stored->start;
    return (one > other) - (one < other);
}

static bool refuse(const View *view, const char *name, const char *why, GError **error)
{
    return fail(error, CKPT_ERROR_UNSUPPORTED,
                "%s/" KERAS_WEIGHTS_FILE ": '%s' %s; load model.safetensors instead", view->name,
                name, why);
}

static bool can_become(Dtype from, Dtype to)
{
    return from == to || (dtype_info(from)->class == DTYPE_REAL &&
                          (to == DTYPE_F32 || to == DTYPE_F16 || to == DTYPE_BF16));
}

static bool find_patches(const View *view, GArray *patches, GError **error)
{
    if (*view->place->path)
        return refuse(view, view->place->path, "is only a part of the model", error);
    g_autoptr(GHashTable) unplaced = weights_by_name(view->weights);
    WEIGHTS_FOR_EACH (weight, view->place) {
        const Weight *own = g_hash_table_lookup(unplaced, weight->name);
        if (!own || !tensor_same_shape(own->tensor, weight->tensor) ||
            !can_become(own->tensor->dtype, weight->tensor->dtype))
            return refuse(view, weight->name,
                          "is not in the view, or cannot have the shape and type that Keras saved",
                          error);
        g_hash_table_remove(unplaced, weight->name);
        if (tensor_count(own->tensor) > 0)
            g_array_append_vals(patches, &(Patch){weight->tensor, own->tensor}, 1);
    }
    WEIGHTS_FOR_EACH (weight, view->weights)
        if (g_hash_table_contains(unplaced, weight->name))
            return refuse(view, weight->name, "is not in the newest checkpoint", error);
    g_array_sort(patches, compare_patches);
    return true;
}

static bool add_weights(const View *view, GTree *files, Blob *stored, GError **error)
{
    g_autoptr(GArray) patches = g_array_new(false, false, sizeof(Patch));
    if (!find_patches(view, patches, error))
        return false;
    g_autoptr(GPtrArray) parts = blob_array_new();
    uint64_t end = 0;
    for (guint i = 0; i < patches->len; i++) {
        const Patch *patch = &g_array_index(patches, Patch, i);
        if (patch->stored->start < end)
            return fail(error, CKPT_ERROR_FORMAT,
                        "%s: its datasets overlap; copy or save the file again", stored->name);
        Blob *bytes = tensor_convert(patch->computed, patch->stored->dtype);
        g_ptr_array_add(parts, blob_slice(stored, end, patch->stored->start - end));
        g_ptr_array_add(parts, bytes);
        end = patch->stored->start + bytes->size;
    }
    g_ptr_array_add(parts, blob_slice(stored, end, stored->size - end));
    native_add(view, files, KERAS_WEIGHTS_FILE, parts);
    return true;
}

bool write_keras(const View *view, GTree *files, GError **error)
{
    const Value *stored = state_files(view->place->state);
    for (size_t i = 0; i < value_count(stored); i++)
        native_add_whole(view, files, value_key(stored, i)->text,
                         blob_ref(value_item(stored, i)->storage->bytes));
    return add_weights(view, files, value_get(stored, KERAS_WEIGHTS_FILE)->storage->bytes, error);
}
