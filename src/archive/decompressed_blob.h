/*
 * A compressed stream as a blob. One pass decodes it into the cache and proves it sound; reads then
 * come from the cache, and what has been evicted is decoded again by a decoder that is kept where
 * it stopped, so that reading in order stays linear whatever the cache's size.
 */
#pragma once

#include "archive/decompressor.h"

/* One pass over the stream, which leaves what it decodes in the cache. */
typedef struct DecodePass DecodePass;

/* `source` must have an id. */
DecodePass *decode_pass_new(Blob *source, Codec codec, Cache *cache);
void decode_pass_free(DecodePass *pass);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DecodePass, decode_pass_free)

/* The next bytes, valid until the next call; *len is 0 at the end. Fails as decompressor_read()
 * does. */
bool decode_pass_next(DecodePass *pass, const void **bytes, size_t *len, GError **error);
/* How many bytes it has given. */
uint64_t decode_pass_position(const DecodePass *pass);

/* The stream of `size` bytes, which a pass has read to its end. */
Blob *decoded_new(Blob *source, Codec codec, uint64_t size, Cache *cache);

/* Frees the decoders that are kept. Call it before the cache is closed. */
void decoded_forget_all(void);
