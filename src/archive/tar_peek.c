#include "archive/tar_peek.h"

#include "archive/archive.h"
#include "archive/tar_read.h"

#define MAX_FILES 8
#define MAX_HEADERS 32
/* Reads are counted in the cache's pages. */
#define PAGE ((uint64_t)64 << 10)
#define MAX_PAGES 4
#define MAX_DECODED ((size_t)1 << 20)

enum { NAME_SIZE = 100, SIZE_AT = 124, SIZE_SIZE = 12, TYPE_AT = 156 };

static GStrv read_names(Blob *tar, unsigned max_pages, GError **error)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    uint64_t at = 0, page = 0;
    for (unsigned headers = 0, files = 0, pages = 1;
         headers < MAX_HEADERS && files < MAX_FILES && at + TAR_BLOCK <= tar->size; headers++) {
        pages += at / PAGE != page;
        page = at / PAGE;
        if (pages > max_pages)
            break;
        uint8_t header[TAR_BLOCK];
        if (!blob_read(tar, header, sizeof header, at, error))
            return NULL;
        if (!tar_is_header(header))
            break;
        if (header[TYPE_AT] == '0' || header[TYPE_AT] == '\0') {
            g_autofree char *name = g_strndup((const char *)header, NAME_SIZE);
            g_strv_builder_add(names, name);
            files++;
        }
        g_autofree char *digits = g_strndup((const char *)header + SIZE_AT, SIZE_SIZE);
        uint64_t size = MIN(g_ascii_strtoull(digits, NULL, 8), tar->size);
        at += TAR_BLOCK + (size + TAR_BLOCK - 1) / TAR_BLOCK * TAR_BLOCK;
    }
    return g_strv_builder_end(names);
}

/* As much as the start of the file gives. */
static Blob *decode_start(Blob *file, Codec codec, Cache *cache, GError **error)
{
    g_autoptr(GBytes) bytes = blob_read_bytes(file, MIN(file->size, MAX_PAGES * PAGE), 0, error);
    if (!bytes)
        return NULL;
    g_autoptr(Blob) start = blob_from_bytes(bytes, file->name);
    g_autoptr(Decompressor) decoder = decompressor_new(start, codec, cache);
    g_autoptr(GError) failure = NULL;
    void *buffer = g_malloc(MAX_DECODED);
    size_t count = 0;
    decompressor_read(decoder, buffer, MAX_DECODED, &count, &failure);
    g_autoptr(GBytes) decoded = g_bytes_new_take(buffer, count);
    return error_ignore_permanent(error, &failure) ? blob_from_bytes(decoded, file->name) : NULL;
}

GStrv tar_peek(Blob *file, Cache *cache, GError **error)
{
    Content content;
    if (!archive_detect(file, &content, error))
        return NULL;
    if (!content.codec)
        return read_names(file, MAX_PAGES, error);
    g_autoptr(Blob) decoded = decode_start(file, content.codec, cache, error);
    return decoded ? read_names(decoded, G_MAXUINT, error) : NULL;
}
