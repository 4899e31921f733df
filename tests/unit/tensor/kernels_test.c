#include "tensor/kernels.h"

#include "format/fixtures.h"

enum { COUNT = 3 * 65536 + 5, ROWS = 5 };

/* Every top half, with a tie for bfloat16, a tie for float16 and random bits below it. */
static float *awkward_floats(GRand *rand)
{
    float *floats = g_new(float, COUNT);
    for (uint32_t i = 0; i < COUNT; i++) {
        uint32_t random = g_rand_int(rand);
        const uint32_t lows[] = {random & 0x8000, (random & 0xe000) | 0x1000, random & 0xffff};
        floats[i] = float_from_bits(i / 3 << 16 | lows[i % 3]);
    }
    return floats;
}

static void assert_same_bits(const void *one, const void *other, size_t len)
{
    cr_assert_eq(memcmp(one, other, len), 0);
}

Test(kernels, conversions_agree_with_the_portable_ones)
{
    const Kernels *sets[] = {&kernels_portable, kernels_best()};
    g_autoptr(GRand) rand = g_rand_new_with_seed(4);
    g_autofree float *floats = awkward_floats(rand);
    g_autofree uint16_t *codes = g_new(uint16_t, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        codes[i] = i;
    static struct {
        float wide[2][COUNT];
        uint16_t narrow[2][COUNT];
    } out[2];
    for (size_t i = 0; i < 2; i++) {
        sets[i]->from_f16(out[i].wide[0], codes, COUNT);
        sets[i]->from_bf16(out[i].wide[1], codes, COUNT);
        sets[i]->to_f16(out[i].narrow[0], floats, COUNT);
        sets[i]->to_bf16(out[i].narrow[1], floats, COUNT);
    }
    assert_same_bits(&out[0], &out[1], sizeof *out);
}

Test(kernels, means_agree_with_the_portable_ones)
{
    const Kernels *sets[] = {&kernels_portable, kernels_best()};
    g_autoptr(GRand) rand = g_rand_new_with_seed(5);
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(g_free);
    static float out[2][2][COUNT];
    for (size_t count = 1; count <= ROWS; count++) {
        g_ptr_array_add(rows, awkward_floats(rand));
        Addends addends = {(const float *const *)rows->pdata, count};
        for (size_t i = 0; i < 2; i++) {
            g_autofree double *sum = g_new0(double, COUNT);
            sets[i]->mean(out[i][0], NULL, addends, (double)count, COUNT);
            sets[i]->add(sum, addends, COUNT);
            sets[i]->mean(out[i][1], sum, addends, 2.0 * (double)count - 1, COUNT);
        }
        assert_same_bits(out[0], out[1], sizeof *out);
    }
}

Test(kernels, products_agree_with_the_portable_ones)
{
    const Kernels *sets[] = {&kernels_portable, kernels_best()};
    g_autoptr(GRand) rand = g_rand_new_with_seed(8);
    g_autofree float *awkward = awkward_floats(rand), *plain = g_new(float, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        plain[i] = (float)g_rand_double_range(rand, -1, 1);
    enum { WIDTH = 77, DEPTH = 5 };
    for (size_t start = 0; start + WIDTH * DEPTH < COUNT; start += COUNT / 20) {
        float out[2][2][WIDTH];
        for (size_t i = 0; i < 2; i++) {
            memcpy(out[i][0], awkward + start, sizeof out[i][0]);
            memcpy(out[i][1], plain, sizeof out[i][1]);
            sets[i]->add_product(out[i][0], (Product){plain, awkward + start, DEPTH, WIDTH}, WIDTH);
            sets[i]->add_product(out[i][1], (Product){plain, plain + start, DEPTH, WIDTH}, WIDTH);
        }
        assert_same_bits(out[0], out[1], sizeof *out);
    }
}

Test(kernels, halves_round_to_nearest_even)
{
    for (uint16_t code = 0; code < 0x7bff; code++) {
        float low = float_from_f16(code), tie = (low + float_from_f16(code + 1)) / 2;
        cr_assert(f16_from_float(low) == code && f16_from_float(tie) == code + code % 2 &&
                  f16_from_float(nextafterf(tie, 0)) == code &&
                  f16_from_float(nextafterf(tie, INFINITY)) == code + 1);
    }
    cr_assert(f16_from_float(65519) == 0x7bff && f16_from_float(-65520) == 0xfc00);
    cr_assert(bf16_from_float(257) == 0x4380 && bf16_from_float(259) == 0x4382);
}

Test(kernels, a_mean_clamps_and_keeps_nan_and_negative_zero)
{
    const float one[8] = {INFINITY, -INFINITY, INFINITY, -0.0F, FLT_MAX, 1, -NAN};
    const float other[8] = {1, 1, -INFINITY, -0.0F, FLT_MAX, 2};
    const float want[8] = {FLT_MAX, -FLT_MAX, NAN, -0.0F, FLT_MAX, 1.5F, NAN};
    float got[8];
    kernels_best()->mean(got, NULL, (Addends){(const float *[]){one, other}, 2}, 2, 8);
    assert_same_bits(got, want, sizeof want);
}
