#include "tensor/dtype.h"

#include <glib.h>
#include <math.h>

static const DtypeInfo table[DTYPE_UNKNOWN] = {
    [DTYPE_F64] = {"float64", "DoubleStorage", "F64", 8, DTYPE_REAL, DTYPE_F64},
    [DTYPE_F32] = {"float32", "FloatStorage", "F32", 4, DTYPE_REAL, DTYPE_F32},
    [DTYPE_F16] = {"float16", "HalfStorage", "F16", 2, DTYPE_REAL, DTYPE_F16},
    [DTYPE_BF16] = {"bfloat16", "BFloat16Storage", "BF16", 2, DTYPE_REAL, DTYPE_BF16},
    [DTYPE_F8_E4M3] = {"float8_e4m3fn", NULL, "F8_E4M3", 1, DTYPE_REAL, DTYPE_F8_E4M3},
    [DTYPE_F8_E5M2] = {"float8_e5m2", NULL, "F8_E5M2", 1, DTYPE_REAL, DTYPE_F8_E5M2},
    [DTYPE_F8_E4M3FNUZ] = {"float8_e4m3fnuz", NULL, "F8_E4M3FNUZ", 1, DTYPE_REAL,
                           DTYPE_F8_E4M3FNUZ},
    [DTYPE_F8_E5M2FNUZ] = {"float8_e5m2fnuz", NULL, "F8_E5M2FNUZ", 1, DTYPE_REAL,
                           DTYPE_F8_E5M2FNUZ},
    [DTYPE_F8_E8M0] = {"float8_e8m0fnu", NULL, "F8_E8M0", 1, DTYPE_REAL, DTYPE_F8_E8M0},
    [DTYPE_C128] = {"complex128", "ComplexDoubleStorage", NULL, 16, DTYPE_COMPLEX, DTYPE_F64},
    [DTYPE_C64] = {"complex64", "ComplexFloatStorage", "C64", 8, DTYPE_COMPLEX, DTYPE_F32},
    [DTYPE_C32] = {"complex32", NULL, NULL, 4, DTYPE_COMPLEX, DTYPE_F16},
    [DTYPE_I64] = {"int64", "LongStorage", "I64", 8, DTYPE_SIGNED, DTYPE_I64},
    [DTYPE_I32] = {"int32", "IntStorage", "I32", 4, DTYPE_SIGNED, DTYPE_I32},
    [DTYPE_I16] = {"int16", "ShortStorage", "I16", 2, DTYPE_SIGNED, DTYPE_I16},
    [DTYPE_I8] = {"int8", "CharStorage", "I8", 1, DTYPE_SIGNED, DTYPE_I8},
    [DTYPE_U64] = {"uint64", NULL, "U64", 8, DTYPE_UNSIGNED, DTYPE_U64},
    [DTYPE_U32] = {"uint32", NULL, "U32", 4, DTYPE_UNSIGNED, DTYPE_U32},
    [DTYPE_U16] = {"uint16", NULL, "U16", 2, DTYPE_UNSIGNED, DTYPE_U16},
    [DTYPE_U8] = {"uint8", "ByteStorage", "U8", 1, DTYPE_UNSIGNED, DTYPE_U8},
    [DTYPE_BOOL] = {"bool", "BoolStorage", "BOOL", 1, DTYPE_UNSIGNED, DTYPE_BOOL},
    [DTYPE_F4_PAIR] = {"float4_e2m1fn_x2", NULL, "F4", 1, DTYPE_PACKED, DTYPE_F4_PAIR},
};

const DtypeInfo *dtype_info(Dtype dtype)
{
    g_assert(dtype < DTYPE_UNKNOWN);
    return &table[dtype];
}

bool dtype_is_floating(Dtype dtype)
{
    return dtype_info(dtype)->class <= DTYPE_COMPLEX;
}

static Dtype find(size_t column, const char *name)
{
    for (Dtype dtype = 0; name && dtype < DTYPE_UNKNOWN; dtype++) {
        if (g_strcmp0(G_STRUCT_MEMBER(const char *, &table[dtype], column), name) == 0)
            return dtype;
    }
    return DTYPE_UNKNOWN;
}

Dtype dtype_from_torch(const char *name)
{
    return find(offsetof(DtypeInfo, torch), name);
}

Dtype dtype_from_storage(const char *name)
{
    return find(offsetof(DtypeInfo, storage), name);
}

Dtype dtype_from_safetensors(const char *name)
{
    return find(offsetof(DtypeInfo, safetensors), name);
}

/* A sign, an exponent and `fraction_bits` bits of fraction, with no code set aside. */
static double small_float(unsigned code, int fraction_bits, int bias)
{
    int exponent = (int)(code & 0x7f) >> fraction_bits;
    unsigned one = 1U << fraction_bits, fraction = code & (one - 1);
    double size =
        ldexp(exponent ? one + fraction : fraction, MAX(exponent, 1) - bias - fraction_bits);
    return code & 0x80 ? -size : size;
}

double dtype_to_double(Dtype dtype, const void *element)
{
    const DtypeInfo *info = dtype_info(dtype);
    g_assert(info->class != DTYPE_COMPLEX);
    union {
        uint64_t bits;
        double real;
    } number = {0};
    memcpy(&number, element, info->size);
    uint64_t bits = number.bits;
    unsigned spare = 64 - 8 * info->size;
    switch (dtype) {
    case DTYPE_F64:
        return number.real;
    case DTYPE_F32:
        return float_from_bits(bits);
    case DTYPE_F16:
        return float_from_f16(bits);
    case DTYPE_BF16:
        return float_from_bf16(bits);
    case DTYPE_F8_E4M3:
        return (bits & 0x7f) == 0x7f ? NAN : small_float(bits, 3, 7);
    case DTYPE_F8_E5M2:
        return float_from_f16(bits << 8);
    case DTYPE_F8_E4M3FNUZ:
        return bits == 0x80 ? NAN : small_float(bits, 3, 8);
    case DTYPE_F8_E5M2FNUZ:
        return bits == 0x80 ? NAN : small_float(bits, 2, 16);
    case DTYPE_F8_E8M0:
        return bits == 0xff ? NAN : ldexp(1, (int)bits - 127);
    default:
        return info->class == DTYPE_SIGNED ? (double)((int64_t)(bits << spare) >> spare)
                                           : (double)bits;
    }
}
