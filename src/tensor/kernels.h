/*
 * The arithmetic of views. Every set of kernels gives the same bits, NaNs included, so a view's
 * bytes depend neither on the processor nor on where a read begins. Arrays need only the alignment
 * of their elements, and do not overlap.
 */
#pragma once

#include "tensor/dtype.h"

#include <float.h>
#include <math.h>
#include <stddef.h>

/* Rows of float32, all of one length, to be added in order. */
typedef struct {
    const float *const *rows;
    size_t count;
} Addends;

/* A row of `depth` elements, times a matrix of as many rows that lie `stride` elements apart. */
typedef struct {
    const float *left, *right;
    size_t depth, stride;
} Product;

typedef struct {
    void (*from_f16)(float *out, const uint16_t *in, size_t count);
    void (*from_bf16)(float *out, const uint16_t *in, size_t count);
    /* These round to nearest even. */
    void (*to_f16)(uint16_t *out, const float *in, size_t count);
    void (*to_bf16)(uint16_t *out, const float *in, size_t count);
    /* sum[i] += each addend's [i], in float64. */
    void (*add)(double *sum, Addends addends, size_t count);
    /* sum[i] += factor * row[i], in float64, with the product rounded before it is added. */
    void (*add_scaled)(double *sum, const float *row, double factor, size_t count);
    /*
     * As add(), starting from nothing if `sum` is NULL and leaving it as it is; then divides,
     * clamps to the finite range and rounds. A NaN becomes the default quiet one. True if there is
     * one.
     */
    bool (*mean)(float *out, const double *sum, Addends addends, double divisor, size_t count);
    /* out[i] += the product's [i], which is summed from 0 in order, in float32. NaN likewise. */
    void (*add_product)(float *out, Product product, size_t count);
} Kernels;

/* The reference. */
extern const Kernels kernels_portable;
/* NULL unless this processor has AVX2 and F16C. */
const Kernels *kernels_avx2(void);
/* The fastest that this processor can run. */
const Kernels *kernels_best(void);

/* Converts elements of any real floating type as torch's .float() does. */
void kernels_to_float(const Kernels *kernels, float *out, const void *in, Dtype dtype,
                      size_t count);

/* One element of each kernel, for the portable ones and for the ends of the others. */

static inline uint16_t f16_from_float(float real)
{
    uint32_t bits = float_to_bits(real), sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;
    if (rest > 0x7f800000)
        return sign | 0x7e00 | (rest >> 13 & 0x3ff);
    if (rest >= 0x47800000)
        return sign | 0x7c00;
    /* Floats next to one half are 2^-24 apart, as subnormal halves are: the addition rounds. */
    if (rest < 0x38800000)
        return sign | (float_to_bits(float_from_bits(rest) + 0.5F) - float_to_bits(0.5F));
    return sign | (rest - ((127 - 15) << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
}

static inline uint16_t bf16_from_float(float real)
{
    uint32_t bits = float_to_bits(real);
    return isnan(real) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline double sum_at(double sum, Addends addends, size_t index)
{
    for (size_t row = 0; row < addends.count; row++)
        sum += addends.rows[row][index];
    return sum;
}

static inline float mean_from_sum(double sum, double divisor)
{
    double mean = sum / divisor;
    mean = mean > FLT_MAX ? FLT_MAX : mean;
    mean = mean < -FLT_MAX ? -FLT_MAX : mean;
    return isnan(mean) ? NAN : (float)mean;
}

static inline float plus_product_at(float addend, Product product, size_t index)
{
    float sum = 0;
    for (size_t k = 0; k < product.depth; k++)
        sum += product.left[k] * product.right[k * product.stride + index];
    return isnan(addend + sum) ? NAN : addend + sum;
}

/* What a sum starts from: the one number that leaves every other, -0 too, as it is. */
#define EMPTY_SUM (-0.0)
