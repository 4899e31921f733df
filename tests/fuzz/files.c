/* One checkpoint, in a file or in shards, from its bytes to every file of a view and back. */
#include "fuzz.h"

#include "base/request.h"
#include "checkpoint/conventions.h"
#include "checkpoint/model/ema_names.h"
#include "format/weights.h"
#include "shards/orbax/crc32c.h"
#include "shards/shards.h"
#include "view/native_files.h"

#define MAX_COMPARED 12

/* One element at a time, as plainly as it can be done. NULL after a verdict. */
static GBytes *gather(const Tensor *tensor)
{
    size_t width = dtype_info(tensor->dtype)->size, count = tensor_count(tensor);
    g_autofree char *bytes = g_malloc(count * width);
    GError *error = NULL;
    for (size_t i = 0; i < count; i++) {
        uint64_t offset = tensor->strides ? 0 : i, rest = i;
        for (unsigned axis = tensor->rank; tensor->strides && axis-- > 0;) {
            offset += rest % tensor->shape[axis] * tensor->strides[axis];
            rest /= tensor->shape[axis];
        }
        offset = tensor->start + offset * width;
        require(offset + width <= tensor->storage->bytes->size);
        if (!fuzz_judge(blob_read(tensor->storage->bytes, bytes + i * width, width, offset, &error),
                        &error))
            return NULL;
    }
    return g_bytes_new_take(g_steal_pointer(&bytes), count * width);
}

static void compare(const Weights *source, const Value *written)
{
    require(value_count(written) == source->items->len);
    for (size_t i = 0; i < MIN(source->items->len, MAX_COMPARED); i++) {
        const Weight *weight = weights_at(source, i);
        const Tensor *copy = value_tensor(value_get(written, weight->name));
        require(copy && tensor_same_shape(copy, weight->tensor));
        bool is_widened = copy->dtype != weight->tensor->dtype;
        require(!is_widened || state_has_masters(source->state));
        if (is_widened || tensor_count(copy) > 64)
            continue;
        g_autoptr(GBytes) want = gather(weight->tensor);
        g_autoptr(GBytes) got = gather(copy);
        require(want && got && g_bytes_equal(want, got));
    }
}

/* What a view writes must parse. `source` is NULL unless it must also hold just those tensors. */
static void check_written(View *view, ViewFormat format, const Weights *source)
{
    GError *error = NULL;
    g_autoptr(Blob) file = view_file(view, format, &error);
    if (!fuzz_judge(file, &error) || !fuzz_sample(file) || file->size > FUZZ_SMALL)
        return;
    g_autoptr(GBytes) bytes = blob_read_all(file, FUZZ_SMALL, &error);
    if (!fuzz_judge(bytes, &error))
        return;
    g_autoptr(Blob) copy = blob_from_bytes(bytes, "written");
    g_autoptr(State) state = state_open_file(copy, &error);
    g_assert_no_error(error);
    if (source)
        compare(source, state_root(state));
}

static int sample_file(G_GNUC_UNUSED void *path, void *file, G_GNUC_UNUSED void *data)
{
    return !fuzz_sample(file);
}

/* Keras's file keeps its size. */
static void check_native(View *view)
{
    GError *error = NULL;
    State *state = view->place->state;
    bool is_keras = state_framework(state) == FRAMEWORK_KERAS;
    g_autoptr(Blob) file = NULL;
    if ((!is_keras && state_framework(state) != FRAMEWORK_JAX) ||
        !fuzz_judge(native_lookup(view, is_keras ? KERAS_WEIGHTS_FILE : ORBAX_FOLDER "/_METADATA",
                                  &file, &error),
                    &error))
        return;
    require(!is_keras ||
            file->size == value_get(state_files(state), KERAS_WEIGHTS_FILE)->storage->size);
    g_tree_foreach(view->native_files, sample_file, NULL);
}

static bool is_large(const Weights *weights)
{
    for (guint i = 0; i < weights->items->len; i++)
        if (tensor_count(weights_at(weights, i)->tensor) > FUZZ_SMALL)
            return true;
    return false;
}

static void check_view(Weights *weights, unsigned choice)
{
    static const char *const roots[] = {"weights", "fp32", "avg"};
    static const char *const casts[] = {"", "bf16", "fp16"};
    const ViewInput inputs[] = {{"one", 1, .model = {weights, weights, NULL}},
                                {"two", 2, .model = {weights, weights, NULL}}};
    ViewSpec spec = {.name = "view"};
    bool is_plain = choice % 2 == 0;
    recipe_add(&spec.recipe, roots[is_plain ? 0 : choice / 2 % 3]);
    if (!is_plain) {
        recipe_add(&spec.recipe, casts[choice / 6 % 3]);
        recipe_add(&spec.recipe, choice / 18 % 2 ? "unwrapped" : "");
    }
    GError *error = NULL;
    size_t count = spec.recipe.steps[STAGE_ROOT]->takes_many ? 2 : 1;
    g_autoptr(View) view = view_new(&spec, "view", inputs, count, NULL, &error);
    /* Each read of a large broadcast tensor fills a whole block, so few of them are read. */
    if (!fuzz_judge(view, &error) || (is_large(weights) && choice / 36 % 64 != 0))
        return;
    check_written(view, VIEW_SAFETENSORS, is_plain ? weights : NULL);
    check_written(view, VIEW_STATE_DICT, is_plain ? weights : NULL);
    check_written(view, VIEW_CHECKPOINT, NULL);
    check_native(view);
}

/* An adapter's settings are in its header, and its base is what lies under "base." there. */
static void check_adapter(Weights *weights, const char *modifier)
{
    GError *error = NULL;
    g_autoptr(Weights) factors = weights_strip_prefix(weights, "adapter.");
    g_autoptr(Weights) stored = weights_strip_prefix(weights, "base.");
    ViewInput input = {"one", 1, {factors, NULL, NULL}, .adapter = {.name = "one"}};
    const Value *metadata = state_all_metadata(weights->state);
    if (!fuzz_judge(adapter_read_settings(&input.adapter, NULL, NULL, metadata, &error), &error))
        return;
    g_autoptr(json_object) settings = input.adapter.settings;
    g_autoptr(json_object) config = json_object_new_object();
    input.adapter.is_in_header = !value_text(value_get(state_all_metadata(weights->state), "peft"));
    ViewSpec spec = {.name = "view"};
    recipe_add(&spec.recipe, "avg");
    const BaseModel *base =
        recipe_add(&spec.recipe, modifier) ? &(BaseModel){"base", stored, config} : NULL;
    g_autoptr(View) view = view_new(&spec, "view", (ViewInput[]){input, input}, 2, base, &error);
    if (fuzz_judge(view, &error) && !is_large(weights))
        check_written(view, VIEW_SAFETENSORS, NULL);
}

static void check_ema(Weights *model)
{
    g_autoptr(GPtrArray) others = weights_find_others(model, NULL);
    for (guint i = 0; others && i < others->len; i++) {
        Weights *set = others->pdata[i];
        g_autoptr(Weights) aligned = set->items->len > 0 ? ema_align(model, set, NULL) : NULL;
        require(!aligned || aligned == set || aligned->items->len == model->items->len);
    }
    InnerEma inner;
    if (!ema_split(model, &inner))
        return;
    require(inner.aligned->items->len == inner.model->items->len);
    weights_unref(inner.model);
    weights_unref(inner.stored);
    weights_unref(inner.aligned);
}

static void check_state(State *state, unsigned choice)
{
    GError *error = NULL;
    state_has_optimizer(state);
    for (size_t i = 0; i < value_count(state_root(state)); i++) {
        double number;
        value_number(value_item(state_root(state), i), &number, &error);
        fuzz_judge(!error, &error);
    }
    const WeightsQuery queries[] = {{.known = weights_keys, .guess = true, .option = "--key"},
                                    {.known = ema_keys, .option = "--key"}};
    for (size_t i = 0; i < G_N_ELEMENTS(queries); i++) {
        g_autoptr(Weights) weights = weights_find(state, &queries[i], &error);
        if (!fuzz_judge(weights, &error))
            continue;
        check_view(weights, choice);
        check_ema(weights);
        check_adapter(weights, "");
        check_adapter(weights, "merged");
    }
}

void fuzz_file(GBytes *input)
{
    GError *error = NULL;
    g_autoptr(Blob) file = blob_from_bytes(input, "file");
    bool is_whole = fuzz_judge(state_check_file(file, &error), &error);
    g_autoptr(State) state = state_open_file(file, &error);
    if (!fuzz_judge(state, &error))
        return;
    require(is_whole);
    check_state(state, g_bytes_hash(input));
}

static State *check_and_open(const ShardFormat *format, Dir *dir, const Listing *listing,
                             GError **error)
{
    return format->check(dir, listing, error) ? shards_open_masters(format, dir, listing, error)
                                              : NULL;
}

void fuzz_shards(GBytes *input)
{
    g_autoptr(Dir) dir = bundle_open(input);
    g_autoptr(Listing) listing = dir_list(dir, NULL);
    const ShardFormat *format = shards_detect(listing);
    if (!format)
        return;
    GError *error = NULL;
    /* So that this thread does it all, unless something must be decompressed. */
    context_get()->nonblocking = true;
    g_autoptr(State) state = check_and_open(format, dir, listing, &error);
    context_get()->nonblocking = false;
    if (error_is(error, CKPT_ERROR_WOULD_BLOCK)) {
        g_clear_error(&error);
        state = check_and_open(format, dir, listing, &error);
    }
    if (fuzz_judge(state, &error))
        check_state(state, g_bytes_hash(input));
}

/* Each of OCDBT's manifests and nodes gets its checksum, so that a mutation reaches the parser. */
void fuzz_orbax(GBytes *input)
{
    size_t size;
    const void *given = g_bytes_get_data(input, &size);
    uint8_t *bytes = g_memdup2(given, size);
    for (size_t at = 0; at + 16 <= size; at++) {
        uint64_t len;
        memcpy(&len, bytes + at + 4, sizeof len);
        if (memcmp(bytes + at, "\x0c\xdb", 2) == 0 && len >= 16 && len <= size - at)
            memcpy(bytes + at + len - 4, &(uint32_t){crc32c(bytes + at, len - 4)}, 4);
    }
    g_autoptr(GBytes) mended = g_bytes_new_take(bytes, size);
    fuzz_shards(mended);
}

void fuzz_pickle(GBytes *input)
{
    g_autoptr(GBytes) file = bundle_torch_file(input);
    fuzz_file(file);
}
