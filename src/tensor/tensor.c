#include "tensor/tensor.h"

#include "tensor/limits.h"
#include "tensor/strided.h"

#include <inttypes.h>

bool shape_count(const uint64_t *shape, unsigned rank, uint64_t *count)
{
    uint64_t product = 1;
    bool empty = false;
    for (unsigned i = 0; i < rank; i++) {
        empty |= shape[i] == 0;
        if (!g_uint64_checked_mul(&product, product, MAX(shape[i], 1)) || product > LIMIT_ELEMENTS)
            return false;
    }
    *count = empty ? 0 : product;
    return true;
}

char *tensor_shape_text(const Tensor *tensor)
{
    GString *out = g_string_new("[");
    for (unsigned i = 0; i < tensor->rank; i++)
        g_string_append_printf(out, "%s%" PRIu64, i ? "," : "", tensor->shape[i]);
    return g_string_free(g_string_append_c(out, ']'), false);
}

const char *tensor_unsupported_reason(const Tensor *tensor)
{
    return tensor->unsupported_reason ? tensor->unsupported_reason
                                      : tensor->storage->unsupported_reason;
}

uint64_t tensor_count(const Tensor *tensor)
{
    uint64_t count = 1;
    for (unsigned i = 0; i < tensor->rank; i++)
        count *= tensor->shape[i];
    return count;
}

static bool same_numbers(const uint64_t *one, const uint64_t *other, unsigned count)
{
    return one == other || (one && other && memcmp(one, other, count * sizeof *one) == 0);
}

bool tensor_same_shape(const Tensor *one, const Tensor *other)
{
    return one->rank == other->rank &&
           (one->rank == 0 || same_numbers(one->shape, other->shape, one->rank));
}

gboolean tensor_is_tied(const void *a, const void *b)
{
    const Tensor *one = a, *other = b;
    return one->storage == other->storage && one->start == other->start &&
           one->dtype == other->dtype && tensor_same_shape(one, other) &&
           same_numbers(one->strides, other->strides, one->rank);
}

guint tensor_hash(const void *data)
{
    const Tensor *tensor = data;
    const uint64_t mixer = 0x9e3779b97f4a7c15;
    uint64_t hash = ((uintptr_t)tensor->storage * mixer + tensor->start) * mixer;
    for (unsigned i = 0; i < tensor->rank; i++) {
        hash = (hash + tensor->shape[i]) * mixer;
        hash = (hash + (tensor->strides ? tensor->strides[i] : 0)) * mixer;
    }
    return hash >> 32;
}

Blob *tensor_open(const Tensor *tensor)
{
    Blob *bytes = tensor->storage->bytes;
    if (tensor->strides)
        return strided_new(tensor);
    uint64_t size = tensor_count(tensor) * dtype_info(tensor->dtype)->size;
    return size == bytes->size ? blob_ref(bytes) : blob_slice(bytes, tensor->start, size);
}
