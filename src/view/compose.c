/* Applies a view's recipe: to the model, and to each other set of weights that lies beside it. */
#include "view/compose.h"

typedef struct {
    View *view;
    const ViewInput *inputs;
    size_t count;
    const BaseModel *base;
    NanLog *nans;
} Composition;

static GPtrArray *weights_array_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)weights_unref);
}

static double size_of(const Weights *weights)
{
    double size = 0;
    WEIGHTS_FOR_EACH (weight, weights)
        size += (double)(tensor_count(weight->tensor) * dtype_info(weight->tensor->dtype)->size);
    return size;
}

/* Of one set of weights from each input. */
static Weights *plain_mean(const Composition *how, const GPtrArray *sets, GError **error)
{
    if (!how->view->recipe.steps[STAGE_ROOT]->takes_many)
        return weights_ref(sets->pdata[0]);
    g_autofree Term *terms = g_new(Term, sets->len);
    for (guint i = 0; i < sets->len; i++)
        terms[i] =
            (Term){sets->pdata[i], how->inputs[i].checkpoint,
                   recipe_coefficient(&how->view->recipe, i, how->count), how->inputs[i].twin};
    return weights_combine(terms, sets->len, how->nans, error);
}

static Adapter adapter_of(const Composition *how, size_t input, Weights *weights)
{
    Adapter adapter = how->inputs[input].adapter;
    adapter.name = how->inputs[input].checkpoint;
    adapter.weights = weights;
    adapter.coefficient = recipe_coefficient(&how->view->recipe, input, how->count);
    return adapter;
}

static bool joins_adapters(const Composition *how, const GPtrArray *sets)
{
    if (how->count == 1 || how->view->recipe.steps[STAGE_FACTORS])
        return false;
    for (size_t i = 0; i < how->count; i++) {
        Adapter adapter = adapter_of(how, i, sets->pdata[i]);
        if (!how->inputs[i].twin && adapter_is_nonlinear(&adapter))
            return true;
    }
    return false;
}

static Weights *join_adapters(const Composition *how, const GPtrArray *sets, GError **error)
{
    g_autofree Adapter *adapters = g_new(Adapter, how->count);
    for (size_t i = 0; i < how->count; i++) {
        /* A twin is never an adapter. */
        if (how->inputs[i].twin)
            return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                             "%s is no adapter, but another of them is; average steps of one kind",
                             how->inputs[i].checkpoint);
        adapters[i] = adapter_of(how, i, sets->pdata[i]);
    }
    g_autoptr(GError) failure = NULL;
    Weights *mean = adapter_mean(adapters, how->count, how->nans, &failure);
    return mean
               ? mean
               : fail_null(error, failure->code,
                           "no one adapter is the mean of these (%s); read merged/ for the mean of "
                           "the merged models, or factors/ for the mean of each tensor",
                           failure->message);
}

static Blob *json_blob(const View *view, const char *file, json_object *object)
{
    g_autoptr(GBytes) text = json_print(object);
    g_autofree char *name = g_strconcat(view->name, "/", file, NULL);
    return blob_from_bytes(text, name);
}

/* Each adapter is folded in before the mean is taken, unless the mean is that of the factors. */
static Weights *fold_all(const Composition *how, const GPtrArray *sets, GError **error)
{
    g_autoptr(Weights) factors = NULL;
    if (how->view->recipe.steps[STAGE_FACTORS] && !(factors = plain_mean(how, sets, error)))
        return NULL;
    g_autoptr(GPtrArray) changes = weights_array_new();
    for (size_t i = factors ? how->count - 1 : 0; i < how->count; i++) {
        Adapter adapter = adapter_of(how, i, factors ? factors : sets->pdata[i]);
        if (!adapter_check_merge(&adapter, error))
            return NULL;
        if (!how->base)
            return fail_null(error, CKPT_ERROR_UNSUPPORTED, "has no base model");
        Weights *changed = adapter_fold(&adapter, how->base, error);
        if (!changed)
            return NULL;
        g_ptr_array_add(changes, changed);
    }
    if (factors)
        return weights_ref(changes->pdata[0]);
    g_autoptr(Weights) mean = plain_mean(how, changes, error);
    if (!mean)
        return NULL;
    WEIGHTS_FOR_EACH (weight, mean)
        if (weight->holders > 0 && weight->holders < how->count)
            return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                             "only some of the adapters change '%s'; average steps that adapt the "
                             "same modules",
                             weight->name);
    return g_steal_pointer(&mean);
}

static Weights *merge(const Composition *how, const GPtrArray *sets, GError **error)
{
    g_autoptr(Weights) changes = fold_all(how, sets, error);
    if (!changes)
        return NULL;
    if (base_edit_config(how->base, &how->inputs[how->count - 1].adapter, changes))
        how->view->base_config = json_blob(how->view, "config.json", how->base->config);
    return weights_override(how->base->weights, changes);
}

/* Replaces each of `sets` with what the recipe's steps make of it. */
static bool apply_steps(const Composition *how, GPtrArray *sets, GError **error)
{
    for (guint i = sets->len; i-- > 0;) {
        Weights *applied = how->inputs[i].twin
                               ? weights_ref(sets->pdata[sets->len - 1])
                               : recipe_apply(&how->view->recipe, sets->pdata[i], error);
        if (!applied)
            return false;
        weights_unref(sets->pdata[i]);
        sets->pdata[i] = applied;
    }
    return true;
}

static void set_metadata(const Composition *how)
{
    View *view = how->view;
    const ViewInput *newest = &how->inputs[how->count - 1];
    g_autoptr(json_object) settings = view->is_joined && newest->adapter.settings
                                          ? adapter_scale_settings(&newest->adapter, how->count)
                                          : NULL;
    if (settings && !newest->adapter.is_in_header)
        view->adapter_config = json_blob(view, ADAPTER_CONFIG, settings);
    const Value *stored =
        how->base ? state_all_metadata(how->base->weights->state) : view_input_metadata(newest);
    view->metadata = write_metadata(stored, view->is_joined ? how->count : 1,
                                    newest->adapter.is_in_header ? settings : NULL);
}

static bool compose_model(const Composition *how, GError **error)
{
    View *view = how->view;
    g_autoptr(GPtrArray) sets = weights_array_new();
    for (size_t i = 0; i < how->count; i++)
        g_ptr_array_add(sets, weights_ref(how->inputs[i].model.weights));
    if (!apply_steps(how, sets, error))
        return false;
    double needed = how->base ? size_of(how->base->weights) : 0;
    size_t tensors = 0;
    for (guint i = 0; i < sets->len; i++) {
        needed += size_of(sets->pdata[i]);
        tensors += ((const Weights *)sets->pdata[i])->items->len;
    }
    if (tensors == 0)
        return fail(error, CKPT_ERROR_ABSENT, "no tensor is left in it");
    bool is_merged = view->recipe.steps[STAGE_MERGE];
    view->is_joined = !is_merged && joins_adapters(how, sets);
    g_autoptr(Weights) result = (is_merged         ? merge
                                 : view->is_joined ? join_adapters
                                                   : plain_mean)(how, sets, error);
    if (!result)
        return false;
    view->weights = weights_cast(result, view->dtype);
    view->fan_in = (unsigned)MAX(needed / MAX(size_of(view->weights), 1) + 0.5, 1);
    set_metadata(how);
    return true;
}

static Weights *find_counterpart(const GPtrArray *others, const Weights *set)
{
    for (guint i = 0; i < others->len; i++) {
        Weights *other = others->pdata[i];
        if (g_str_equal(other->path, set->path) && !other->place == !set->place &&
            other->items->len == set->items->len)
            return other;
    }
    return NULL;
}

/* NULL if it cannot go through the arithmetic: it is no plain state dict, or the inputs differ. */
static Weights *compose_other(const Composition *how, const GPtrArray *others, const Weights *set)
{
    g_autoptr(GPtrArray) sets = weights_array_new();
    for (size_t i = 0; i < how->count; i++) {
        Weights *counterpart =
            find_counterpart(others->pdata[how->inputs[i].twin ? how->count - 1 : i], set);
        if (!counterpart)
            return NULL;
        g_ptr_array_add(sets, weights_ref(counterpart));
    }
    g_autoptr(Weights) result =
        apply_steps(how, sets, NULL)
            ? (joins_adapters(how, sets) ? join_adapters : plain_mean)(how, sets, NULL)
            : NULL;
    if (!result || result->items->len == 0)
        return NULL;
    WEIGHTS_FOR_EACH (weight, result)
        if (weight->holders > 0 && weight->holders < how->count)
            return NULL;
    return weights_cast(result, how->view->dtype);
}

static bool compose_others(const Composition *how, GError **error)
{
    View *view = how->view;
    g_autoptr(GPtrArray) others = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    for (size_t i = 0; i < how->count; i++) {
        GPtrArray *own = view_input_others(&how->inputs[i], error);
        if (!own)
            return false;
        g_ptr_array_add(others, own);
    }
    bool is_as_stored = view->dtype == DTYPE_UNKNOWN && !view->recipe.steps[STAGE_FILTER] &&
                        !view->recipe.steps[STAGE_RENAME];
    const GPtrArray *newest = others->pdata[how->count - 1];
    for (guint i = 0; i < newest->len; i++) {
        OtherSet set = {.stored = weights_ref(newest->pdata[i]), .is_as_stored = is_as_stored};
        set.result = is_as_stored ? NULL : compose_other(how, others, set.stored);
        g_array_append_val(view->others, set);
    }
    return true;
}

bool view_compose(View *view, const ViewInput *inputs, size_t count, const BaseModel *base,
                  GError **error)
{
    g_autofree const char **names = g_new(const char *, count);
    for (size_t i = 0; i < count; i++)
        names[i] = inputs[i].checkpoint;
    g_autoptr(NanLog) nans = nan_log_new(view->id, view->name, names, count);
    Composition how = {view, inputs, count, base, nans};
    if (!compose_model(&how, error))
        return false;
    if (view->place)
        compose_others(&how, &view->errors[VIEW_CHECKPOINT]);
    return true;
}
