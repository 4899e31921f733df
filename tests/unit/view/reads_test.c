/* However a view is read, and whatever fails on the way, it gives the same bytes or an error. */
#include "format/fixtures.h"
#include "tensor/kernels.h"
#include "tensor/ops.h"

/* The shapes depend on `seed` alone; the types, layouts and values on `rand`. */
static State *random_model(uint32_t seed, GRand *rand)
{
    g_autoptr(GRand) shapes = g_rand_new_with_seed(seed);
    Graph *graph = graph_new();
    Value *dict = graph_value(graph, VALUE_DICT);
    for (char name[] = "a"; name[0] < 'h'; name[0]++) {
        uint64_t longest = name[0] == 'a' ? 250 : 9;
        uint64_t shape[2] = {g_rand_int_range(shapes, 0, (int)longest),
                             g_rand_int_range(shapes, 1, (int)longest)};
        Dtype dtype = g_rand_int_range(shapes, 0, 4)
                          ? g_rand_int_range(rand, DTYPE_F64, DTYPE_C128)
                          : g_rand_int_range(rand, DTYPE_I64, DTYPE_F4_PAIR);
        Tensor tensor = {.dtype = dtype,
                         .rank = name[0] == 'a' ? 2 : g_rand_int_range(shapes, 0, 3),
                         .shape = shape};
        const uint64_t transposed[] = {1, shape[0]};
        if (tensor.rank == 2 && shape[0] > 0 && g_rand_boolean(rand))
            tensor.strides = transposed;
        tensor.storage = graph_storage(
            graph, dtype, fixture_random(rand, tensor_count(&tensor) * dtype_info(dtype)->size));
        graph_put(graph, dict, graph_text(graph, name), graph_tensor(graph, &tensor));
    }
    return state_new(graph, dict, NULL, "model", NULL);
}

static void assert_any_read_agrees(Blob *file, GRand *rand)
{
    g_autoptr(GBytes) whole = fixture_read(file);
    for (int i = 0; i < 30; i++) {
        size_t start = g_rand_int_range(rand, 0, (int)file->size), skew = i % 4;
        size_t len = g_rand_int_range(rand, 1, 2 << g_rand_int_range(rand, 0, 18));
        len = MIN(len, file->size - start);
        g_autofree char *buf = g_malloc(skew + len);
        cr_assert(blob_read(file, buf + skew, len, start, NULL));
        cr_assert_eq(memcmp(buf + skew, (const char *)g_bytes_get_data(whole, NULL) + start, len),
                     0);
    }
}

static void assert_aligned(Blob *file)
{
    g_autoptr(State) state = state_open_file(file, NULL);
    cr_assert_eq(value_count(state_root(state)), 7);
    for (size_t i = 0; i < 7; i++) {
        const Tensor *tensor = value_tensor(value_item(state_root(state), i));
        cr_assert_eq(tensor->start % dtype_info(tensor->dtype)->size, 0);
    }
}

Test(reads, any_reads_of_random_models_give_the_same_bytes)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(6);
    for (uint32_t seed = 0; seed < 45; seed++) {
        static const char *const roots[] = {"weights", "fp32", "avg"};
        static const char *const casts[] = {NULL, "bf16", "fp16"};
        g_autofree char *steps = g_strjoin("/", roots[seed % 3], casts[seed / 3 % 3], NULL);
        g_autoptr(GPtrArray) states = g_ptr_array_new_with_free_func((GDestroyNotify)state_unref);
        for (int n = seed % 3 == 2 ? g_rand_int_range(rand, 1, 12) : 1; n > 0; n--)
            g_ptr_array_add(states, random_model(seed, rand));
        g_autoptr(View) view = fixture_view(steps, (State **)states->pdata, states->len, NULL);
        for (ViewFormat format = 0; format < VIEW_FORMATS; format++) {
            g_autoptr(Blob) file = view_file(view, format, NULL);
            assert_any_read_agrees(file, rand);
            assert_aligned(file);
        }
    }
}

Test(reads, a_mean_of_many_types_adds_in_order)
{
    enum { INPUTS = 21 };
    const uint64_t count = 20000;
    g_autoptr(GRand) rand = g_rand_new_with_seed(7);
    g_autoptr(Graph) graph = graph_new();
    Summand summands[INPUTS] = {0};
    g_autofree double *sums = g_new0(double, count);
    for (size_t n = 0; n < INPUTS; n++) {
        Dtype dtype = n == 10 ? DTYPE_F64 : n % 2 ? DTYPE_F32 : DTYPE_BF16;
        size_t width = dtype_info(dtype)->size;
        Blob *bytes = fixture_random(rand, count * width);
        g_autoptr(GBytes) stored = fixture_read(bytes);
        for (size_t i = 0; i < count; i++)
            sums[i] +=
                dtype_to_double(dtype, (const char *)g_bytes_get_data(stored, NULL) + i * width);
        summands[n].coefficient = 1;
        summands[n].tensor =
            graph_tensor(graph, &(Tensor){.dtype = dtype,
                                          .rank = 1,
                                          .shape = &count,
                                          .storage = graph_storage(graph, dtype, bytes)})
                ->tensor;
    }
    g_autoptr(Blob) mean = tensor_combine(summands, INPUTS, INPUTS, NULL, NULL);
    g_autoptr(GBytes) bytes = fixture_read(mean);
    const uint32_t *got = g_bytes_get_data(bytes, NULL);
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++)
        wrong += got[i] != float_to_bits(mean_from_sum(sums[i], INPUTS));
    cr_assert_eq(wrong, 0);
}

Test(reads, a_mean_asks_for_every_input_before_it_waits_for_one)
{
    const uint64_t count = 1000;
    g_autoptr(Blob) wide = probe_new(blob_zeros(8 * count));
    g_autoptr(Blob) narrow = probe_new(blob_zeros(2 * count));
    const Tensor *tensors[] = {
        &(Tensor){
            .dtype = DTYPE_F64, .rank = 1, .shape = &count, .storage = &(Storage){.bytes = wide}},
        &(Tensor){.dtype = DTYPE_F16,
                  .rank = 1,
                  .shape = &count,
                  .storage = &(Storage){.bytes = narrow}}};
    g_autoptr(Blob) mean =
        tensor_combine((Summand[]){{tensors[0], 1, 0}, {tensors[1], 1, 1}}, 2, 2, NULL, NULL);
    probe(wide)->fail_at = 1;
    cr_assert_null(blob_read_bytes(mean, 40, 402, NULL));
    cr_assert(probe(wide)->hint_start == 800 && probe(wide)->hint_end == 888);
    cr_assert(probe(narrow)->hint_start == 200 && probe(narrow)->hint_end == 222);
}

static GBytes *read_view(Blob *source, ViewFormat format, GError **error)
{
    g_autoptr(State) state =
        state_check_file(source, error) ? state_open_file(source, error) : NULL;
    if (!state)
        return NULL;
    g_autoptr(View) view = fixture_view("avg", (State *[]){state, state}, 2, error);
    g_autoptr(Blob) file = view ? view_file(view, format, error) : NULL;
    return file ? blob_read_all(file, SIZE_MAX, error) : NULL;
}

static void fail_each_read(Blob *source, ViewFormat format, CkptError failure)
{
    g_autoptr(GBytes) want = read_view(source, format, NULL);
    for (size_t n = 2;; n++) {
        g_autoptr(Blob) flaky = probe_new(blob_ref(source));
        probe(flaky)->fail_at = n / 2;
        probe(flaky)->for_good = n % 2;
        probe(flaky)->failure = failure;
        GError *error = NULL;
        g_autoptr(GBytes) first = read_view(flaky, format, &error);
        if (probe(flaky)->reads < n / 2)
            break;
        cr_assert_null(first);
        assert_error(&error, failure, "made to fail");
        probe(flaky)->fail_at = 0;
        g_autoptr(GBytes) second = read_view(flaky, format, NULL);
        cr_assert(second && g_bytes_equal(second, want));
    }
}

Test(reads, a_failure_of_any_read_is_passed_on_and_forgotten)
{
    g_autoptr(GPtrArray) sources = blob_array_new();
    g_ptr_array_add(sources, fixture_sample("exp2/checkpoint-400.pth"));
    g_ptr_array_add(sources, fixture_sample("exp1/000200/model.safetensors"));
    g_ptr_array_add(sources, fixture_legacy(BYTES("}" TEXT("\1", "w") VECTOR "s.")));
    for (guint i = 0; i < sources->len; i++) {
        fail_each_read(sources->pdata[i], VIEW_SAFETENSORS, CKPT_ERROR_IO);
        fail_each_read(sources->pdata[i], VIEW_CHECKPOINT, CKPT_ERROR_WOULD_BLOCK);
    }
}
