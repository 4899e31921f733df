#include "tensor/kernels.h"

#include <glib.h>

/* The sums of this many elements stay in the first-level cache. */
#define BLOCK 256

static void from_f16(float *restrict out, const uint16_t *restrict in, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = float_from_f16(in[i]);
}

static void from_bf16(float *restrict out, const uint16_t *restrict in, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = float_from_bf16(in[i]);
}

static void to_f16(uint16_t *restrict out, const float *restrict in, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = f16_from_float(in[i]);
}

static void to_bf16(uint16_t *restrict out, const float *restrict in, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = bf16_from_float(in[i]);
}

static void add(double *sum, Addends addends, size_t count)
{
    for (size_t row = 0; row < addends.count; row++) {
        const float *in = addends.rows[row];
        for (size_t i = 0; i < count; i++)
            sum[i] += in[i];
    }
}

static void add_scaled(double *sum, const float *row, double factor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum[i] += factor * row[i];
}

/* Whole blocks are loops of a fixed length, which compilers vectorise for any processor. */
static bool mean(float *out, const double *sum, Addends addends, double divisor, size_t count)
{
    size_t at = 0;
    for (; count - at >= BLOCK; at += BLOCK) {
        double block[BLOCK];
        for (size_t i = 0; i < BLOCK; i++)
            block[i] = sum ? sum[at + i] : EMPTY_SUM;
        for (size_t row = 0; row < addends.count; row++) {
            for (size_t i = 0; i < BLOCK; i++)
                block[i] += addends.rows[row][at + i];
        }
        for (size_t i = 0; i < BLOCK; i++)
            out[at + i] = mean_from_sum(block[i], divisor);
    }
    for (; at < count; at++)
        out[at] = mean_from_sum(sum_at(sum ? sum[at] : EMPTY_SUM, addends, at), divisor);
    int has_nan = 0;
    for (size_t i = 0; i < count; i++)
        has_nan |= isnan(out[i]);
    return has_nan;
}

static void add_product(float *out, Product product, size_t count)
{
    enum { WIDTH = 32 };
    size_t at = 0;
    for (; count - at >= WIDTH; at += WIDTH) {
        float sums[WIDTH] = {0};
        for (size_t k = 0; k < product.depth; k++) {
            const float *right = product.right + k * product.stride + at;
            for (size_t i = 0; i < WIDTH; i++)
                sums[i] += product.left[k] * right[i];
        }
        for (size_t i = 0; i < WIDTH; i++)
            out[at + i] = isnan(out[at + i] + sums[i]) ? NAN : out[at + i] + sums[i];
    }
    for (; at < count; at++)
        out[at] = plus_product_at(out[at], product, at);
}

const Kernels kernels_portable = {.from_f16 = from_f16,
                                  .from_bf16 = from_bf16,
                                  .to_f16 = to_f16,
                                  .to_bf16 = to_bf16,
                                  .add = add,
                                  .add_scaled = add_scaled,
                                  .mean = mean,
                                  .add_product = add_product};

const Kernels *kernels_best(void)
{
    static const Kernels *best;
    if (g_once_init_enter(&best)) {
        const Kernels *avx2 = kernels_avx2();
        g_once_init_leave(&best, avx2 ? avx2 : &kernels_portable);
    }
    return best;
}

/* The value of each of the 256 codes of an 8-bit type. */
static const float *byte_table(Dtype dtype)
{
    static float *tables[DTYPE_UNKNOWN];
    if (g_once_init_enter(&tables[dtype])) {
        float *table = g_new(float, 256);
        for (unsigned code = 0; code < 256; code++)
            table[code] = (float)dtype_to_double(dtype, &(uint8_t){code});
        g_once_init_leave(&tables[dtype], table);
    }
    return tables[dtype];
}

void kernels_to_float(const Kernels *kernels, float *out, const void *in, Dtype dtype, size_t count)
{
    if (dtype == DTYPE_F32) {
        memcpy(out, in, count * sizeof *out);
    } else if (dtype == DTYPE_F16) {
        kernels->from_f16(out, in, count);
    } else if (dtype == DTYPE_BF16) {
        kernels->from_bf16(out, in, count);
    } else if (dtype == DTYPE_F64) {
        for (size_t i = 0; i < count; i++)
            out[i] = (float)((const double *)in)[i];
    } else {
        const float *table = byte_table(dtype);
        for (size_t i = 0; i < count; i++)
            out[i] = table[((const uint8_t *)in)[i]];
    }
}
