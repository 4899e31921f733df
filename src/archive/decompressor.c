#include "archive/decompressor.h"

#include "base/request.h"

#include <archive.h>
#include <errno.h>
#include <lzma.h>
#define ZLIB_CONST
#include <zlib.h>

#define INPUT_SIZE ((size_t)256 << 10)
#define MAX_LOOKAHEAD ((uint64_t)192 << 20)
/* A checkpoint hardly compresses. This leaves room for one that is mostly zeros. */
#define FREE_EXPANSION ((uint64_t)1 << 30)
#define MAX_RATIO 1000
/* A dictionary of 128 MiB, twice that of xz -9. zstd has the same limit on its window. */
#define MAX_XZ_MEMORY ((uint64_t)130 << 20)

struct Decompressor {
    Blob *source;
    Codec codec;
    Cache *cache;
    CancelToken *cancel;
    uint64_t position, fetched_to, produced;
    bool ran_out, ended;
    GError *failure; /* Of a read of the source. */
    /* libarchive checks neither gzip's CRC nor xz's memory, so their own libraries decode them. */
    z_stream zlib;
    lzma_stream xz;
    struct archive *reader;
    uint8_t input[INPUT_SIZE];
};

static const struct {
    const char *magic;
    size_t magic_size;
    int (*enable)(struct archive *reader);
} codecs[] = {
    [CODEC_GZIP] = {"\x1f\x8b\x08", 3, NULL},
    [CODEC_ZSTD] = {"\x28\xb5\x2f\xfd", 4, archive_read_support_filter_zstd},
    [CODEC_XZ] = {"\xfd\x37\x7a\x58\x5a\x00", 6, NULL},
    [CODEC_BZIP2] = {"BZh", 3, archive_read_support_filter_bzip2},
    [CODEC_LZ4] = {"\x04\x22\x4d\x18", 4, archive_read_support_filter_lz4},
};

Codec codec_detect(const uint8_t head[CODEC_MAGIC_SIZE])
{
    for (Codec codec = 0; codec < G_N_ELEMENTS(codecs); codec++)
        if (codecs[codec].magic && !memcmp(head, codecs[codec].magic, codecs[codec].magic_size))
            return codec;
    /* pzstd opens with a skippable frame. */
    return (head[0] & 0xf0) == 0x50 && !memcmp(head + 1, "\x2a\x4d\x18", 3) ? CODEC_ZSTD
                                                                            : CODEC_NONE;
}

Decompressor *decompressor_new(Blob *source, Codec codec, Cache *cache)
{
    Decompressor *decoder = g_new0(Decompressor, 1);
    decoder->source = blob_ref(source);
    decoder->codec = codec;
    decoder->cache = cache;
    decoder->cancel = cancel_token_new();
    if (codec == CODEC_GZIP || codec == CODEC_DEFLATE)
        inflateInit2(&decoder->zlib, codec == CODEC_GZIP ? 16 + MAX_WBITS : -MAX_WBITS);
    return decoder;
}

void decompressor_free(Decompressor *decoder)
{
    inflateEnd(&decoder->zlib);
    lzma_end(&decoder->xz);
    archive_read_free(decoder->reader);
    g_clear_error(&decoder->failure);
    cancel_token_cancel(decoder->cancel);
    cancel_token_unref(decoder->cancel);
    blob_unref(decoder->source);
    g_free(decoder);
}

static void look_ahead(Decompressor *decoder)
{
    /* The output passes through the cache too, and must not push out the input. */
    uint64_t window = MIN(cache_room(decoder->cache) / 8, MAX_LOOKAHEAD);
    uint64_t end = decoder->position + window;
    if (decoder->fetched_to + window / 8 > end)
        return;
    CancelToken *outer = context_get()->cancel;
    context_get()->cancel = decoder->cancel;
    blob_prefetch(decoder->source, end - decoder->fetched_to, decoder->fetched_to);
    context_get()->cancel = outer;
    decoder->fetched_to = end;
}

/* The count of new bytes in `input`: 0 at the end, and negative with `failure` set. */
static la_ssize_t refill(Decompressor *decoder)
{
    size_t len = MIN(INPUT_SIZE, decoder->source->size - decoder->position);
    decoder->ran_out = len == 0;
    look_ahead(decoder);
    if (decoder->failure || !context_may_wait(&decoder->failure) ||
        !blob_read(decoder->source, decoder->input, len, decoder->position, &decoder->failure))
        return -1;
    decoder->position += len;
    return (la_ssize_t)len;
}

static bool fail_decoding(Decompressor *decoder, const char *cause, GError **error)
{
    if (decoder->failure)
        return error_propagate(error, &decoder->failure);
    if (decoder->ran_out)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: the compressed data is cut short; let the copy finish or copy it again",
                    decoder->source->name);
    /* libarchive passes on zstd's words, but not its code. */
    if (cause && strstr(cause, "requires too much memory"))
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: its window is larger than the limit of 128 MiB; pack it again with zstd "
                    "--long=27 or less",
                    decoder->source->name);
    return fail(error, CKPT_ERROR_FORMAT,
                "%s: the compressed data is damaged (%s); pack or copy it again",
                decoder->source->name, cause ? cause : "it cannot be decoded");
}

static bool zlib_refill(Decompressor *decoder)
{
    if (decoder->zlib.avail_in > 0)
        return true;
    la_ssize_t len = refill(decoder);
    decoder->zlib.next_in = decoder->input;
    decoder->zlib.avail_in = (uInt)MAX(len, 0);
    return len >= 0;
}

static bool zlib_read(Decompressor *decoder, void *buf, size_t len, size_t *count, GError **error)
{
    z_stream *zlib = &decoder->zlib;
    zlib->next_out = buf;
    zlib->avail_out = (uInt)len;
    int status = zlib_refill(decoder) ? inflate(zlib, Z_NO_FLUSH) : Z_ERRNO;
    *count = len - zlib->avail_out;
    if (status == Z_OK)
        return true;
    if (status != Z_STREAM_END || !zlib_refill(decoder))
        return fail_decoding(decoder, zlib->msg, error);
    /* Another member may follow, or zeros that pad the file to a tape's block. */
    decoder->ended = decoder->codec != CODEC_GZIP || zlib->avail_in == 0 || *zlib->next_in == 0;
    inflateReset(zlib);
    return true;
}

static bool xz_read(Decompressor *decoder, void *buf, size_t len, size_t *count, GError **error)
{
    lzma_stream *xz = &decoder->xz;
    if (!xz->internal && lzma_stream_decoder(xz, MAX_XZ_MEMORY, LZMA_CONCATENATED) != LZMA_OK)
        return fail(error, CKPT_ERROR_IO, "%s: no memory to decompress it", decoder->source->name);
    if (xz->avail_in == 0) {
        la_ssize_t got = refill(decoder);
        if (got < 0)
            return fail_decoding(decoder, NULL, error);
        xz->next_in = decoder->input;
        xz->avail_in = (size_t)got;
    }
    xz->next_out = buf;
    xz->avail_out = len;
    lzma_ret status = lzma_code(xz, decoder->ran_out ? LZMA_FINISH : LZMA_RUN);
    *count = len - xz->avail_out;
    decoder->ended = status == LZMA_STREAM_END;
    if (status == LZMA_MEM_ERROR)
        return fail(error, CKPT_ERROR_IO, "%s: no memory to decompress it", decoder->source->name);
    if (status == LZMA_MEMLIMIT_ERROR)
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: decoding it takes more than the limit of %d MiB; pack it again with xz -9 "
                    "or less",
                    decoder->source->name, (int)(MAX_XZ_MEMORY >> 20));
    return status == LZMA_OK || decoder->ended || fail_decoding(decoder, NULL, error);
}

static la_ssize_t feed_reader(struct archive *reader, void *data, const void **buffer)
{
    Decompressor *decoder = data;
    *buffer = decoder->input;
    la_ssize_t len = refill(decoder);
    if (len < 0)
        archive_set_error(reader, EIO, "the read failed");
    return len;
}

static bool open_reader(Decompressor *decoder, GError **error)
{
    struct archive *reader = decoder->reader = archive_read_new();
    /* A warning means that libarchive would run an outside program. */
    if (codecs[decoder->codec].enable(reader) != ARCHIVE_OK)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: libarchive was built without its compression; install a fuller build",
                    decoder->source->name);
    archive_read_support_format_raw(reader);
    struct archive_entry *entry;
    if (archive_read_open(reader, decoder, NULL, feed_reader, NULL) != ARCHIVE_OK ||
        archive_read_next_header(reader, &entry) != ARCHIVE_OK || archive_filter_count(reader) < 2)
        return fail_decoding(decoder, archive_error_string(reader), error);
    return true;
}

static bool reader_read(Decompressor *decoder, void *buf, size_t len, size_t *count, GError **error)
{
    if (!decoder->reader && !open_reader(decoder, error))
        return false;
    la_ssize_t got = archive_read_data(decoder->reader, buf, len);
    if (got < 0 || decoder->failure)
        return fail_decoding(decoder, archive_error_string(decoder->reader), error);
    *count = (size_t)got;
    decoder->ended = got == 0;
    return true;
}

bool decompressor_read(Decompressor *decoder, void *buf, size_t len, size_t *count, GError **error)
{
    for (*count = 0; *count < len && !decoder->ended;) {
        size_t got = 0;
        bool ok = (codecs[decoder->codec].enable ? reader_read
                   : decoder->codec == CODEC_XZ
                       ? xz_read
                       : zlib_read)(decoder, (char *)buf + *count, len - *count, &got, error);
        *count += got;
        decoder->produced += got;
        if (!ok)
            return false;
    }
    if (decoder->produced > FREE_EXPANSION &&
        (decoder->produced - FREE_EXPANSION) / MAX_RATIO > decoder->source->size)
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: expands to more than 1 GiB plus %d times its size; unpack it yourself if "
                    "you trust it",
                    decoder->source->name, MAX_RATIO);
    return true;
}
