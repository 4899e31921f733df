#include "format/arrays/numpy_dtype.h"

#include <glib.h>

static const char *const codes[DTYPE_UNKNOWN] = {
    [DTYPE_F64] = "<f8", [DTYPE_F32] = "<f4", [DTYPE_F16] = "<f2", [DTYPE_C128] = "<c16",
    [DTYPE_C64] = "<c8", [DTYPE_I64] = "<i8", [DTYPE_I32] = "<i4", [DTYPE_I16] = "<i2",
    [DTYPE_I8] = "|i1",  [DTYPE_U64] = "<u8", [DTYPE_U32] = "<u4", [DTYPE_U16] = "<u2",
    [DTYPE_U8] = "|u1",  [DTYPE_BOOL] = "|b1"};

Dtype numpy_dtype_parse(const char *text)
{
    for (Dtype dtype = 0; text && dtype < DTYPE_UNKNOWN; dtype++)
        if (g_strcmp0(codes[dtype], text) == 0)
            return dtype;
    /* numpy, ml_dtypes and torch agree on the names. */
    return dtype_from_torch(text);
}

const char *numpy_dtype_unsupported_reason(const char *text)
{
    const char *kind = text && *text ? text + 1 : "";
    if (*kind == 'O')
        return "is an array of pickled Python objects; save each array under a name of its own";
    if (*kind == 'V')
        return "has a void type, such as V2, which is how numpy saves bfloat16 and float8; save it "
               "as float32";
    if (text && *text == '>')
        return "is big-endian; save it as a little-endian array";
    return "has a type that ckptfs does not know; save it in a common one";
}

const char *numpy_dtype_code(Dtype dtype)
{
    return codes[dtype] ? codes[dtype] : dtype_info(dtype)->torch;
}
