#include "tensor/compressed.h"

#include "archive/decompressed_blob.h"
#include "archive/zip_members.h"
#include "base/memo.h"
#include "tensor/block_cache.h"

#include <inttypes.h>
#include <stdatomic.h>

/* To decode less than this again costs less than to keep it in the cache. */
#define MIN_CACHED CACHE_UNIT

typedef struct {
    Blob base;
    Blob *source, *decoded;
    Codec codec;
    atomic_bool is_checked;
} Compressed;

bool compressed_read_start(Blob *source, Codec codec, void *buf, size_t len, size_t *count,
                           GError **error)
{
    g_autoptr(Decompressor) decoder = decompressor_new(source, codec, block_cache_get_cache());
    return decompressor_read(decoder, buf, len, count, error);
}

Blob *compressed_zip_member(const Blob *file, const Zip *zip, size_t index, GError **error)
{
    g_autofree char *name = g_strconcat(file->name, "/", zip_member(zip, index)->name, NULL);
    g_autofree char *id =
        file->id ? g_strdup_printf("%s#%zu", file->id, index) : g_uuid_string_random();
    return zip_members_open(zip, index, name, id, block_cache_get_cache(), error);
}

static bool check_length(const Compressed *stream, uint64_t len, GError **error)
{
    return len == stream->base.size || fail(error, CKPT_ERROR_FORMAT,
                                            "%s: a compressed chunk does not hold the %" PRIu64
                                            " bytes of its shape; copy all the files from one save",
                                            stream->base.name, stream->base.size);
}

static bool decode_all(void *input, GError **error)
{
    const Compressed *stream = input;
    Cache *cache = block_cache_get_cache();
    g_autofree char *key =
        g_strdup_printf("length-1 %" PRIu64 " %s", stream->base.size, stream->source->id);
    g_autoptr(GBytes) known = cache_get_metadata(cache, key);
    if (known)
        return true;
    g_autoptr(DecodePass) pass = decode_pass_new(stream->source, stream->codec, cache);
    for (size_t len = 1; len > 0 && decode_pass_position(pass) <= stream->base.size;) {
        const void *bytes;
        if (!decode_pass_next(pass, &bytes, &len, error))
            return false;
    }
    if (!check_length(stream, decode_pass_position(pass), error))
        return false;
    known = g_bytes_new(NULL, 0);
    cache_put_metadata(cache, key, known);
    return true;
}

static bool small_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    const Compressed *stream = (Compressed *)self;
    g_autofree char *bytes = g_malloc(self->size + 1);
    size_t count = 0;
    if (!compressed_read_start(stream->source, stream->codec, bytes, self->size + 1, &count,
                               error) ||
        !check_length(stream, count, error))
        return false;
    memcpy(buf, bytes + offset, len);
    return true;
}

static bool large_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    Compressed *stream = (Compressed *)self;
    if (!stream->is_checked) {
        g_autofree char *key =
            g_strdup_printf("length %" PRIu64 " %s", self->size, stream->source->id);
        if (!memo_check(decode_all, key, stream, error))
            return false;
        stream->is_checked = true;
    }
    return blob_read(stream->decoded, buf, len, offset, error);
}

/* The source's matching range, as tensors hardly compress. A decoder fetches the rest itself. */
static void compressed_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    const Compressed *stream = (Compressed *)self;
    if (stream->decoded && stream->decoded->ops->held(stream->decoded, len, offset) == len) {
        blob_prefetch(stream->decoded, len, offset);
        return;
    }
    bool is_small = !stream->decoded, is_last = offset + len == self->size;
    blob_prefetch(stream->source, is_small || is_last ? stream->source->size : len,
                  is_small ? 0 : offset);
}

static void compressed_destroy(Blob *self)
{
    blob_unref(((Compressed *)self)->source);
    blob_unref(((Compressed *)self)->decoded);
}

Blob *compressed_new(Blob *source, Codec codec, uint64_t size)
{
    static const BlobOps small_ops = {
        .read = small_read, .prefetch = compressed_prefetch, .destroy = compressed_destroy};
    static const BlobOps large_ops = {
        .read = large_read, .prefetch = compressed_prefetch, .destroy = compressed_destroy};
    bool is_small = size < MIN_CACHED;
    Compressed *stream =
        blob_new_part(sizeof *stream, is_small ? &small_ops : &large_ops, size, source);
    stream->source = blob_ref(source);
    stream->codec = codec;
    stream->decoded = is_small ? NULL : decoded_new(source, codec, size, block_cache_get_cache());
    return &stream->base;
}
