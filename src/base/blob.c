#include "base/blob.h"

#include "base/text.h"

#include <inttypes.h>

static Blob *allocate(size_t struct_size, const BlobOps *ops, uint64_t size)
{
    Blob *blob = g_malloc0(struct_size);
    blob->ops = ops;
    blob->size = size;
    g_atomic_ref_count_init(&blob->refs);
    return blob;
}

void *blob_new(size_t struct_size, const BlobOps *ops, uint64_t size, const char *name,
               const char *id)
{
    Blob *blob = allocate(struct_size, ops, size);
    blob->name = g_ref_string_new(name);
    blob->id = g_strdup(id);
    return blob;
}

void *blob_new_part(size_t struct_size, const BlobOps *ops, uint64_t size, const Blob *whole)
{
    Blob *blob = allocate(struct_size, ops, size);
    blob->name = g_ref_string_acquire(whole->name);
    return blob;
}

Blob *blob_ref(Blob *blob)
{
    g_atomic_ref_count_inc(&blob->refs);
    return blob;
}

void blob_unref(Blob *blob)
{
    if (!blob || !g_atomic_ref_count_dec(&blob->refs))
        return;
    if (blob->ops->destroy)
        blob->ops->destroy(blob);
    g_ref_string_release(blob->name);
    g_free(blob->id);
    g_free(blob);
}

GPtrArray *blob_array_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)blob_unref);
}

bool blob_read(Blob *blob, void *buf, size_t len, uint64_t offset, GError **error)
{
    if (offset > blob->size || len > blob->size - offset)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: ends before the %zu bytes at %" PRIu64
                    "; let the save finish or copy the file again",
                    blob->name, len, offset);
    return len == 0 || blob->ops->read(blob, buf, len, offset, error);
}

GBytes *blob_read_bytes(Blob *blob, size_t len, uint64_t offset, GError **error)
{
    g_autofree void *buf = g_malloc(MAX(len, 1));
    if (!blob_read(blob, buf, len, offset, error))
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&buf), len);
}

GBytes *blob_read_all(Blob *blob, size_t limit, GError **error)
{
    if (blob->size > limit)
        return fail_null(error, CKPT_ERROR_LIMIT,
                         "%s: has %" PRIu64 " bytes, and the limit for such a file is %zu",
                         blob->name, blob->size, limit);
    return blob_read_bytes(blob, blob->size, 0, error);
}

static _Thread_local struct {
    BlobTracer report;
    void *data;
} tracer;

void blob_prefetch(Blob *blob, uint64_t len, uint64_t offset)
{
    if (len == 0 || offset >= blob->size)
        return;
    len = MIN(len, blob->size - offset);
    if (blob->ops->held && tracer.report)
        tracer.report(blob, len, offset, tracer.data);
    else if (blob->ops->prefetch)
        blob->ops->prefetch(blob, len, offset);
}

void blob_trace(Blob *blob, BlobTracer report, void *data)
{
    tracer.report = report;
    tracer.data = data;
    blob_prefetch(blob, blob->size, 0);
    tracer.report = NULL;
}

bool blob_is_tracing(void)
{
    return tracer.report != NULL;
}

typedef struct {
    Blob base;
    Blob *parent;
    uint64_t start;
} Slice;

static bool slice_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    Slice *slice = (Slice *)self;
    return blob_read(slice->parent, buf, len, slice->start + offset, error);
}

static void slice_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    Slice *slice = (Slice *)self;
    blob_prefetch(slice->parent, len, slice->start + offset);
}

static void slice_destroy(Blob *self)
{
    blob_unref(((Slice *)self)->parent);
}

static const BlobOps slice_ops = {
    .read = slice_read, .prefetch = slice_prefetch, .destroy = slice_destroy};

Blob *blob_slice(Blob *parent, uint64_t start, uint64_t size)
{
    Slice *slice = blob_new_part(sizeof *slice, &slice_ops, size, parent);
    slice->parent = blob_ref(parent);
    slice->start = start;
    return &slice->base;
}

Blob *blob_member(Blob *parent, uint64_t start, uint64_t size, const char *name)
{
    g_autofree char *id =
        parent->id ? g_strdup_printf("%s[%" PRIu64 "+%" PRIu64 "]", parent->id, start, size) : NULL;
    Slice *slice = blob_new(sizeof *slice, &slice_ops, size, name, id);
    slice->parent = blob_ref(parent);
    slice->start = start;
    return &slice->base;
}

typedef struct {
    Blob base;
    GBytes *bytes;
} Memory;

static bool memory_read(Blob *self, void *buf, size_t len, uint64_t offset,
                        G_GNUC_UNUSED GError **error)
{
    const char *data = g_bytes_get_data(((Memory *)self)->bytes, NULL);
    memcpy(buf, data + offset, len);
    return true;
}

static void memory_destroy(Blob *self)
{
    g_bytes_unref(((Memory *)self)->bytes);
}

Blob *blob_from_bytes(GBytes *bytes, const char *name)
{
    static const BlobOps ops = {.read = memory_read, .destroy = memory_destroy};
    size_t size = g_bytes_get_size(bytes);
    g_autofree char *id = text_digest(g_bytes_get_data(bytes, NULL), size);
    Memory *memory = blob_new(sizeof *memory, &ops, size, name, id);
    memory->bytes = g_bytes_ref(bytes);
    return &memory->base;
}

static bool zeros_read(G_GNUC_UNUSED Blob *self, void *buf, size_t len,
                       G_GNUC_UNUSED uint64_t offset, G_GNUC_UNUSED GError **error)
{
    memset(buf, 0, len);
    return true;
}

Blob *blob_zeros(uint64_t size)
{
    static const BlobOps ops = {.read = zeros_read};
    return blob_new(sizeof(Blob), &ops, size, "zeros", NULL);
}

typedef struct {
    Blob base;
    GPtrArray *parts;
    uint64_t ends[]; /* Where each part ends. */
} Concat;

/* The first part that ends after `offset`. */
static guint concat_find(const Concat *concat, uint64_t offset)
{
    guint low = 0, high = concat->parts->len;
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (concat->ends[middle] > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void concat_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    Concat *concat = (Concat *)self;
    for (guint i = concat_find(concat, offset); len > 0; i++) {
        Blob *part = concat->parts->pdata[i];
        uint64_t count = MIN(len, concat->ends[i] - offset);
        blob_prefetch(part, count, offset - (concat->ends[i] - part->size));
        offset += count;
        len -= count;
    }
}

static bool concat_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    Concat *concat = (Concat *)self;
    guint first = concat_find(concat, offset);
    /* Parts may lie in different objects, whose round trips should overlap. */
    if (offset + len > concat->ends[first])
        concat_prefetch(self, len, offset);
    char *out = buf;
    for (guint i = first; len > 0; i++) {
        Blob *part = concat->parts->pdata[i];
        size_t count = MIN(len, concat->ends[i] - offset);
        if (!blob_read(part, out, count, offset - (concat->ends[i] - part->size), error))
            return false;
        out += count;
        offset += count;
        len -= count;
    }
    return true;
}

static void concat_destroy(Blob *self)
{
    g_ptr_array_unref(((Concat *)self)->parts);
}

Blob *blob_concat(GPtrArray *parts, const char *name, const char *id)
{
    static const BlobOps ops = {
        .read = concat_read, .prefetch = concat_prefetch, .destroy = concat_destroy};
    Concat *concat = blob_new(sizeof *concat + parts->len * sizeof(uint64_t), &ops, 0, name, id);
    concat->parts = g_ptr_array_ref(parts);
    for (guint i = 0; i < parts->len; i++) {
        concat->base.size += ((Blob *)parts->pdata[i])->size;
        concat->ends[i] = concat->base.size;
    }
    return &concat->base;
}
