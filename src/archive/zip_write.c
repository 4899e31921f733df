/*
 * The formats are sketched in archive/zip_read.c and format/torch_zip.c. Every record is stored,
 * starts at a multiple of 64 and has zip64 numbers, whatever its size.
 *
 * A storage's CRC is 0, as torch itself writes on request and never checks: a true one would take
 * computing the whole view. `.format_version` is left out, since it promises torch's own layout.
 */
#include "archive/zip_write.h"

#include <zlib.h>

#define TOP "archive/"
#define ALIGNMENT 64

enum {
    VERSION_ZIP64 = 45,
    FIRST_DAY = 1 << 5 | 1,
    EXTRA_ZIP64 = 1,
    EXTRA_PADDING = 'F' | 'B' << 8
};

typedef struct {
    GByteArray *headers; /* The local ones, end to end. */
    GArray *header_ends;
    GPtrArray *contents;
    GByteArray *directory;
    uint64_t offset;
} Zipper;

static void put(GByteArray *out, uint64_t number, size_t size)
{
    g_byte_array_append(out, (const uint8_t *)&number, size);
}

static void put_text(GByteArray *out, const char *text)
{
    g_byte_array_append(out, (const uint8_t *)text, strlen(text));
}

/* The stretch that local and central headers have in common. */
static void put_common(GByteArray *out, const char *name, uint32_t crc, size_t extra_len)
{
    put(out, VERSION_ZIP64, 2);
    put(out, 0, 6); /* Flags, method and time of day. */
    put(out, FIRST_DAY, 2);
    put(out, crc, 4);
    put(out, G_MAXUINT64, 8); /* Both sizes are in the extra field. */
    put(out, strlen(name), 2);
    put(out, extra_len, 2);
}

static void put_zip64(GByteArray *out, const uint64_t *numbers, size_t count)
{
    put(out, EXTRA_ZIP64, 2);
    put(out, 8 * count, 2);
    g_byte_array_append(out, (const uint8_t *)numbers, 8 * count);
}

static void add_record(Zipper *zipper, const char *name, Blob *content, uint32_t crc)
{
    enum { LOCAL_SIZE = 30, LOCAL_EXTRA = 4 + 16 + 4, CENTRAL_EXTRA = 4 + 24 };
    uint64_t numbers[] = {content->size, content->size, zipper->offset};
    size_t unpadded = LOCAL_SIZE + strlen(name) + LOCAL_EXTRA;
    size_t padding = -(zipper->offset + unpadded) % ALIGNMENT;

    GByteArray *out = zipper->headers;
    put_text(out, "PK\3\4");
    put_common(out, name, crc, LOCAL_EXTRA + padding);
    put_text(out, name);
    put_zip64(out, numbers, 2);
    put(out, EXTRA_PADDING, 2);
    put(out, padding, 2);
    for (size_t i = 0; i < padding; i++)
        put(out, 'Z', 1);
    g_array_append_val(zipper->header_ends, out->len);
    g_ptr_array_add(zipper->contents, blob_ref(content));
    zipper->offset += unpadded + padding + content->size;

    out = zipper->directory;
    put_text(out, "PK\1\2");
    put(out, VERSION_ZIP64, 2);
    put_common(out, name, crc, CENTRAL_EXTRA);
    put(out, 0, 6);           /* No comment, disk 0, no internal attributes. */
    put(out, 0, 4);           /* No external attributes. */
    put(out, G_MAXUINT32, 4); /* The offset is in the extra field. */
    put_text(out, name);
    put_zip64(out, numbers, 3);
}

static void add_bytes(Zipper *zipper, const char *name, GBytes *bytes)
{
    g_autoptr(Blob) content = blob_from_bytes(bytes, name);
    add_record(zipper, name, content, crc32(0, g_bytes_get_data(bytes, NULL), content->size));
}

static void add_text(Zipper *zipper, const char *name, const char *text)
{
    g_autoptr(GBytes) bytes = g_bytes_new_static(text, strlen(text));
    add_bytes(zipper, name, bytes);
}

static void put_end(Zipper *zipper)
{
    GByteArray *out = zipper->directory;
    uint64_t count = zipper->contents->len, size = out->len;
    put_text(out, "PK\6\6");
    put(out, 44, 8); /* The length of the rest of this record. */
    put(out, VERSION_ZIP64, 2);
    put(out, VERSION_ZIP64, 2);
    put(out, 0, 8); /* Disk numbers. */
    put(out, count, 8);
    put(out, count, 8);
    put(out, size, 8);
    put(out, zipper->offset, 8);

    put_text(out, "PK\6\7");
    put(out, 0, 4);
    put(out, zipper->offset + size, 8);
    put(out, 1, 4); /* One disk. */

    put_text(out, "PK\5\6");
    put(out, 0, 4);
    put(out, MIN(count, G_MAXUINT16), 2);
    put(out, MIN(count, G_MAXUINT16), 2);
    put(out, size, 4);
    put(out, MIN(zipper->offset, G_MAXUINT32), 4);
    put(out, 0, 2); /* No comment. */
}

static Blob *blob_from_array(const GByteArray *array, const char *name)
{
    g_autoptr(GBytes) bytes = g_bytes_new(array->data, array->len);
    return blob_from_bytes(bytes, name);
}

Blob *zip_write(GBytes *pickle, const GPtrArray *records, const char *name, const char *id)
{
    g_autoptr(GByteArray) headers = g_byte_array_new();
    g_autoptr(GArray) header_ends = g_array_new(false, false, sizeof(guint));
    g_autoptr(GPtrArray) contents = blob_array_new();
    g_autoptr(GByteArray) directory = g_byte_array_new();
    Zipper zipper = {.headers = headers,
                     .header_ends = header_ends,
                     .contents = contents,
                     .directory = directory};
    add_bytes(&zipper, TOP "data.pkl", pickle);
    add_text(&zipper, TOP "byteorder", "little");
    add_text(&zipper, TOP "version", "3\n");
    for (guint i = 0; i < records->len; i++) {
        g_autofree char *record = g_strdup_printf(TOP "data/%u", i);
        add_record(&zipper, record, records->pdata[i], 0);
    }
    put_end(&zipper);

    g_autoptr(Blob) all_headers = blob_from_array(headers, name);
    g_autoptr(GPtrArray) parts = blob_array_new();
    for (guint i = 0, start = 0; i < contents->len; i++) {
        guint end = g_array_index(header_ends, guint, i);
        g_ptr_array_add(parts, blob_slice(all_headers, start, end - start));
        g_ptr_array_add(parts, blob_ref(contents->pdata[i]));
        start = end;
    }
    g_ptr_array_add(parts, blob_from_array(directory, name));
    return blob_concat(parts, name, id);
}
