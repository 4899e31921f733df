#include "format/weights_ops.h"

#include "tensor/deferred.h"
#include "tensor/limits.h"
#include "tensor/ops.h"

/* What an input adds to the memory of a computed tensor: its slice, and the record under that. */
#define INPUT_COST 200
/* In a mean of twins, how many inputs of its tensors are open at a time. */
#define OPEN_INPUTS 100000

Weights *weights_filter(Weights *weights, const GPtrArray *patterns)
{
    Weights *kept = weights_derive(weights);
    WEIGHTS_FOR_EACH (weight, weights) {
        guint i = 0;
        while (i < patterns->len &&
               !g_regex_match(patterns->pdata[i], weight->name, G_REGEX_MATCH_ANCHORED, NULL))
            i++;
        if (i < patterns->len)
            weights_add(kept, *weight);
    }
    return kept;
}

char *weights_unwrap_name(const char *name)
{
    GString *plain = g_string_new(NULL);
    for (size_t len; *name; name += len) {
        len = strcspn(name, ".");
        len += name[len] == '.';
        if (!g_str_has_prefix(name, "_orig_mod."))
            g_string_append_len(plain, name, (gssize)len);
    }
    if (g_str_has_prefix(plain->str, "module.") || g_str_has_prefix(plain->str, "_forward_module."))
        g_string_erase(plain, 0, (gssize)strcspn(plain->str, ".") + 1);
    return g_string_free(plain, false);
}

Weights *weights_unwrap(Weights *weights, GError **error)
{
    g_autoptr(Weights) renamed = weights_derive(weights);
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    WEIGHTS_FOR_EACH (weight, weights) {
        g_autofree char *name = weights_unwrap_name(weight->name);
        if (!g_hash_table_add(taken, (char *)weights_add_as(renamed, name, *weight)))
            return fail_null(
                error, CKPT_ERROR_UNSUPPORTED,
                "two tensors of %s would both be called '%s'; read the view without unwrapped/",
                state_name(weights->state), name);
    }
    return g_steal_pointer(&renamed);
}

static Dtype cast_dtype(Dtype stored, Dtype real)
{
    if (real == DTYPE_UNKNOWN || !dtype_is_floating(stored))
        return stored;
    return dtype_info(stored)->class == DTYPE_COMPLEX ? DTYPE_C64 : real;
}

Weights *weights_cast(const Weights *weights, Dtype dtype)
{
    Weights *cast = weights_new();
    g_autoptr(GHashTable) made = g_hash_table_new(tensor_hash, tensor_is_tied);
    WEIGHTS_FOR_EACH (weight, weights) {
        const Tensor *stored = weight->tensor, *tensor = g_hash_table_lookup(made, stored);
        Dtype type = cast_dtype(stored->dtype, dtype);
        if (!tensor)
            tensor = weights_new_tensor(cast, stored, type, tensor_convert(stored, type));
        g_hash_table_insert(made, (void *)stored, (void *)tensor);
        weights_add(cast, (Weight){weight->name, tensor, .holders = weight->holders});
        graph_charge(cast->graph, MAX(weight->holders, 1) * INPUT_COST);
    }
    return cast;
}

Weights *weights_override(Weights *base, Weights *changes)
{
    Weights *result = weights_derive(base);
    weights_keep(result, changes);
    g_autoptr(GHashTable) unused = weights_by_name(changes);
    WEIGHTS_FOR_EACH (weight, base) {
        const Weight *change = g_hash_table_lookup(unused, weight->name);
        Weight own = *weight;
        own.tensor = change ? change->tensor : weight->tensor;
        own.holders = change ? change->holders : weight->holders;
        g_hash_table_remove(unused, weights_add(result, own));
    }
    WEIGHTS_FOR_EACH (weight, changes)
        if (g_hash_table_contains(unused, weight->name))
            weights_add(result, (Weight){weight->name, weight->tensor, .holders = weight->holders});
    return result;
}

/* One name, across the terms that have it, from the last of them to the first. */
typedef struct {
    const char *name;
    size_t count;
    struct {
        const Tensor *tensor;
        const Term *term;
    } cells[];
} Row;

static bool check_fit(const Row *row, const Tensor *tensor, const Term *term, GError **error)
{
    const Tensor *last = row->cells[0].tensor;
    const DtypeInfo *one = dtype_info(tensor->dtype), *other = dtype_info(last->dtype);
    if (one->class == DTYPE_PACKED || other->class == DTYPE_PACKED)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "tensor '%s' is float4, which means nothing without its scales; average the "
                    "checkpoints from before they were quantized",
                    row->name);
    bool are_whole = !dtype_is_floating(tensor->dtype) && !dtype_is_floating(last->dtype);
    if (tensor_same_shape(tensor, last) && (one->class == other->class || are_whole))
        return true;
    g_autofree char *shape = tensor_shape_text(tensor), *last_shape = tensor_shape_text(last);
    return fail(error, CKPT_ERROR_UNSUPPORTED,
                "tensor '%s' is %s %s in %s but %s %s in %s; average checkpoints in which it has "
                "one shape and kind",
                row->name, one->torch, shape, term->name, other->torch, last_shape,
                row->cells[0].term->name);
}

static bool fill_rows(GPtrArray *rows, const Term *terms, size_t count, GError **error)
{
    g_autoptr(GHashTable) numbers = g_hash_table_new(g_str_hash, g_str_equal); /* From 1. */
    for (const Term *term = terms + count; term-- > terms;) {
        if (term->twin)
            continue;
        WEIGHTS_FOR_EACH (weight, term->weights) {
            guint number = GPOINTER_TO_UINT(g_hash_table_lookup(numbers, weight->name));
            if (number == 0) {
                g_ptr_array_add(rows, g_memdup2(&(Row){weight->name, 0}, sizeof(Row)));
                g_hash_table_insert(numbers, (char *)weight->name,
                                    GUINT_TO_POINTER(number = rows->len));
            }
            Row *row = rows->pdata[number - 1];
            if (row->count > 0 && !check_fit(row, weight->tensor, term, error))
                return false;
            rows->pdata[number - 1] = row =
                g_realloc(row, sizeof *row + (row->count + 1) * sizeof *row->cells);
            row->cells[row->count].tensor = weight->tensor;
            row->cells[row->count++].term = term;
        }
        if (rows->len > LIMIT_TENSORS)
            return fail(error, CKPT_ERROR_LIMIT, "has more than the limit of %d tensors",
                        LIMIT_TENSORS);
    }
    return true;
}

/* Two spellings that every term has side by side are two tensors; otherwise they are one. */
static bool check_spellings(const GPtrArray *rows, size_t count, GError **error)
{
    g_autoptr(GHashTable) by_plain = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < rows->len; i++) {
        Row *row = rows->pdata[i];
        g_autofree char *plain = weights_unwrap_name(row->name);
        const Row *other = g_hash_table_lookup(by_plain, plain);
        if (other && MIN(row->count, other->count) < count)
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "one tensor is called '%s' in %s but '%s' in %s; read it under unwrapped/ "
                        "to join them",
                        row->name, row->cells[0].term->name, other->name,
                        other->cells[0].term->name);
        g_hash_table_insert(by_plain, g_steal_pointer(&plain), row);
    }
    return true;
}

static guint row_hash(const void *data)
{
    const Row *row = data;
    guint hash = 0;
    for (size_t i = 0; i < row->count; i++)
        hash = hash * 31 + tensor_hash(row->cells[i].tensor);
    return hash;
}

static gboolean rows_are_tied(const void *a, const void *b)
{
    const Row *one = a, *other = b;
    bool tied = one->count == other->count;
    for (size_t i = 0; tied && i < one->count; i++)
        tied = tensor_is_tied(one->cells[i].tensor, other->cells[i].tensor);
    return tied;
}

/* What the tensors of a mean are made from. With twins, it lives as long as they do. */
typedef struct {
    Term *terms;
    size_t count, twins;
    GPtrArray *rows; /* They have no cells for the twins. */
    NanLog *nans;
} Plan;

static Plan *plan_new(const Term *terms, size_t count, NanLog *nans)
{
    Plan *plan = g_new(Plan, 1);
    *plan = (Plan){g_memdup2(terms, count * sizeof *terms), count, 0,
                   g_ptr_array_new_with_free_func(g_free), nan_log_ref(nans)};
    for (const Term *term = terms; term < terms + count; term++) {
        weights_ref((Weights *)term->weights);
        plan->twins += term->twin && twin_ref(term->twin);
    }
    return plan;
}

static void plan_free(void *data)
{
    Plan *plan = data;
    for (const Term *term = plan->terms; term < plan->terms + plan->count; term++) {
        weights_unref((Weights *)term->weights);
        twin_unref(term->twin);
    }
    g_ptr_array_unref(plan->rows);
    nan_log_unref(plan->nans);
    g_free(plan->terms);
    g_free(plan);
}

static size_t count_twins(const Plan *plan, const Row *row)
{
    return row->cells[0].term == &plan->terms[plan->count - 1] ? plan->twins : 0;
}

static Blob *open_row(const void *key, void *data)
{
    const Row *row = key;
    const Plan *plan = data;
    size_t twins = count_twins(plan, row), count = 0, found = 0, cell = row->count;
    g_autofree Summand *summands = g_new(Summand, row->count + twins);
    g_autofree TwinTensor *others = g_new(TwinTensor, twins + 1);
    double divisor = 0;
    for (const Term *term = plan->terms; cell > 0; term++) {
        const Tensor *tensor = NULL;
        if (term->twin && twins > 0) {
            twin_find(term->twin, row->cells[0].tensor, &others[found]);
            tensor = &others[found++].tensor;
        } else if (row->cells[cell - 1].term == term) {
            tensor = row->cells[--cell].tensor;
        } else {
            continue;
        }
        summands[count++] = (Summand){tensor, term->coefficient, term - plan->terms};
        divisor += term->coefficient;
    }
    Blob *mean = tensor_combine(summands, count, divisor, plan->nans, row->name);
    while (found > 0)
        blob_unref(others[--found].storage.bytes);
    return mean;
}

static const Tensor *combine_row(Weights *mean, const Row *row, Plan *plan, DeferredSet *deferred)
{
    const Tensor *last = row->cells[0].tensor;
    Dtype dtype = cast_dtype(last->dtype, DTYPE_F32);
    uint64_t size = tensor_count(last) * dtype_info(dtype)->size;
    Blob *bytes = !dtype_is_floating(dtype) ? tensor_open(last)
                  : plan->twins > 0 ? deferred_new(deferred, row, size, last->storage->bytes)
                                    : open_row(row, plan);
    return weights_new_tensor(mean, last, dtype, bytes);
}

Weights *weights_combine(const Term *terms, size_t count, NanLog *nans, GError **error)
{
    Plan *plan = plan_new(terms, count, nans);
    g_autoptr(DeferredSet) deferred =
        deferred_set_new(open_row, plan, plan_free, OPEN_INPUTS / MAX(count, 1));
    GPtrArray *rows = plan->rows;
    if (!fill_rows(rows, plan->terms, count, error) ||
        !check_spellings(rows, count - plan->twins, error))
        return NULL;
    Weights *mean = weights_new();
    g_autoptr(GHashTable) made = g_hash_table_new(row_hash, rows_are_tied);
    for (guint i = 0; i < rows->len; i++) {
        Row *row = rows->pdata[i];
        const Tensor *tensor = g_hash_table_lookup(made, row);
        tensor = tensor ? tensor : combine_row(mean, row, plan, deferred);
        g_hash_table_insert(made, row, (void *)tensor);
        weights_add(mean,
                    (Weight){row->name, tensor, .holders = row->count + count_twins(plan, row)});
    }
    return mean;
}
