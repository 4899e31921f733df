/*
 * One row of a transposed tensor touches the whole storage, so rows are gathered many at a time,
 * as a block. A block is a box of the tensor. The box is halved along its widest stride until each
 * piece is a short, dense stretch of the storage, which is read at once and scattered.
 */
#include "tensor/strided.h"

#include "tensor/block_cache.h"
#include "tensor/limits.h"

#include <stdatomic.h>

#define CHUNK ((size_t)256 << 10) /* The longest stretch that is read at once. */
#define GAP ((size_t)16 << 10)    /* Reading across a gap this wide is cheaper than two reads. */
#define HINT_GRAIN ((uint64_t)1 << 20)

typedef struct {
    uint64_t count;
    uint64_t from, to; /* Strides in bytes: in the storage, and in the result. */
} Axis;

typedef struct {
    Blob base;
    Blob *source;                              /* From the first element to the last. */
    size_t width;                              /* Of an element. */
    _Atomic uint64_t hinted_start, hinted_end; /* What was last prefetched of the source. */
    unsigned rank;
    Axis axes[];
} Strided;

/* A box of the tensor. */
typedef struct {
    uint64_t from; /* Where its first element is in the source. */
    size_t width;
    unsigned rank;
    Axis axes[LIMIT_RANK];
} Box;

static uint64_t span(const Axis *axes, unsigned rank, size_t width)
{
    uint64_t bytes = width;
    for (unsigned i = 0; i < rank; i++)
        bytes += (axes[i].count - 1) * axes[i].from;
    return bytes;
}

static inline void copy_each(char *to, const char *from, Axis axis, size_t width)
{
    for (uint64_t i = 0; i < axis.count; i++)
        memcpy(to + i * axis.to, from + i * axis.from, width);
}

/* The constant widths let the compiler turn each memcpy() into one move. */
static void copy_line(char *to, const char *from, Axis axis, size_t width)
{
    if (axis.from == width && axis.to == width)
        memcpy(to, from, axis.count * width);
    else if (width == 2)
        copy_each(to, from, axis, 2);
    else if (width == 4)
        copy_each(to, from, axis, 4);
    else if (width == 8)
        copy_each(to, from, axis, 8);
    else
        copy_each(to, from, axis, width);
}

/* Copies along the axis `line` innermost, and along the others from `axis` on around it. */
static void scatter(const Box *box, unsigned axis, unsigned line, char *to, const char *from)
{
    axis += axis == line;
    if (axis == box->rank) {
        copy_line(to, from, box->axes[line], box->width);
        return;
    }
    Axis outer = box->axes[axis];
    for (uint64_t i = 0; i < outer.count; i++)
        scatter(box, axis + 1, line, to + i * outer.to, from + i * outer.from);
}

/* The last axis that is long enough to be worth a loop, so that writes stay close together. */
static unsigned choose_line(const Box *box)
{
    unsigned line = box->rank - 1;
    for (unsigned i = line; i-- > 0 && box->axes[line].count < 8;) {
        if (box->axes[i].count > box->axes[line].count)
            line = i;
    }
    return line;
}

/* The axis along which to halve the box, or NULL if it should be read as it is. */
static Axis *choose_cut(Box *box, uint64_t bytes)
{
    Axis *widest = NULL;
    for (Axis *axis = box->axes; axis < box->axes + box->rank; axis++) {
        if (axis->count > 1 && axis->from > (widest ? widest->from : 0))
            widest = axis;
    }
    if (!widest)
        return NULL;
    uint64_t slab = bytes - (widest->count - 1) * widest->from;
    return bytes > CHUNK || widest->from > slab + GAP ? widest : NULL;
}

/* Leaves the box as it found it. Each call halves an axis, which bounds the depth. */
static bool gather(Blob *source, Box *box, char *to, char *chunk, GError **error)
{
    uint64_t bytes = span(box->axes, box->rank, box->width);
    Axis *cut = choose_cut(box, bytes);
    if (!cut) {
        if (!blob_read(source, chunk, bytes, box->from, error))
            return false;
        scatter(box, 0, choose_line(box), to, chunk);
        return true;
    }
    uint64_t count = cut->count, half = count / 2;
    cut->count = half;
    bool ok = gather(source, box, to, chunk, error);
    cut->count = count - half;
    box->from += half * cut->from;
    ok = ok && gather(source, box, to + half * cut->to, chunk, error);
    box->from -= half * cut->from;
    cut->count = count;
    return ok;
}

/* The smallest box that holds a range of the result. */
static Box box_around(const Strided *strided, uint64_t start, uint64_t size)
{
    Box box = {.width = strided->width, .rank = strided->rank};
    bool whole = false;
    for (unsigned i = 0; i < strided->rank; i++) {
        Axis axis = strided->axes[i];
        if (!whole) {
            uint64_t first = start / axis.to % axis.count;
            box.from += first * axis.from;
            axis.count = (start + size - 1) / axis.to % axis.count - first + 1;
            whole = axis.count > 1;
        }
        box.axes[i] = axis;
    }
    return box;
}

static BlockRange choose_block(Blob *self, uint64_t offset, uint64_t limit)
{
    const Axis *axis = ((Strided *)self)->axes;
    while (axis->to > limit)
        axis++;
    uint64_t whole = axis->count * axis->to, size = limit / axis->to * axis->to;
    uint64_t within = offset % whole / size * size;
    return (BlockRange){offset / whole * whole + within, MIN(size, whole - within)};
}

static bool fill_block(Blob *self, void *buf, BlockRange range, GError **error)
{
    Strided *strided = (Strided *)self;
    Box box = box_around(strided, range.start, range.size);
    uint64_t bytes = span(box.axes, box.rank, box.width);
    blob_prefetch(strided->source, bytes, box.from);
    g_autofree char *chunk = g_malloc(MIN(bytes, CHUNK));
    return gather(strided->source, &box, buf, chunk, error);
}

static bool strided_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    static const BlockOps ops = {.choose = choose_block, .fill = fill_block};
    if (len == self->size)
        return fill_block(self, buf, (BlockRange){0, len}, error);
    return block_cache_read(self, &ops, buf, len, offset, error);
}

/* Every range of a transposed tensor maps to nearly all of the source: that is asked for once. */
static void strided_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    Strided *strided = (Strided *)self;
    Box box = box_around(strided, offset, len);
    uint64_t start = box.from / HINT_GRAIN * HINT_GRAIN;
    uint64_t end =
        (box.from + span(box.axes, box.rank, box.width) - 1) / HINT_GRAIN * HINT_GRAIN + HINT_GRAIN;
    if (!blob_is_tracing()) {
        if (offset > 0 && start >= strided->hinted_start && end <= strided->hinted_end)
            return;
        strided->hinted_start = start;
        strided->hinted_end = end;
    }
    blob_prefetch(strided->source, end - start, start);
}

static void strided_destroy(Blob *self)
{
    block_cache_forget(self);
    blob_unref(((Strided *)self)->source);
}

/* Leaves out the axes of length 1, and joins neighbours that step as one. Returns the rank. */
static unsigned simplify(const Tensor *tensor, size_t width, Axis *axes)
{
    unsigned rank = 0;
    uint64_t to = tensor_count(tensor) * width;
    for (unsigned i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] == 1)
            continue;
        to /= tensor->shape[i];
        Axis axis = {tensor->shape[i], tensor->strides[i] * width, to};
        if (rank > 0 && axes[rank - 1].from == axis.from * axis.count)
            axis.count *= axes[--rank].count;
        axes[rank++] = axis;
    }
    if (rank == 0)
        axes[rank++] = (Axis){1, width, width};
    return rank;
}

Blob *strided_new(const Tensor *tensor)
{
    static const BlobOps ops = {
        .read = strided_read, .prefetch = strided_prefetch, .destroy = strided_destroy};
    Blob *bytes = tensor->storage->bytes;
    size_t width = dtype_info(tensor->dtype)->size;
    Strided *strided = blob_new_part(sizeof *strided + (tensor->rank + 1) * sizeof(Axis), &ops,
                                     tensor_count(tensor) * width, bytes);
    strided->width = width;
    strided->rank = simplify(tensor, width, strided->axes);
    strided->source = blob_slice(bytes, tensor->start, span(strided->axes, strided->rank, width));
    return &strided->base;
}
