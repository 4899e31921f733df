/* Decompresses a blob from its start, fetching ahead of itself. One thread uses it at a time. */
#pragma once

#include "cache/cache.h"

typedef enum {
    CODEC_NONE,
    CODEC_GZIP,
    CODEC_DEFLATE, /* As in a zip: no header and no checksum. */
    CODEC_ZSTD,
    CODEC_XZ,
    CODEC_BZIP2,
    CODEC_LZ4,
} Codec;

#define CODEC_MAGIC_SIZE 6
Codec codec_detect(const uint8_t head[CODEC_MAGIC_SIZE]);

typedef struct Decompressor Decompressor;

Decompressor *decompressor_new(Blob *source, Codec codec, Cache *cache);
void decompressor_free(Decompressor *decoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Decompressor, decompressor_free)

/*
 * Fills `buf` unless the stream ends, and sets *count. Only the end proves the checksums right.
 * Fails with INCOMPLETE if the source is cut short, FORMAT if it is damaged, and LIMIT if it
 * expands beyond reason; *count is then what came before that, and the decoder is of no more use.
 */
bool decompressor_read(Decompressor *decoder, void *buf, size_t len, size_t *count, GError **error);
