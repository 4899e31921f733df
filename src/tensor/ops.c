/*
 * A read goes tile by tile: each input's tile is read and widened to a row of float32, the rows are
 * averaged in one pass, and the result is rounded, all while they are still in the processor's
 * cache. Complex numbers are treated as pairs of real ones.
 */
#include "tensor/ops.h"

#include "tensor/kernels.h"

#define TILE 32768 /* Elements. */
#define ROWS 8     /* More inputs than this are added in several passes. */
#define MAX_SPARE_SCRATCH 8

/* Only the parts that a view needs are ever touched, and so take memory. */
typedef struct {
    float rows[ROWS][TILE];
    float result[TILE];
    double stored[TILE]; /* Elements as they are read, of any type. */
    double sum[TILE];
    uint16_t rounded[TILE];
} Scratch;

typedef struct {
    Blob *bytes;
    Dtype dtype;
    unsigned number;
    double coefficient;
} Input;

typedef struct {
    Blob base;
    Dtype dtype;    /* F32, F16 or BF16. */
    double divisor; /* 0 for a conversion. */
    NanLog *nans;
    char *tensor_name;
    size_t input_count;
    Input inputs[];
} Computed;

/* Which elements are being worked on. */
typedef struct {
    uint64_t first;
    size_t count;
    Scratch *scratch;
    const Kernels *kernels;
} OutputTile;

/* spare_lock guards the two below it. Reusing scratch saves mapping and faulting it per read. */
static GMutex spare_lock;
static Scratch *spares[MAX_SPARE_SCRATCH];
static size_t spare_count;

static Scratch *scratch_take(void)
{
    g_mutex_lock(&spare_lock);
    Scratch *scratch = spare_count > 0 ? spares[--spare_count] : NULL;
    g_mutex_unlock(&spare_lock);
    return scratch ? scratch : g_aligned_alloc(1, sizeof *scratch, 64);
}

static void scratch_return(Scratch *scratch)
{
    g_mutex_lock(&spare_lock);
    if (spare_count < MAX_SPARE_SCRATCH)
        spares[spare_count++] = g_steal_pointer(&scratch);
    g_mutex_unlock(&spare_lock);
    g_aligned_free(scratch);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scratch, scratch_return)

static bool read_stored(const Input *input, const OutputTile *tile, void *out, GError **error)
{
    size_t width = dtype_info(input->dtype)->size;
    return blob_read(input->bytes, out, tile->count * width, tile->first * width, error);
}

static bool read_floats(const Input *input, const OutputTile *tile, float *out, GError **error)
{
    if (input->dtype == DTYPE_F32)
        return read_stored(input, tile, out, error);
    if (!read_stored(input, tile, tile->scratch->stored, error))
        return false;
    kernels_to_float(tile->kernels, out, tile->scratch->stored, input->dtype, tile->count);
    return true;
}

/* Moves the pending rows into the running sum, which is started if `sum` is NULL. Returns it. */
static double *flush(const OutputTile *tile, double *sum, Addends *pending)
{
    if (!sum) {
        sum = tile->scratch->sum;
        for (size_t i = 0; i < tile->count; i++)
            sum[i] = EMPTY_SUM;
    }
    tile->kernels->add(sum, *pending, tile->count);
    pending->count = 0;
    return sum;
}

/* Infinities of both signs make NaN too, but are blamed only where no input has it. */
static bool find_nans(const Computed *computed, const OutputTile *tile, const float *mean,
                      GError **error)
{
    float *row = tile->scratch->rows[0];
    bool found = false;
    for (int pass = 0; pass < 2 && !found; pass++) {
        for (const Input *input = computed->inputs;
             input < computed->inputs + computed->input_count; input++) {
            if (!read_floats(input, tile, row, error))
                return false;
            size_t i = 0;
            while (i < tile->count && !(isnan(mean[i]) && (pass ? isinf(row[i]) : isnan(row[i]))))
                i++;
            if (i < tile->count)
                nan_log_note(computed->nans, input->number, computed->tensor_name);
            found |= i < tile->count;
        }
    }
    return true;
}

static bool read_mean(const Computed *computed, const OutputTile *tile, float *out, GError **error)
{
    Scratch *scratch = tile->scratch;
    const float *rows[ROWS];
    Addends pending = {.rows = rows};
    double *sum = NULL;
    for (size_t n = 0; n < computed->input_count; n++) {
        const Input *input = &computed->inputs[n];
        bool is_double = input->dtype == DTYPE_F64, is_row = !is_double && input->coefficient == 1;
        if (pending.count == ROWS || !is_row)
            sum = flush(tile, sum, &pending);
        float *row = scratch->rows[pending.count];
        if (!(is_double ? read_stored(input, tile, scratch->stored, error)
                        : read_floats(input, tile, row, error)))
            return false;
        if (is_row)
            rows[pending.count++] = row;
        else if (!is_double)
            tile->kernels->add_scaled(sum, row, input->coefficient, tile->count);
        for (size_t i = 0; is_double && i < tile->count; i++)
            sum[i] += input->coefficient * scratch->stored[i];
    }
    bool has_nan = tile->kernels->mean(out, sum, pending, computed->divisor, tile->count);
    return !has_nan || !computed->nans || find_nans(computed, tile, out, error);
}

static bool read_tile(const Computed *computed, const OutputTile *tile, void *out, GError **error)
{
    float *floats = computed->dtype == DTYPE_F32 ? out : tile->scratch->result;
    if (!(computed->divisor != 0 ? read_mean(computed, tile, floats, error)
                                 : read_floats(computed->inputs, tile, floats, error)))
        return false;
    if (computed->dtype == DTYPE_F16)
        tile->kernels->to_f16(out, floats, tile->count);
    else if (computed->dtype == DTYPE_BF16)
        tile->kernels->to_bf16(out, floats, tile->count);
    return true;
}

static void computed_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    const Computed *computed = (Computed *)self;
    size_t width = dtype_info(computed->dtype)->size;
    uint64_t first = offset / width, count = (offset + len - 1) / width + 1 - first;
    for (size_t n = 0; n < computed->input_count; n++) {
        size_t input_width = dtype_info(computed->inputs[n].dtype)->size;
        blob_prefetch(computed->inputs[n].bytes, count * input_width, first * input_width);
    }
}

static bool computed_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    const Computed *computed = (Computed *)self;
    size_t width = dtype_info(computed->dtype)->size;
    /* Otherwise each input, and each tile of it, would wait for a round trip of its own. */
    computed_prefetch(self, len, offset);
    g_autoptr(Scratch) scratch = scratch_take();
    void *staging = computed->dtype == DTYPE_F32 ? (void *)scratch->result : scratch->rounded;
    OutputTile tile = {.scratch = scratch, .kernels = kernels_best()};
    for (char *out = buf; len > 0;) {
        size_t skip = offset % width, size = MIN(len, TILE * width - skip);
        tile.first = offset / width;
        tile.count = (skip + size + width - 1) / width;
        bool in_place = size == tile.count * width && (uintptr_t)out % width == 0;
        if (!read_tile(computed, &tile, in_place ? out : staging, error))
            return false;
        if (!in_place)
            memcpy(out, (char *)staging + skip, size);
        out += size;
        offset += size;
        len -= size;
    }
    return true;
}

static void computed_destroy(Blob *self)
{
    Computed *computed = (Computed *)self;
    for (size_t n = 0; n < computed->input_count; n++)
        blob_unref(computed->inputs[n].bytes);
    nan_log_unref(computed->nans);
    g_free(computed->tensor_name);
}

static Computed *computed_new(const Summand *summands, size_t count, Dtype dtype, double divisor)
{
    static const BlobOps ops = {
        .read = computed_read, .prefetch = computed_prefetch, .destroy = computed_destroy};
    Computed *computed = blob_new_part(sizeof *computed + count * sizeof(Input), &ops,
                                       tensor_count(summands->tensor) * dtype_info(dtype)->size,
                                       summands->tensor->storage->bytes);
    computed->dtype = dtype_info(dtype)->part;
    computed->divisor = divisor;
    computed->input_count = count;
    for (size_t n = 0; n < count; n++) {
        const Tensor *tensor = summands[n].tensor;
        computed->inputs[n] = (Input){tensor_open(tensor), dtype_info(tensor->dtype)->part,
                                      summands[n].input, summands[n].coefficient};
    }
    return computed;
}

Blob *tensor_convert(const Tensor *tensor, Dtype dtype)
{
    return dtype == tensor->dtype ? tensor_open(tensor)
                                  : &computed_new(&(Summand){tensor, 1, 0}, 1, dtype, 0)->base;
}

Blob *tensor_combine(const Summand *summands, size_t count, double divisor, NanLog *nans,
                     const char *name)
{
    bool is_complex = dtype_info(summands->tensor->dtype)->class == DTYPE_COMPLEX;
    Computed *computed = computed_new(summands, count, is_complex ? DTYPE_C64 : DTYPE_F32, divisor);
    computed->nans = nan_log_ref(nans);
    computed->tensor_name = g_strdup(name);
    return &computed->base;
}
