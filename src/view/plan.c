/* Matches the inputs' tensors by name, and decides what each name becomes. */
#include "view/plan.h"

#include "tensor/limits.h"
#include "tensor/ops.h"

/* What an input adds to the memory of a view's tensor: its slice, and the record under that. */
#define INPUT_COST 200

/* One name, across the inputs. */
typedef struct {
    char *name;
    GPtrArray *tensors;    /* From the newest input that has it to the oldest. */
    size_t newest, oldest; /* Those two inputs. */
} Row;

typedef struct {
    const ViewSpec *spec;
    GPtrArray *rows;
    GHashTable *by_name;
} Table;

static void row_free(void *data)
{
    Row *row = data;
    g_free(row->name);
    g_ptr_array_unref(row->tensors);
    g_free(row);
}

char *plan_unwrap(const char *name)
{
    static const char compiled[] = "_orig_mod.";
    static const char *const wrappers[] = {"module.", "_forward_module."};
    GString *plain = g_string_new(NULL);
    while (*name) {
        size_t len = strcspn(name, ".");
        len += name[len] == '.';
        if (!g_str_has_prefix(name, compiled))
            g_string_append_len(plain, name, (gssize)len);
        name += len;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(wrappers); i++) {
        if (g_str_has_prefix(plain->str, wrappers[i])) {
            g_string_erase(plain, 0, (gssize)strlen(wrappers[i]));
            break;
        }
    }
    return g_string_free(plain, false);
}

static bool is_kept(const GPtrArray *trainable, const char *name)
{
    for (guint i = 0; trainable && i < trainable->len; i++) {
        if (g_regex_match(trainable->pdata[i], name, G_REGEX_MATCH_ANCHORED, NULL))
            return true;
    }
    return !trainable;
}

static bool can_mix(Dtype one, Dtype other)
{
    return dtype_info(one)->class == dtype_info(other)->class ||
           (!dtype_is_floating(one) && !dtype_is_floating(other));
}

static void print_form(GString *out, const Tensor *tensor, const ViewInput *input)
{
    g_string_append_printf(out, "%s ", dtype_info(tensor->dtype)->torch);
    shape_print(out, tensor->shape, tensor->rank);
    g_string_append_printf(out, " in %s", input->checkpoint);
}

static bool check_fit(const ViewSpec *spec, const Row *row, const Tensor *tensor, size_t input,
                      GError **error)
{
    const Tensor *newest = row->tensors->pdata[0];
    if (row->oldest == input)
        return fail(
            error, CKPT_ERROR_UNSUPPORTED,
            "%s: two tensors of %s would both be called '%s'; read the view without unwrapped/",
            spec->name, spec->inputs[input].checkpoint, row->name);
    if (tensor_same_shape(tensor, newest) && can_mix(tensor->dtype, newest->dtype))
        return true;
    g_autoptr(GString) forms = g_string_new(NULL);
    print_form(forms, tensor, &spec->inputs[input]);
    g_string_append(forms, " but ");
    print_form(forms, newest, &spec->inputs[row->newest]);
    return fail(error, CKPT_ERROR_UNSUPPORTED,
                "%s: tensor '%s' is %s; average checkpoints in which it has one shape and kind",
                spec->name, row->name, forms->str);
}

static bool add_input(Table *table, size_t input, GError **error)
{
    const ViewSpec *spec = table->spec;
    const Weights *weights = spec->inputs[input].weights;
    for (guint i = 0; i < weights->items->len; i++) {
        const Weight *weight = weights_at(weights, i);
        if (!is_kept(spec->trainable, weight->name))
            continue;
        g_autofree char *name =
            spec->unwrapped ? plan_unwrap(weight->name) : g_strdup(weight->name);
        Row *row = g_hash_table_lookup(table->by_name, name);
        if (row && !check_fit(spec, row, weight->tensor, input, error))
            return false;
        if (!row) {
            if (table->rows->len == LIMIT_TENSORS)
                return fail(error, CKPT_ERROR_LIMIT, "%s: has more than the limit of %d tensors",
                            spec->name, LIMIT_TENSORS);
            row = g_new(Row, 1);
            *row = (Row){
                .name = g_steal_pointer(&name), .tensors = g_ptr_array_new(), .newest = input};
            g_ptr_array_add(table->rows, row);
            g_hash_table_insert(table->by_name, row->name, row);
        }
        row->oldest = input;
        g_ptr_array_add(row->tensors, (void *)weight->tensor);
    }
    return true;
}

/* Two spellings that every input has side by side are two tensors; otherwise they are one. */
static bool check_spellings(const Table *table, GError **error)
{
    const ViewSpec *spec = table->spec;
    g_autoptr(GHashTable) by_plain = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < table->rows->len; i++) {
        Row *row = table->rows->pdata[i];
        g_autofree char *plain = plan_unwrap(row->name);
        const Row *other = g_hash_table_lookup(by_plain, plain);
        if (other && MIN(row->tensors->len, other->tensors->len) < spec->input_count)
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: one tensor is called '%s' in %s but '%s' in %s; read it under "
                        "unwrapped/ to join them",
                        spec->name, row->name, spec->inputs[row->newest].checkpoint, other->name,
                        spec->inputs[other->newest].checkpoint);
        g_hash_table_insert(by_plain, g_steal_pointer(&plain), row);
    }
    return true;
}

Dtype plan_real_dtype(const View *view)
{
    if (view->cast != VIEW_CAST_NONE)
        return view->cast == VIEW_CAST_BF16 ? DTYPE_BF16 : DTYPE_F16;
    return view->kind == VIEW_WEIGHTS ? DTYPE_UNKNOWN : DTYPE_F32;
}

static Dtype result_dtype(const View *view, Dtype stored)
{
    Dtype real = plan_real_dtype(view);
    if (real == DTYPE_UNKNOWN || !dtype_is_floating(stored))
        return stored;
    return dtype_info(stored)->class == DTYPE_COMPLEX ? DTYPE_C64 : real;
}

/* Adds the bytes of input that the tensor needs to *needed. */
static const Value *plan_tensor(View *view, const Row *row, double *needed)
{
    const Tensor *newest = row->tensors->pdata[0];
    Dtype dtype = result_dtype(view, newest->dtype);
    bool is_mean = view->kind == VIEW_AVG && dtype_is_floating(dtype);
    size_t count = is_mean ? row->tensors->len : 1;
    g_autofree const Tensor **ascending = g_new(const Tensor *, count);
    for (size_t i = 0; i < count; i++) {
        ascending[i] = row->tensors->pdata[count - 1 - i];
        *needed += (double)(tensor_count(newest) * dtype_info(ascending[i]->dtype)->size);
    }
    view->cost += count * INPUT_COST;
    Blob *bytes = is_mean ? tensor_mean(ascending, count, dtype) : tensor_convert(newest, dtype);
    return graph_tensor(view->graph,
                        &(Tensor){.dtype = dtype,
                                  .rank = newest->rank,
                                  .shape = newest->shape,
                                  .storage = graph_storage(view->graph, dtype, bytes)});
}

static guint tie_hash(const void *data)
{
    const GPtrArray *tensors = ((const Row *)data)->tensors;
    guint hash = 0;
    for (guint i = 0; i < tensors->len; i++)
        hash = hash * 31 + tensor_hash(tensors->pdata[i]);
    return hash;
}

static gboolean tie_equal(const void *a, const void *b)
{
    const GPtrArray *one = ((const Row *)a)->tensors, *other = ((const Row *)b)->tensors;
    bool tied = one->len == other->len;
    for (guint i = 0; tied && i < one->len; i++)
        tied = tensor_is_tied(one->pdata[i], other->pdata[i]);
    return tied;
}

static void plan_rows(View *view, const GPtrArray *rows)
{
    g_autoptr(GHashTable) planned = g_hash_table_new(tie_hash, tie_equal);
    double needed = 0, size = 0;
    for (guint i = 0; i < rows->len; i++) {
        Row *row = rows->pdata[i];
        const Value *value = g_hash_table_lookup(planned, row);
        if (!value) {
            value = plan_tensor(view, row, &needed);
            size += (double)value->tensor->storage->size;
            g_hash_table_insert(planned, row, (void *)value);
        }
        ViewTensor tensor = {graph_text(view->graph, row->name)->text, value, row->tensors->len};
        g_array_append_val(view->tensors, tensor);
    }
    view->fan_in = needed > size ? (unsigned)(needed / size + 0.5) : 1;
}

bool plan_tensors(View *view, const ViewSpec *spec, GError **error)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(row_free);
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    Table table = {.spec = spec, .rows = rows, .by_name = by_name};
    for (size_t input = spec->input_count; input-- > 0;) {
        if (!add_input(&table, input, error))
            return false;
    }
    if (rows->len == 0)
        return fail(error, CKPT_ERROR_ABSENT, "%s: no tensor is left in it", spec->name);
    if (spec->input_count > 1 && !spec->unwrapped && !check_spellings(&table, error))
        return false;
    plan_rows(view, rows);
    return true;
}
