/* A tensor's bytes that are stored as one compressed stream, such as a zarr chunk. */
#pragma once

#include "archive/decompressor.h"
#include "archive/zip_read.h"

/*
 * The `size` bytes that `source`, which must have an id, decodes to. Reads nothing. The first read
 * decodes all of it into the cache, and fails with FORMAT if that gives any other length.
 */
Blob *compressed_new(Blob *source, Codec codec, uint64_t size);

/* The same for a member of the zip in `file`, which is also checked against its CRC. */
Blob *compressed_zip_member(const Blob *file, const Zip *zip, size_t index, GError **error);

/* Decodes only the start of a stream. *count is less than `len` if the stream is shorter. */
bool compressed_read_start(Blob *source, Codec codec, void *buf, size_t len, size_t *count,
                           GError **error);
