#include "archive/zip_read.h"

#include "archive/zip_write.h"
#include "format/fixtures.h"

#include <archive.h>
#include <archive_entry.h>

/* What libarchive writes for the files "a" and "dir/b", each of which holds its own name. */
static GByteArray *real_zip(const char *options)
{
    static const char *const names[] = {"a", "dir/b"};
    GByteArray *bytes = g_byte_array_set_size(g_byte_array_new(), 4096);
    size_t used = 0;
    struct archive *writer = archive_write_new();
    archive_write_set_format_zip(writer);
    archive_write_set_bytes_in_last_block(writer, 1);
    cr_assert_eq(archive_write_set_options(writer, options), ARCHIVE_OK);
    archive_write_open_memory(writer, bytes->data, bytes->len, &used);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, names[i]);
        archive_entry_set_mode(entry, 0100640);
        archive_entry_set_mtime(entry, 1700000001, 0);
        archive_entry_set_size(entry, (la_int64_t)strlen(names[i]));
        archive_write_header(writer, entry);
        archive_write_data(writer, names[i], strlen(names[i]));
        archive_entry_free(entry);
    }
    archive_write_free(writer);
    return g_byte_array_set_size(bytes, used);
}

static void assert_members(const GByteArray *bytes)
{
    g_autoptr(Blob) file = fixture_blob(bytes->data, bytes->len);
    g_autoptr(Zip) zip = zip_open(file, NULL);
    cr_assert(zip && zip_count(zip) == 2);
    const ZipMember *member = zip_member(zip, 1);
    cr_assert_str_eq(member->name, "dir/b");
    cr_assert(member->mode == 0100640 && member->mtime == 1700000001 && member->size == 5);
    g_autoptr(Blob) packed = zip_open_compressed(zip, member);
    char text[6] = "";
    cr_assert(blob_read(packed, text, 5, 0, NULL));
    cr_assert_str_eq(text, "dir/b");
}

Test(zip, reads_what_libarchive_writes)
{
    g_autoptr(GByteArray) plain = real_zip("compression=store");
    g_autoptr(GByteArray) wide = real_zip("compression=store,zip64");
    assert_members(plain);
    assert_members(wide);
}

Test(zip, finds_the_end_before_the_longest_comment)
{
    g_autoptr(GByteArray) bytes = real_zip("compression=store,zip64");
    guint end = bytes->len;
    g_byte_array_set_size(bytes, end + G_MAXUINT16);
    memset(bytes->data + end - 2, 0xff, G_MAXUINT16 + 2);
    assert_members(bytes);
}

Test(zip, a_zip_stored_in_a_cut_file_is_not_its_end)
{
    g_autoptr(GByteArray) bytes = real_zip("compression=store");
    g_byte_array_prepend(bytes, (const uint8_t *)BYTES("PK\3\4 and the start of a record"));
    g_autoptr(Blob) file = fixture_blob(bytes->data, bytes->len);
    GError *error = NULL;
    cr_assert_null(zip_open(file, &error));
    assert_error(&error, CKPT_ERROR_INCOMPLETE, "directory");
}

Test(zip, a_local_header_is_read_late_and_once)
{
    g_autoptr(GByteArray) bytes = real_zip("compression=store");
    g_autoptr(Blob) file = probe_new(fixture_blob(bytes->data, bytes->len));
    g_autoptr(Zip) zip = zip_open(file, NULL);
    size_t reads = probe(file)->reads;
    g_autoptr(Blob) packed = zip_open_compressed(zip, zip_member(zip, 0));
    blob_prefetch(packed, 1, 0);
    cr_assert(probe(file)->reads == reads && probe(file)->prefetches == 2);
    char byte = 0;
    cr_assert(blob_read(packed, &byte, 1, 0, NULL) && blob_read(packed, &byte, 1, 0, NULL));
    cr_assert_eq(probe(file)->reads, reads + 3);
}

Test(zip, a_damaged_local_header_is_an_error)
{
    g_autoptr(GByteArray) bytes = real_zip("compression=store");
    bytes->data[29] = 0x7f; /* The extra field would run past the directory. */
    g_autoptr(Blob) file = fixture_blob(bytes->data, bytes->len);
    g_autoptr(Zip) zip = zip_open(file, NULL);
    g_autoptr(Blob) packed = zip_open_compressed(zip, zip_member(zip, 0));
    GError *error = NULL;
    cr_assert_null(blob_read_all(packed, 1, &error));
    assert_error(&error, CKPT_ERROR_FORMAT, "header");
}

Test(zip, members_above_and_beyond_four_gibibytes)
{
    g_autoptr(GBytes) pickle = g_bytes_new_static(BYTES("N."));
    g_autoptr(GPtrArray) records = blob_array_new();
    g_ptr_array_add(records, blob_zeros(5ULL << 30));
    g_ptr_array_add(records, fixture_blob(BYTES("last")));
    g_autoptr(Blob) file = zip_write(pickle, records, "large", NULL);
    g_autoptr(Zip) zip = zip_open(file, NULL);
    cr_assert_eq(zip_member(zip, zip_count(zip) - 2)->size, 5ULL << 30);
    g_autoptr(Blob) packed = zip_open_compressed(zip, zip_member(zip, zip_count(zip) - 1));
    char text[5] = "";
    cr_assert(blob_read(packed, text, 4, 0, NULL));
    cr_assert_str_eq(text, "last");
}

Test(zip, a_size_that_no_file_can_have_is_damage)
{
    g_autoptr(GByteArray) bytes = g_byte_array_set_size(g_byte_array_new(), 46 + 12 + 22);
    memset(bytes->data, 0, bytes->len);
    memcpy(bytes->data, BYTES("PK\1\2\0\0\0\0\0\0\x08"));            /* Deflated. */
    memcpy(bytes->data + 24, BYTES("\xff\xff\xff\xff\0\0\x0c"));     /* See the extra field. */
    memcpy(bytes->data + 46, BYTES("\1\0\x08\0\0\0\0\0\0\0\0\x80")); /* 2^63 bytes. */
    memcpy(bytes->data + 58, BYTES("PK\5\6\0\0\0\0\1\0\1\0\x3a"));
    g_autoptr(Blob) file = fixture_blob(bytes->data, bytes->len);
    GError *error = NULL;
    cr_assert_null(zip_open(file, &error));
    assert_error(&error, CKPT_ERROR_FORMAT, "directory");

    bytes->data[57] = 0x7f;
    g_autoptr(Blob) largest = fixture_blob(bytes->data, bytes->len);
    g_autoptr(Zip) zip = zip_open(largest, NULL);
    cr_assert_not_null(zip);
}
