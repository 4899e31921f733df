#include "format/fixtures.h"
#include "tensor/low_rank.h"

#include <math.h>

typedef struct {
    const Tensor *tensor;
    const float *at;
} Matrix;

static Matrix random_matrix(Graph *graph, GRand *rand, uint64_t rows, uint64_t columns)
{
    float *floats = graph_alloc(graph, rows * columns * sizeof *floats);
    for (size_t i = 0; i < rows * columns; i++)
        floats[i] = (float)g_rand_double_range(rand, -1, 1);
    Blob *bytes = probe_new(fixture_blob(floats, rows * columns * sizeof *floats));
    Tensor tensor = {.dtype = DTYPE_F32,
                     .rank = 2,
                     .shape = (const uint64_t[]){rows, columns},
                     .storage = graph_storage(graph, DTYPE_F32, bytes)};
    return (Matrix){graph_tensor(graph, &tensor)->tensor, floats};
}

static void assert_any_read_agrees(Blob *blob, const char *whole, GRand *rand)
{
    for (int i = 0; i < 12; i++) {
        size_t start = g_rand_int_range(rand, 0, (int)blob->size), skew = i % 4;
        size_t len = g_rand_int_range(rand, 1, 3000);
        len = MIN(len, blob->size - start);
        g_autofree char *buf = g_malloc(skew + len);
        cr_assert(blob_read(blob, buf + skew, len, start, NULL));
        cr_assert_eq(memcmp(buf + skew, whole + start, len), 0);
    }
}

static void check(size_t out, size_t in, size_t rank, bool transposed, bool dora)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(9);
    g_autoptr(Graph) graph = graph_new();
    Matrix w = random_matrix(graph, rand, transposed ? in : out, transposed ? out : in);
    Matrix a = random_matrix(graph, rand, rank, in), b = random_matrix(graph, rand, out, rank);
    Matrix m = random_matrix(graph, rand, out, 1);
    g_autoptr(Blob) blob = low_rank_new(
        &(LowRank){w.tensor, a.tensor, b.tensor, 0.3, transposed, dora ? m.tensor : NULL});
    g_autoptr(GBytes) bytes = fixture_read(blob);
    const float *got = g_bytes_get_data(bytes, NULL);
    g_autofree double *row = g_new(double, in);
    double worst = 0;
    for (size_t i = 0; i < out; i++) {
        double squares = 0;
        for (size_t j = 0; j < in; j++) {
            row[j] = w.at[transposed ? j * out + i : i * in + j];
            for (size_t k = 0; k < rank; k++)
                row[j] += 0.3 * b.at[i * rank + k] * a.at[k * in + j];
            squares += row[j] * row[j];
        }
        double scale = dora ? m.at[i] / sqrt(squares) : 1;
        for (size_t j = 0; j < in; j++)
            worst = fmax(worst, fabs(got[transposed ? j * out + i : i * in + j] - row[j] * scale));
    }
    cr_assert_lt(worst, 2e-5, "%zu x %zu at rank %zu is off by %g", out, in, rank, worst);
    assert_any_read_agrees(blob, (const char *)got, rand);
}

/* The last two have more of one factor than a read holds at once. */
Test(low_rank, any_range_of_any_shape_is_the_sum)
{
    static const size_t shapes[][3] = {{1, 1, 1},    {5, 1, 2},     {1, 7, 3},    {37, 301, 1},
                                       {40, 40, 16}, {2, 9000, 33}, {9000, 2, 33}};
    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++)
        for (int way = 0; way < 4; way++)
            check(shapes[i][0], shapes[i][1], shapes[i][2], way & 1, way & 2);
}

Test(low_rank, a_range_reads_only_that_range_of_the_base)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(10);
    g_autoptr(Graph) graph = graph_new();
    Matrix w = random_matrix(graph, rand, 300, 200);
    Matrix a = random_matrix(graph, rand, 4, 200), b = random_matrix(graph, rand, 300, 4);
    g_autoptr(Blob) blob = low_rank_new(&(LowRank){w.tensor, a.tensor, b.tensor, 1, false, NULL});
    probe(a.tensor->storage->bytes)->fail_at = 1;
    cr_assert_null(blob_read_bytes(blob, 400, 100000, NULL));
    g_autoptr(GBytes) part = blob_read_bytes(blob, 400, 100000, NULL);
    cr_assert(part && probe(w.tensor->storage->bytes)->bytes_read == 800);
}
