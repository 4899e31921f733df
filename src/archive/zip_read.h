/* The directory of a zip file, zip64 included. Torch files are zips too. */
#pragma once

#include "base/blob.h"

enum { ZIP_STORED = 0, ZIP_DEFLATED = 8 };

typedef struct {
    const char *name; /* The bytes as stored. */
    uint16_t method;
    bool encrypted;
    uint32_t crc;
    uint32_t mode; /* Unix type and permission bits, or 0. */
    int64_t mtime; /* Seconds since 1970. */
    uint64_t size, packed_size;
    uint64_t header_offset; /* Of the local header. */
} ZipMember;

typedef struct Zip Zip;

/* Reads the end of the file and the directory. INCOMPLETE if there is no end record. */
Zip *zip_open(Blob *file, GError **error);
void zip_free(Zip *zip);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Zip, zip_free)

/* In the directory's order. Members live as long as the Zip. */
size_t zip_count(const Zip *zip);
const ZipMember *zip_member(const Zip *zip, size_t index);

/*
 * A member's bytes as stored, still compressed if it is: a nameless blob that outlives the Zip.
 * Its local header is read only when the blob first is, so opening thousands costs no round trip.
 * If it is not compressed and has a CRC, the read that completes a damaged one fails with FORMAT,
 * and so do all later ones.
 */
Blob *zip_open_compressed(const Zip *zip, const ZipMember *member);

/* All that such a blob is made from, but for its size. */
typedef struct {
    Blob *file; /* Borrowed. */
    uint64_t header_offset, directory_offset;
    uint16_t name_len;
    uint32_t crc;
} ZipPlace;

/* False for any other blob. */
bool zip_find_place(const Blob *member, ZipPlace *place);
Blob *zip_open_place(const ZipPlace *place, uint64_t size);
