/* The types of a tensor's elements. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    DTYPE_F64,
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_F8_E4M3,
    DTYPE_F8_E5M2,
    DTYPE_F8_E4M3FNUZ,
    DTYPE_F8_E5M2FNUZ,
    DTYPE_F8_E8M0,
    DTYPE_C128,
    DTYPE_C64,
    DTYPE_C32,
    DTYPE_I64,
    DTYPE_I32,
    DTYPE_I16,
    DTYPE_I8,
    DTYPE_U64,
    DTYPE_U32,
    DTYPE_U16,
    DTYPE_U8,
    DTYPE_BOOL,
    DTYPE_F4_PAIR,
    DTYPE_UNKNOWN,
} Dtype;

typedef enum {
    DTYPE_REAL,
    DTYPE_COMPLEX,
    DTYPE_SIGNED,
    DTYPE_UNSIGNED,
    DTYPE_PACKED, /* Two numbers to an element, as torch counts; safetensors counts the numbers. */
} DtypeClass;

typedef struct {
    const char *torch;       /* "float32" */
    const char *storage;     /* "FloatStorage", or NULL if torch has no such class. */
    const char *safetensors; /* "F32", or NULL if safetensors has no such type. */
    unsigned size;
    DtypeClass class;
    Dtype part; /* Of each half of a complex number; otherwise the type itself. */
} DtypeInfo;

/* Not for DTYPE_UNKNOWN. */
const DtypeInfo *dtype_info(Dtype dtype);
/* Real or complex: what views convert and average. */
bool dtype_is_floating(Dtype dtype);

/* Each gives DTYPE_UNKNOWN for a name that it does not know, and for NULL. */
Dtype dtype_from_torch(const char *name);
Dtype dtype_from_storage(const char *name);
Dtype dtype_from_safetensors(const char *name);

/* One element of a type that is not complex. */
double dtype_to_double(Dtype dtype, const void *element);

typedef union {
    uint32_t bits;
    float real;
} FloatBits;

static inline float float_from_bits(uint32_t bits)
{
    return (FloatBits){.bits = bits}.real;
}

static inline uint32_t float_to_bits(float real)
{
    return (FloatBits){.real = real}.bits;
}

/* Exact. A NaN keeps its payload and becomes quiet, as it does in hardware. */
static inline float float_from_f16(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
    uint32_t bits = (rest << 13) + ((127 - 15) << 23);
    if (rest < 0x400)
        bits = float_to_bits((float)rest * 0x1p-24F);
    if (rest >= 0x7c00)
        bits = 0x7f800000 | rest << 13 | (rest > 0x7c00 ? 0x400000 : 0);
    return float_from_bits(sign | bits);
}

static inline float float_from_bf16(uint16_t half)
{
    return float_from_bits((uint32_t)half << 16);
}
