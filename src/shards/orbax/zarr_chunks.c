/*
 * Chunks form a regular grid. The key of one is KEY/0.1 in format 2 (KEY/0 for a scalar), and
 * KEY/c/0/1 in format 3. One that has inner chunks ends with
 *
 *   offset, length   8 bytes each, for every inner chunk; all ones if it is not stored
 *   CRC-32C          of those
 *
 * A checkpoint may have a million chunks, mostly the optimizer's, so an array's blobs are made only
 * when it is first used.
 */
#include "shards/grid.h"
#include "shards/orbax/crc32c.h"
#include "shards/orbax/zarr.h"
#include "tensor/compressed.h"
#include "tensor/strided.h"

#include <inttypes.h>

enum { INDEX_ENTRY_SIZE = 16, CRC_SIZE = 4 };

/* All of an array, or what one chunk with inner chunks holds of it. */
typedef struct {
    Blob base;
    ZarrArray array;
    KeyStore *store; /* For all of it... */
    char *key;
    Blob *stored;  /* ...and for a chunk. */
    Blob *content; /* Atomic. NULL until it has been put together. */
} Region;

/* Steps through the chunks that a shape touches, in row-major order. */
typedef struct {
    const Shape *shape, *chunk;
    uint64_t position[LIMIT_RANK]; /* In chunks. */
    bool has_started;
} Cells;

static bool cells_next(Cells *cells)
{
    if (!cells->has_started) {
        cells->has_started = true;
        return cells->shape->count > 0;
    }
    for (unsigned i = cells->shape->rank; i-- > 0;) {
        if (++cells->position[i] * cells->chunk->sizes[i] < cells->shape->sizes[i])
            return true;
        cells->position[i] = 0;
    }
    return false;
}

/* How much of the current chunk lies within the shape. */
static Shape cells_extent(const Cells *cells)
{
    Shape extent = {.rank = cells->shape->rank, .count = 1};
    for (unsigned i = 0; i < extent.rank; i++) {
        uint64_t size = cells->chunk->sizes[i];
        extent.sizes[i] = MIN(size, cells->shape->sizes[i] - cells->position[i] * size);
        extent.count *= extent.sizes[i];
    }
    return extent;
}

static char *chunk_key(const char *key, const ZarrArray *array, const Cells *cells)
{
    GString *text = g_string_new(key);
    g_string_append(text, array->is_version_3 ? "/c" : array->shape.rank == 0 ? "/0" : "/");
    for (unsigned i = 0; i < array->shape.rank; i++) {
        if (i > 0 || array->is_version_3)
            g_string_append_c(text, array->separator);
        g_string_append_printf(text, "%" PRIu64, cells->position[i]);
    }
    return g_string_free(text, false);
}

static uint64_t size_of(const ZarrArray *array, const Shape *shape)
{
    return shape->count * dtype_info(array->dtype)->size;
}

static uint64_t index_size(const ZarrArray *array)
{
    return array->chunk.count / array->inner.count * INDEX_ENTRY_SIZE + CRC_SIZE;
}

static bool could_hold(const ZarrArray *array, const Shape *chunk, uint64_t stored_size)
{
    return array->is_compressed ? stored_size > 0 : stored_size == size_of(array, chunk);
}

bool zarr_check_chunks(const KeyStore *store, const char *key, const ZarrArray *array,
                       bool may_omit, GError **error)
{
    for (Cells cells = {&array->shape, .chunk = &array->chunk}; cells_next(&cells);) {
        g_autofree char *name = chunk_key(key, array, &cells);
        const StoredValue *value = key_store_find(store, name);
        bool is_whole = !value             ? may_omit && array->fills_zeros
                        : array->has_inner ? value->size >= index_size(array)
                                           : could_hold(array, &array->chunk, value->size);
        if (!is_whole)
            return fail(error, CKPT_ERROR_INCOMPLETE,
                        "%s: the chunk %s is %s; let the save finish or copy the checkpoint again",
                        key_store_name(store), name, value ? "cut short" : "missing");
    }
    return true;
}

/* The current cell's elements, from the chunk's stored bytes. */
static Blob *open_plain_chunk(const ZarrArray *array, const Cells *cells, Blob *stored)
{
    const Shape *chunk = cells->chunk;
    g_autoptr(Blob) whole = array->is_compressed
                                ? compressed_new(stored, CODEC_ZSTD, size_of(array, chunk))
                                : blob_ref(stored);
    Shape extent = cells_extent(cells);
    if (extent.count == chunk->count)
        return g_steal_pointer(&whole);
    uint64_t strides[LIMIT_RANK], stride = 1;
    for (unsigned i = chunk->rank; i-- > 0; stride *= chunk->sizes[i])
        strides[i] = stride;
    return strided_new(&(Tensor){.dtype = array->dtype,
                                 .rank = extent.rank,
                                 .shape = extent.sizes,
                                 .strides = strides,
                                 .storage = &(Storage){.bytes = whole, .size = whole->size}});
}

static Blob *open_zeros(const ZarrArray *array, const Cells *cells)
{
    Shape extent = cells_extent(cells);
    return blob_zeros(size_of(array, &extent));
}

/* `parts` has the elements of each cell in turn. */
static Blob *join(const ZarrArray *array, const Shape *chunk, const GPtrArray *parts)
{
    const Shape *shape = &array->shape;
    g_autofree GridBox *boxes = g_new(GridBox, parts->len);
    g_autofree uint64_t *numbers = g_new(uint64_t, (size_t)2 * shape->rank * parts->len + 1);
    uint64_t *next = numbers;
    Cells cells = {shape, .chunk = chunk};
    for (guint i = 0; i < parts->len && cells_next(&cells); i++, next += (size_t)2 * shape->rank) {
        Shape extent = cells_extent(&cells);
        for (unsigned axis = 0; axis < shape->rank; axis++) {
            next[axis] = cells.position[axis] * chunk->sizes[axis];
            next[shape->rank + axis] = extent.sizes[axis];
        }
        boxes[i] = (GridBox){next, next + shape->rank, parts->pdata[i]};
    }
    return grid_new(shape, dtype_info(array->dtype)->size, boxes, parts->len);
}

static Region *region_new(const ZarrArray *array, const char *name);

static Blob *join_chunks(const Region *region)
{
    const ZarrArray *array = &region->array;
    g_autoptr(GPtrArray) parts = blob_array_new();
    for (Cells cells = {&array->shape, .chunk = &array->chunk}; cells_next(&cells);) {
        g_autofree char *name = chunk_key(region->key, array, &cells);
        g_autoptr(Blob) stored = key_store_open(region->store, name, NULL);
        if (stored && array->has_inner) {
            ZarrArray part = *array;
            part.shape = cells_extent(&cells);
            Region *inner = region_new(&part, stored->name);
            inner->stored = blob_ref(stored);
            g_ptr_array_add(parts, inner);
        } else {
            g_ptr_array_add(parts, stored ? open_plain_chunk(array, &cells, stored)
                                          : open_zeros(array, &cells));
        }
    }
    return join(array, &array->chunk, parts);
}

static Blob *open_inner_chunk(const Region *region, const Cells *cells, const uint8_t *index)
{
    const ZarrArray *array = &region->array;
    Blob *stored = region->stored;
    uint64_t number = 0, range[2];
    for (unsigned i = 0; i < array->chunk.rank; i++)
        number = number * (array->chunk.sizes[i] / array->inner.sizes[i]) + cells->position[i];
    memcpy(range, index + number * INDEX_ENTRY_SIZE, sizeof range);
    if (range[0] == UINT64_MAX && range[1] == UINT64_MAX && array->fills_zeros)
        return open_zeros(array, cells);
    if (range[0] > stored->size || range[1] > stored->size - range[0] ||
        !could_hold(array, &array->inner, range[1]))
        return NULL;
    g_autoptr(Blob) bytes = blob_member(stored, range[0], range[1], stored->name);
    return open_plain_chunk(array, cells, bytes);
}

static Blob *join_inner_chunks(const Region *region, GError **error)
{
    const ZarrArray *array = &region->array;
    size_t size = index_size(array);
    g_autoptr(GBytes) block =
        blob_read_bytes(region->stored, size, region->stored->size - size, error);
    if (!block)
        return NULL;
    const uint8_t *index = g_bytes_get_data(block, NULL);
    bool is_sound = crc32c_matches(index, size);
    g_autoptr(GPtrArray) parts = blob_array_new();
    for (Cells cells = {&array->shape, .chunk = &array->inner}; is_sound && cells_next(&cells);) {
        Blob *part = open_inner_chunk(region, &cells, index);
        g_ptr_array_add(parts, part);
        is_sound = part != NULL;
    }
    if (!is_sound)
        return fail_null(error, CKPT_ERROR_FORMAT,
                         "%s: the index of its inner chunks is damaged; copy the checkpoint again",
                         region->base.name);
    return join(array, &array->inner, parts);
}

/* Borrowed. For all of an array this reads nothing, and cannot fail. */
static Blob *get_content(Region *region, GError **error)
{
    if (!g_atomic_pointer_get(&region->content)) {
        Blob *content = region->stored ? join_inner_chunks(region, error) : join_chunks(region);
        if (!content)
            return NULL;
        if (!g_atomic_pointer_compare_and_exchange(&region->content, NULL, content))
            blob_unref(content);
    }
    return g_atomic_pointer_get(&region->content);
}

static bool region_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    Blob *content = get_content((Region *)self, error);
    return content && blob_read(content, buf, len, offset, error);
}

static void region_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    Region *region = (Region *)self;
    Blob *stored = region->stored;
    if (!stored || g_atomic_pointer_get(&region->content)) {
        blob_prefetch(get_content(region, NULL), len, offset);
        return;
    }
    /* Without the index, a guess: as a rule the inner chunks lie in order, and hardly compress. */
    blob_prefetch(stored, stored->size, stored->size - index_size(&region->array));
    blob_prefetch(stored, len, offset);
}

static void region_destroy(Blob *self)
{
    Region *region = (Region *)self;
    g_clear_pointer(&region->store, key_store_unref);
    g_free(region->key);
    blob_unref(region->stored);
    blob_unref(region->content);
}

static Region *region_new(const ZarrArray *array, const char *name)
{
    static const BlobOps ops = {
        .read = region_read, .prefetch = region_prefetch, .destroy = region_destroy};
    Region *region = blob_new(sizeof *region, &ops, size_of(array, &array->shape), name, NULL);
    region->array = *array;
    return region;
}

Blob *zarr_open(KeyStore *store, const char *key, const ZarrArray *array)
{
    Region *region = region_new(array, key_store_name(store));
    region->store = key_store_ref(store);
    region->key = g_strdup(key);
    return &region->base;
}
