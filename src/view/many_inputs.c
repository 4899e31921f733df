#include "view/many_inputs.h"

#include "format/reader.h"

/* So few are parsed at once, without waiting to see how large the newest is. */
#define FEW_INPUTS 5
#define BYTES_AT_ONCE ((size_t)16 << 20) /* Of parsed inputs. */
/* These count tensors, summed over the inputs. */
#define LEAST_TWINNED 100000
#define LIMIT_PARSED 500000
#define LIMIT_TWINNED 5000000

typedef struct {
    ViewInput *inputs;
    const ViewInput *newest;
    Original *original; /* NULL if no twins are made. */
    ParallelStep find;
    void *data;
    size_t first; /* Of the batch. */
} InputFinding;

/* The model and then its other weights; NULL if those cannot be found or are an adapter's. */
static GPtrArray *list_sets(const ViewInput *input)
{
    g_autoptr(GPtrArray) sets =
        input->model.weights && !input->adapter.settings ? view_input_others(input, NULL) : NULL;
    if (!sets)
        return NULL;
    g_ptr_array_insert(sets, 0, weights_ref(input->model.weights));
    for (guint i = 0; i < sets->len; i++)
        if (adapter_is_nonlinear(&(Adapter){.name = input->checkpoint, .weights = sets->pdata[i]}))
            return NULL;
    return g_steal_pointer(&sets);
}

static bool find_one(size_t index, void *data, GError **error)
{
    const InputFinding *finding = data;
    ViewInput *input = &finding->inputs[finding->first + index];
    if (!finding->find(finding->first + index, finding->data, error))
        return false;
    g_autoptr(GPtrArray) sets = finding->original ? list_sets(input) : NULL;
    Weights *own = input->model.weights, *newest = finding->newest->model.weights;
    if (!sets || state_has_masters(own->state) != state_has_masters(newest->state) ||
        !(input->twin = twin_new(finding->original, sets)))
        return true;
    input->twin_source = g_strdup(state_name(own->state));
    model_clear(&input->model);
    input->model = (Model){.weights = weights_ref(newest)};
    return true;
}

static size_t count_tensors(const ViewInput *input)
{
    return input->model.weights ? input->model.weights->items->len : 0;
}

static bool refuse(const ViewSpec *spec, int limit, const char *which, GError **error)
{
    return fail(error, CKPT_ERROR_LIMIT,
                "%s: its %u checkpoints are past the limit of %d tensors together%s; average fewer "
                "steps",
                spec->name, spec->checkpoints->len, limit, which);
}

bool many_inputs_find(const ViewSpec *spec, ViewInput *inputs, ParallelStep find, void *data,
                      GError **error)
{
    size_t count = spec->checkpoints->len, older = count - 1;
    if (count <= FEW_INPUTS)
        return parallel_for(count, find, data, error);
    if (!find(older, data, error))
        return false;
    size_t parsed = count_tensors(&inputs[older]), each = MAX(parsed, 1);
    g_autoptr(GPtrArray) sets = count * each > LEAST_TWINNED && !spec->recipe.steps[STAGE_MERGE]
                                    ? list_sets(&inputs[older])
                                    : NULL;
    for (guint i = 1; sets && i < sets->len; i++)
        each += ((const Weights *)sets->pdata[i])->items->len;
    if (count * each > LIMIT_TWINNED)
        return refuse(spec, LIMIT_TWINNED, "", error);
    g_autoptr(Original) original = sets ? original_new(sets) : NULL;
    const Weights *newest = inputs[older].model.weights;
    size_t cost = newest ? state_cost(newest->state) : 1;
    InputFinding finding = {inputs, &inputs[older], original, find, data, 0};
    while (finding.first < older) {
        size_t batch = CLAMP(BYTES_AT_ONCE / cost, 1, older - finding.first);
        if (!parallel_for(batch, find_one, &finding, error))
            return false;
        for (; batch > 0; batch--, finding.first++)
            parsed += inputs[finding.first].twin ? 0 : count_tensors(&inputs[finding.first]);
        if (parsed > LIMIT_PARSED)
            return refuse(spec, LIMIT_PARSED,
                          ", for those that are sharded, adapters, or unlike the newest", error);
    }
    return true;
}
