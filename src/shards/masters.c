#include "shards/masters.h"

#include "base/parallel.h"
#include "tensor/ops.h"

#include <math.h>

#define MAX_SAMPLED 32
#define SAMPLE_BYTES 64

typedef struct {
    const GArray *pairs;
    size_t count;
    bool differs[MAX_SAMPLED][2];
} Sampling;

/* They are spread evenly, and include the first and the last. */
static const MasterPair *sampled(const Sampling *sampling, size_t number)
{
    size_t index = number * (sampling->pairs->len - 1) / MAX(sampling->count - 1, 1);
    return &g_array_index(sampling->pairs, MasterPair, index);
}

static bool compare_end(size_t index, void *data, GError **error)
{
    Sampling *sampling = data;
    const MasterPair *pair = sampled(sampling, index / 2);
    Dtype dtype = pair->weight->dtype;
    bool is_rounded = dtype == DTYPE_F32 || dtype == DTYPE_BF16 || dtype == DTYPE_F16;
    if (!is_rounded || pair->master->dtype != DTYPE_F32 || tensor_count(pair->weight) == 0)
        return true;
    g_autoptr(Blob) rounded = tensor_convert(pair->master, dtype);
    g_autoptr(Blob) stored = tensor_open(pair->weight);
    uint8_t one[SAMPLE_BYTES], other[SAMPLE_BYTES];
    size_t len = MIN(stored->size, SAMPLE_BYTES);
    uint64_t offset = index % 2 ? stored->size - len : 0;
    if (!blob_read(rounded, one, len, offset, error) ||
        !blob_read(stored, other, len, offset, error))
        return false;
    for (size_t at = 0; at < len; at += dtype_info(dtype)->size)
        sampling->differs[index / 2][index % 2] |=
            islessgreater(dtype_to_double(dtype, one + at), dtype_to_double(dtype, other + at));
    return true;
}

bool masters_verify(const GArray *pairs, const char **wrong, GError **error)
{
    Sampling sampling = {.pairs = pairs, .count = MIN(pairs->len, MAX_SAMPLED)};
    *wrong = NULL;
    if (!parallel_for(2 * sampling.count, compare_end, &sampling, error))
        return false;
    for (size_t i = 0; i < sampling.count && !*wrong; i++)
        if (sampling.differs[i][0] || sampling.differs[i][1])
            *wrong = sampled(&sampling, i)->name;
    return true;
}
