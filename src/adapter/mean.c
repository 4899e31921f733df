/*
 * The mean of the products s B_i A_i is the one product (s / N) [B_1 ... B_N] [A_1; ...; A_N].
 * Where the scale is alpha over the rank, with alpha recorded, N times the rank gives that by
 * itself. In a weighted mean, each B_i is scaled by its weight over the mean of the weights.
 */
#include "adapter/adapter.h"

#include "adapter/keys.h"
#include "shards/grid.h"
#include "tensor/ops.h"

typedef struct {
    const Adapter *adapters;
    size_t count;
    NanLog *nans;
    GPtrArray *tables; /* Of each adapter, from weights_by_name(). */
    Weights *joined;
    double total; /* Of the coefficients. */
} Join;

static const Tensor *tensor_of(const Join *join, size_t index, const Weight *weight)
{
    return ((const Weight *)g_hash_table_lookup(join->tables->pdata[index], weight->name))->tensor;
}

static void put(const Join *join, const char *name, const Tensor *like, Dtype dtype, Blob *bytes)
{
    weights_add(join->joined, (Weight){name, weights_new_tensor(join->joined, like, dtype, bytes),
                                       .holders = join->count});
}

static void join_factors(const Join *join, const Weight *factor, unsigned axis, double divisor)
{
    const Tensor *part = factor->tensor;
    g_autoptr(GPtrArray) blobs = blob_array_new();
    g_autofree GridBox *boxes = g_new(GridBox, join->count);
    g_autofree uint64_t *offsets = g_new0(uint64_t, join->count * part->rank);
    for (size_t i = 0; i < join->count; i++) {
        Summand only = {tensor_of(join, i, factor), axis == 1 ? join->adapters[i].coefficient : 1,
                        i};
        g_ptr_array_add(blobs, tensor_combine(&only, 1, divisor, join->nans, factor->name));
        offsets[i * part->rank + axis] = i * part->shape[axis];
        boxes[i] = (GridBox){offsets + i * part->rank, part->shape, blobs->pdata[i]};
    }
    Shape shape = {.rank = part->rank, .count = tensor_count(part) * join->count};
    memcpy(shape.sizes, part->shape, part->rank * sizeof *part->shape);
    shape.sizes[axis] *= join->count;
    put(join, factor->name, &(Tensor){.rank = shape.rank, .shape = shape.sizes}, DTYPE_F32,
        grid_new(&shape, sizeof(float), boxes, join->count));
}

static void sum_biases(const Join *join, const Weight *bias)
{
    g_autofree Summand *summands = g_new(Summand, join->count);
    for (size_t i = 0; i < join->count; i++)
        summands[i] = (Summand){tensor_of(join, i, bias), join->adapters[i].coefficient, i};
    put(join, bias->name, bias->tensor, DTYPE_F32,
        tensor_combine(summands, join->count, join->total / (double)join->count, join->nans,
                       bias->name));
}

/* The alphas of a module, which must be equal. They lie all over the files, so a read checks it. */
typedef struct {
    Blob base;
    GPtrArray *values;
    Dtype *dtypes;
    char *name;
} Alpha;

static void alpha_prefetch(Blob *self, G_GNUC_UNUSED uint64_t len, G_GNUC_UNUSED uint64_t offset)
{
    const GPtrArray *values = ((Alpha *)self)->values;
    for (guint i = 0; i < values->len; i++)
        blob_prefetch(values->pdata[i], sizeof(double), 0);
}

static bool alpha_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    const Alpha *alpha = (Alpha *)self;
    float first = 0;
    alpha_prefetch(self, len, offset);
    for (guint i = 0; i < alpha->values->len; i++) {
        Blob *stored = alpha->values->pdata[i];
        double element;
        if (!blob_read(stored, &element, stored->size, 0, error))
            return false;
        float value = (float)dtype_to_double(alpha->dtypes[i], &element);
        first = i == 0 ? value : first;
        if (value != first)
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: '%s' is %g, but %g in %s; average adapters that have one alpha",
                        stored->name, alpha->name, value, first, self->name);
    }
    memcpy(buf, (char *)&first + offset, len);
    return true;
}

static void alpha_destroy(Blob *self)
{
    Alpha *alpha = (Alpha *)self;
    g_ptr_array_unref(alpha->values);
    g_free(alpha->dtypes);
    g_free(alpha->name);
}

static void keep_alpha(const Join *join, const Weight *weight)
{
    static const BlobOps ops = {
        .read = alpha_read, .prefetch = alpha_prefetch, .destroy = alpha_destroy};
    Alpha *alpha = blob_new_part(sizeof *alpha, &ops, sizeof(float),
                                 tensor_of(join, 0, weight)->storage->bytes);
    alpha->values = blob_array_new();
    alpha->dtypes = g_new(Dtype, join->count);
    alpha->name = g_strdup(weight->name);
    for (size_t i = 0; i < join->count; i++) {
        g_ptr_array_add(alpha->values, tensor_open(tensor_of(join, i, weight)));
        alpha->dtypes[i] = tensor_of(join, i, weight)->dtype;
    }
    put(join, weight->name, weight->tensor, DTYPE_F32, &alpha->base);
}

/* Without one, kohya's loaders take the rank, which is about to grow. */
static void add_alpha(const Join *join, const AdaptedModule *module)
{
    float rank = (float)module->parts[KEY_A]->tensor->shape[0];
    g_autoptr(GBytes) bytes = g_bytes_new(&rank, sizeof rank);
    g_autofree char *name = g_strconcat(module->name, ".alpha", NULL);
    put(join, name, &(Tensor){0}, DTYPE_F32, blob_from_bytes(bytes, name));
}

static bool join_module(const Join *join, const AdaptedModule *module, GError **error)
{
    const Weight *const *parts = module->parts;
    const Weight *alpha = parts[KEY_ALPHA], *bias = parts[KEY_B_BIAS];
    if (parts[KEY_MAGNITUDE])
        return fail(error, CKPT_ERROR_UNSUPPORTED, "'%s' is DoRA's", parts[KEY_MAGNITUDE]->name);
    if ((alpha && (tensor_count(alpha->tensor) != 1 ||
                   dtype_info(alpha->tensor->dtype)->class == DTYPE_COMPLEX)) ||
        (bias && dtype_info(bias->tensor->dtype)->class != DTYPE_REAL))
        return fail(error, CKPT_ERROR_UNSUPPORTED, "'%s' has an odd alpha or bias", module->name);
    bool has_alpha =
        alpha || module->is_kohya || adapter_setting(join->adapters, module->name, "r");
    /* diffusers takes alpha to be the rank. Any other loader has it from somewhere else. */
    if (!has_alpha &&
        (g_str_has_prefix(module->name, "base_model.") || *join->adapters->weights->path))
        return fail(error, CKPT_ERROR_UNSUPPORTED, "no " ADAPTER_CONFIG " gives the rank of '%s'",
                    module->name);
    join_factors(join, parts[KEY_A], 0, 1);
    join_factors(join, parts[KEY_B], 1,
                 has_alpha ? join->total / (double)join->count : join->total);
    if (bias && has_alpha)
        sum_biases(join, bias);
    if (alpha)
        keep_alpha(join, alpha);
    else if (module->is_kohya)
        add_alpha(join, module);
    return true;
}

static bool check_agreement(const Join *join, const AdaptedModule *module, GError **error)
{
    static const char *const keys[] = {
        "r",          "rank_pattern",   "lora_alpha",        "alpha_pattern",
        "use_rslora", "fan_in_fan_out", "layer_replication", "trainable_token_indices"};
    for (size_t k = 0; k < G_N_ELEMENTS(keys); k++) {
        json_object *first = adapter_setting(join->adapters, module->name, keys[k]);
        for (size_t i = 1; i < join->count; i++) {
            json_object *other = adapter_setting(&join->adapters[i], module->name, keys[k]);
            if (!json_object_equal(first, other))
                return fail(error, CKPT_ERROR_UNSUPPORTED, "%s differs between %s and %s", keys[k],
                            join->adapters->name, join->adapters[i].name);
        }
    }
    return true;
}

static bool join_modules(const Join *join, const AdapterKeys *keys, GError **error)
{
    const Adapter *newest = &join->adapters[join->count - 1];
    if (keys->plain->len > 0 && (!newest->settings || newest->is_in_header))
        return fail(error, CKPT_ERROR_UNSUPPORTED, "%s holds more than factors, such as '%s'",
                    newest->name, ((const Weight *)keys->plain->pdata[0])->name);
    const char *checked = NULL; /* A module of the part of the pipeline that was checked last. */
    for (guint i = 0; i < keys->modules->len; i++) {
        const AdaptedModule *module = keys->modules->pdata[i];
        bool is_checked = checked && strncmp(checked, module->name, strcspn(checked, ".") + 1) == 0;
        if ((!is_checked && !check_agreement(join, module, error)) ||
            !join_module(join, module, error))
            return false;
        checked = module->name;
    }
    return true;
}

Weights *adapter_mean(const Adapter *adapters, size_t count, NanLog *nans, GError **error)
{
    g_autoptr(GPtrArray) tables =
        g_ptr_array_new_with_free_func((GDestroyNotify)g_hash_table_unref);
    g_autofree Term *terms = g_new(Term, count);
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        if (!adapter_check_settings(&adapters[i], true, error))
            return NULL;
        terms[i] = (Term){adapters[i].weights, adapters[i].name, adapters[i].coefficient, NULL};
        total += adapters[i].coefficient;
        g_ptr_array_add(tables, weights_by_name(adapters[i].weights));
    }
    /* This is right for all but the factors, and finds the shapes that differ. */
    g_autoptr(Weights) mean = weights_combine(terms, count, nans, error);
    if (!mean)
        return NULL;
    WEIGHTS_FOR_EACH (weight, mean)
        if (weight->holders < count)
            return fail_null(error, CKPT_ERROR_UNSUPPORTED, "only some of the inputs have '%s'",
                             weight->name);
    g_autoptr(Weights) joined = weights_new();
    g_auto(AdapterKeys) keys = {0};
    if (!adapter_keys_read(&keys, adapters[count - 1].weights, error) ||
        !join_modules(&(Join){adapters, count, nans, tables, joined, total}, &keys, error))
        return NULL;
    return weights_override(mean, joined);
}
