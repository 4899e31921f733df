/*
 * A transposed weight takes A'B' where another takes BA, so either is W + LR for a left and a right
 * factor. A row of the result needs one row of L and all of R, which stay in the block cache.
 */
#include "tensor/low_rank.h"

#include "base/memo.h"
#include "tensor/block_cache.h"
#include "tensor/kernels.h"
#include "tensor/ops.h"

#define BATCH                                                                                      \
    ((size_t)1 << 18) /* The most elements of either factor that a read holds at once.             \
                       */
#define STRIP 256     /* So many columns of R stay in the first-level cache from row to row. */

/* Gives whole elements to a function that computes them, whatever range of bytes is asked for. */
typedef bool (*FloatReader)(Blob *self, float *out, size_t count, uint64_t first, GError **error);

static bool read_range(Blob *self, FloatReader read, void *buf, size_t len, uint64_t offset,
                       GError **error)
{
    size_t skip = offset % sizeof(float), count = (skip + len - 1) / sizeof(float) + 1;
    if (count * sizeof(float) == len && (uintptr_t)buf % sizeof(float) == 0)
        return read(self, buf, count, offset / sizeof(float), error);
    g_autofree float *floats = g_new(float, count);
    if (!read(self, floats, count, offset / sizeof(float), error))
        return false;
    memcpy(buf, (char *)floats + skip, len);
    return true;
}

static bool read_floats(Blob *blob, float *out, size_t count, uint64_t first, GError **error)
{
    return blob_read(blob, out, count * sizeof *out, first * sizeof *out, error);
}

/* A factor in float32, kept in the block cache. */
typedef struct {
    Blob base;
    Blob *floats;
} Factor;

static BlockRange factor_choose(Blob *self, uint64_t offset, uint64_t limit)
{
    uint64_t size = MIN(limit, BATCH * sizeof(float)), start = offset / size * size;
    return (BlockRange){start, MIN(size, self->size - start)};
}

static bool factor_fill(Blob *self, void *buf, BlockRange range, GError **error)
{
    return blob_read(((Factor *)self)->floats, buf, range.size, range.start, error);
}

static bool factor_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    static const BlockOps ops = {.choose = factor_choose, .fill = factor_fill};
    return block_cache_read(self, &ops, buf, len, offset, error);
}

static void factor_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    blob_prefetch(((Factor *)self)->floats, len, offset);
}

static void factor_destroy(Blob *self)
{
    block_cache_forget(self);
    blob_unref(((Factor *)self)->floats);
}

static Blob *factor_new(const Tensor *stored, bool transpose)
{
    static const BlobOps ops = {
        .read = factor_read, .prefetch = factor_prefetch, .destroy = factor_destroy};
    g_autoptr(Blob) bytes = tensor_open(stored);
    uint64_t rows = stored->shape[0], columns = tensor_count(stored) / rows;
    Tensor matrix = {
        .dtype = stored->dtype,
        .rank = 2,
        .shape = (const uint64_t[]){columns, rows},
        .strides = transpose && rows > 1 && columns > 1 ? (const uint64_t[]){1, columns} : NULL,
        .storage = &(Storage){.bytes = bytes, .size = bytes->size}};
    Blob *floats = tensor_convert(&matrix, DTYPE_F32);
    Factor *factor = blob_new_part(sizeof *factor, &ops, floats->size, floats);
    factor->floats = floats;
    return &factor->base;
}

typedef struct {
    Blob base;
    Blob *weight, *left, *right;
    size_t columns, rank;
    float scale;
} Updated;

/* Elements `first` to `end` of the result, and the rows of L that they need. */
typedef struct {
    float *out;
    uint64_t first, end, top;
    size_t rows;
    const float *left;
} Span;

/* `right` holds `depth` rows of R, from row `start` on. */
static void add_rows(const Updated *updated, const Span *span, const float *right, size_t start,
                     size_t depth)
{
    const Kernels *kernels = kernels_best();
    size_t columns = updated->columns;
    for (size_t strip = 0; strip < columns; strip += STRIP) {
        for (size_t row = 0; row < span->rows; row++) {
            uint64_t line = (span->top + row) * columns;
            uint64_t from = MAX(line + strip, span->first);
            uint64_t to = MIN(line + MIN(strip + STRIP, columns), span->end);
            if (from >= to)
                continue;
            Product product = {span->left + row * updated->rank + start, right + (from - line),
                               depth, columns};
            kernels->add_product(span->out + (from - span->first), product, to - from);
        }
    }
}

static bool add_update(const Updated *updated, Span span, GError **error)
{
    size_t rank = updated->rank, columns = updated->columns;
    size_t depth = CLAMP(BATCH / columns, 1, rank);
    g_autofree float *left = g_new(float, span.rows *rank);
    g_autofree float *right = g_new(float, depth *columns);
    if (!read_floats(updated->left, left, span.rows * rank, span.top * rank, error))
        return false;
    for (size_t i = 0; i < span.rows * rank; i++)
        left[i] *= updated->scale;
    span.left = left;
    for (size_t start = 0; start < rank; start += depth) {
        size_t rows = MIN(depth, rank - start);
        if (!read_floats(updated->right, right, rows * columns, start * columns, error))
            return false;
        add_rows(updated, &span, right, start, rows);
    }
    return true;
}

static void updated_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    const Updated *updated = (Updated *)self;
    uint64_t line = updated->columns * sizeof(float), left_line = updated->rank * sizeof(float);
    uint64_t top = offset / line, rows = (offset + len - 1) / line + 1 - top;
    blob_prefetch(updated->right, updated->right->size, 0);
    blob_prefetch(updated->left, rows * left_line, top * left_line);
    blob_prefetch(updated->weight, len, offset);
}

static bool read_updated(Blob *self, float *out, size_t count, uint64_t first, GError **error)
{
    const Updated *updated = (Updated *)self;
    if (!read_floats(updated->weight, out, count, first, error))
        return false;
    uint64_t bottom = (first + count - 1) / updated->columns + 1;
    size_t most = MAX(BATCH / updated->rank, 1);
    for (uint64_t top = first / updated->columns; top < bottom; top += most) {
        Span span = {out, first, first + count, top, MIN(most, bottom - top), NULL};
        if (!add_update(updated, span, error))
            return false;
    }
    return true;
}

static bool updated_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    updated_prefetch(self, len, offset);
    return read_range(self, read_updated, buf, len, offset, error);
}

static void updated_destroy(Blob *self)
{
    Updated *updated = (Updated *)self;
    blob_unref(updated->weight);
    blob_unref(updated->left);
    blob_unref(updated->right);
}

/* DoRA: each row of the matrix, or each column, at the length that `magnitude` gives it. */
typedef struct {
    Blob base;
    Blob *matrix, *magnitude;
    size_t columns;
    bool by_column;
    char *key; /* Of its scales in the memo. */
} Rescaled;

/* The end of the row that element `at` is in, or `end` if that comes first. */
static uint64_t row_end(const Rescaled *rescaled, uint64_t at, uint64_t end)
{
    return MIN((at / rescaled->columns + 1) * rescaled->columns, end);
}

static bool sum_squares(const Rescaled *rescaled, double *sums, GError **error)
{
    uint64_t total = rescaled->base.size / sizeof(float);
    g_autofree float *batch = g_new(float, MIN(total, BATCH));
    blob_prefetch(rescaled->matrix, rescaled->base.size, 0);
    for (uint64_t first = 0; first < total; first += BATCH) {
        uint64_t end = MIN(first + BATCH, total);
        if (!read_floats(rescaled->matrix, batch, end - first, first, error))
            return false;
        for (uint64_t at = first; at < end;) {
            double *sum =
                sums + (rescaled->by_column ? at % rescaled->columns : at / rescaled->columns);
            for (uint64_t stop = row_end(rescaled, at, end); at < stop; at++) {
                *sum += (double)batch[at - first] * batch[at - first];
                sum += rescaled->by_column;
            }
        }
    }
    return true;
}

static void *build_scales(void *input, size_t *cost, GError **error)
{
    const Rescaled *rescaled = input;
    size_t count = rescaled->magnitude->size / sizeof(float);
    g_autofree float *lengths = g_new(float, count);
    g_autofree double *scales = g_new0(double, count);
    if (!read_floats(rescaled->magnitude, lengths, count, 0, error) ||
        !sum_squares(rescaled, scales, error))
        return NULL;
    for (size_t i = 0; i < count; i++)
        scales[i] = lengths[i] / sqrt(scales[i]);
    *cost = count * sizeof *scales;
    return g_bytes_new_take(g_steal_pointer(&scales), *cost);
}

static bool read_rescaled(Blob *self, float *out, size_t count, uint64_t first, GError **error)
{
    static const MemoKind kind = {
        .build = build_scales, .ref = (MemoRef)g_bytes_ref, .unref = (GDestroyNotify)g_bytes_unref};
    Rescaled *rescaled = (Rescaled *)self;
    g_autoptr(GBytes) scales = memo_get(&kind, rescaled->key, rescaled, error);
    if (!scales || !read_floats(rescaled->matrix, out, count, first, error))
        return false;
    for (uint64_t at = first; at < first + count;) {
        const double *scale = g_bytes_get_data(scales, NULL);
        scale += rescaled->by_column ? at % rescaled->columns : at / rescaled->columns;
        for (uint64_t stop = row_end(rescaled, at, first + count); at < stop; at++) {
            out[at - first] = (float)(out[at - first] * *scale);
            scale += rescaled->by_column;
        }
    }
    return true;
}

static bool rescaled_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    return read_range(self, read_rescaled, buf, len, offset, error);
}

static void rescaled_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    const Rescaled *rescaled = (Rescaled *)self;
    blob_prefetch(rescaled->magnitude, rescaled->magnitude->size, 0);
    blob_prefetch(rescaled->matrix, len, offset);
}

static void rescaled_destroy(Blob *self)
{
    Rescaled *rescaled = (Rescaled *)self;
    blob_unref(rescaled->matrix);
    blob_unref(rescaled->magnitude);
    g_free(rescaled->key);
}

static Blob *rescaled_new(Updated *updated, const LowRank *update)
{
    static const BlobOps ops = {
        .read = rescaled_read, .prefetch = rescaled_prefetch, .destroy = rescaled_destroy};
    Rescaled *rescaled = blob_new_part(sizeof *rescaled, &ops, updated->base.size, &updated->base);
    rescaled->matrix = &updated->base;
    rescaled->magnitude = tensor_convert(update->magnitude, DTYPE_F32);
    rescaled->columns = updated->columns;
    rescaled->by_column = update->is_transposed;
    rescaled->key = g_uuid_string_random();
    return &rescaled->base;
}

Blob *low_rank_new(const LowRank *update)
{
    static const BlobOps ops = {
        .read = updated_read, .prefetch = updated_prefetch, .destroy = updated_destroy};
    bool transposed = update->is_transposed;
    Blob *weight = tensor_convert(update->weight, DTYPE_F32);
    Updated *updated = blob_new_part(sizeof *updated, &ops, weight->size, weight);
    updated->weight = weight;
    updated->left = factor_new(transposed ? update->a : update->b, transposed);
    updated->right = factor_new(transposed ? update->b : update->a, transposed);
    updated->columns = tensor_count(update->weight) / update->weight->shape[0];
    updated->rank = update->a->shape[0];
    updated->scale = (float)update->scale;
    return update->magnitude ? rescaled_new(updated, update) : &updated->base;
}
