/* Eight elements at a time; what is left over goes through the portable code. */
#include "tensor/kernels.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,f16c")))

/* Eight sums. */
typedef struct {
    __m256d low, high;
} Sums;

AVX2 static void from_f16(float *out, const uint16_t *in, size_t count)
{
    size_t i = 0;
    for (; count - i >= 8; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)(in + i))));
    kernels_portable.from_f16(out + i, in + i, count - i);
}

AVX2 static void from_bf16(float *out, const uint16_t *in, size_t count)
{
    size_t i = 0;
    for (; count - i >= 8; i += 8) {
        __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i_u *)(in + i)));
        _mm256_storeu_ps(out + i, _mm256_castsi256_ps(_mm256_slli_epi32(wide, 16)));
    }
    kernels_portable.from_bf16(out + i, in + i, count - i);
}

AVX2 static void to_f16(uint16_t *out, const float *in, size_t count)
{
    size_t i = 0;
    for (; count - i >= 8; i += 8) {
        __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((__m128i_u *)(out + i), halves);
    }
    kernels_portable.to_f16(out + i, in + i, count - i);
}

AVX2 static void to_bf16(uint16_t *out, const float *in, size_t count)
{
    size_t i = 0;
    for (; count - i >= 8; i += 8) {
        __m256 reals = _mm256_loadu_ps(in + i);
        __m256i bits = _mm256_castps_si256(reals);
        __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
        bits = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
        __m256i nan = _mm256_castps_si256(_mm256_cmp_ps(reals, reals, _CMP_UNORD_Q));
        bits = _mm256_blendv_epi8(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(0x7fc0), nan);
        _mm_storeu_si128(
            (__m128i_u *)(out + i),
            _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1)));
    }
    kernels_portable.to_bf16(out + i, in + i, count - i);
}

AVX2 static inline Sums sums_at(const double *sum, Addends addends, size_t i)
{
    Sums sums = {_mm256_set1_pd(EMPTY_SUM), _mm256_set1_pd(EMPTY_SUM)};
    if (sum)
        sums = (Sums){_mm256_loadu_pd(sum + i), _mm256_loadu_pd(sum + i + 4)};
    for (size_t row = 0; row < addends.count; row++) {
        const float *in = addends.rows[row] + i;
        sums.low = _mm256_add_pd(sums.low, _mm256_cvtps_pd(_mm_loadu_ps(in)));
        sums.high = _mm256_add_pd(sums.high, _mm256_cvtps_pd(_mm_loadu_ps(in + 4)));
    }
    return sums;
}

AVX2 static void add(double *sum, Addends addends, size_t count)
{
    size_t i = 0;
    for (; count - i >= 8; i += 8) {
        Sums sums = sums_at(sum, addends, i);
        _mm256_storeu_pd(sum + i, sums.low);
        _mm256_storeu_pd(sum + i + 4, sums.high);
    }
    for (; i < count; i++)
        sum[i] = sum_at(sum[i], addends, i);
}

AVX2 static void add_scaled(double *sum, const float *row, double factor, size_t count)
{
    __m256d by = _mm256_set1_pd(factor);
    size_t i = 0;
    for (; count - i >= 4; i += 4) {
        __m256d product = _mm256_mul_pd(by, _mm256_cvtps_pd(_mm_loadu_ps(row + i)));
        _mm256_storeu_pd(sum + i, _mm256_add_pd(_mm256_loadu_pd(sum + i), product));
    }
    kernels_portable.add_scaled(sum + i, row + i, factor, count - i);
}

AVX2 static bool mean(float *out, const double *sum, Addends addends, double divisor, size_t count)
{
    __m256d by = _mm256_set1_pd(divisor);
    int has_nan = 0;
    size_t i = 0;
    for (; count - i >= 8; i += 8) {
        Sums sums = sums_at(sum, addends, i);
        __m256 means = _mm256_set_m128(_mm256_cvtpd_ps(_mm256_div_pd(sums.high, by)),
                                       _mm256_cvtpd_ps(_mm256_div_pd(sums.low, by)));
        __m256 nan = _mm256_cmp_ps(means, means, _CMP_UNORD_Q);
        has_nan |= _mm256_movemask_ps(nan);
        /* Rounding keeps order, so to clamp after it gives what clamping before it would. */
        means =
            _mm256_max_ps(_mm256_min_ps(means, _mm256_set1_ps(FLT_MAX)), _mm256_set1_ps(-FLT_MAX));
        _mm256_storeu_ps(out + i, _mm256_blendv_ps(means, _mm256_set1_ps(NAN), nan));
    }
    for (; i < count; i++) {
        out[i] = mean_from_sum(sum_at(sum ? sum[i] : EMPTY_SUM, addends, i), divisor);
        has_nan |= isnan(out[i]);
    }
    return has_nan;
}

AVX2 static inline __m256 plus_times(__m256 sum, __m256 left, const float *right)
{
    return _mm256_add_ps(sum, _mm256_mul_ps(left, _mm256_loadu_ps(right)));
}

AVX2 static inline void add_to(float *out, __m256 sum)
{
    sum = _mm256_add_ps(_mm256_loadu_ps(out), sum);
    __m256 nan = _mm256_cmp_ps(sum, sum, _CMP_UNORD_Q);
    _mm256_storeu_ps(out, _mm256_blendv_ps(sum, _mm256_set1_ps(NAN), nan));
}

/* Four sums at a time, so that no addition waits for the one before it. */
AVX2 static void add_product(float *out, Product product, size_t count)
{
    size_t i = 0;
    for (; count - i >= 32; i += 32) {
        __m256 a = _mm256_setzero_ps(), b = a, c = a, d = a;
        for (size_t k = 0; k < product.depth; k++) {
            const float *right = product.right + k * product.stride + i;
            __m256 left = _mm256_set1_ps(product.left[k]);
            a = plus_times(a, left, right);
            b = plus_times(b, left, right + 8);
            c = plus_times(c, left, right + 16);
            d = plus_times(d, left, right + 24);
        }
        add_to(out + i, a);
        add_to(out + i + 8, b);
        add_to(out + i + 16, c);
        add_to(out + i + 24, d);
    }
    for (; i < count; i++)
        out[i] = plus_product_at(out[i], product, i);
}

/* Not every compiler's __builtin_cpu_supports() knows this one. */
static bool has_f16c(void)
{
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

const Kernels *kernels_avx2(void)
{
    static const Kernels kernels = {.from_f16 = from_f16,
                                    .from_bf16 = from_bf16,
                                    .to_f16 = to_f16,
                                    .to_bf16 = to_bf16,
                                    .add = add,
                                    .add_scaled = add_scaled,
                                    .mean = mean,
                                    .add_product = add_product};
    return __builtin_cpu_supports("avx2") && has_f16c() ? &kernels : NULL;
}

#else

const Kernels *kernels_avx2(void)
{
    return NULL;
}

#endif
