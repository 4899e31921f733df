#include "base/blob.h"

#include <criterion/criterion.h>

static Blob *text_blob(const char *text)
{
    g_autoptr(GBytes) bytes = g_bytes_new(text, strlen(text));
    return blob_from_bytes(bytes, "text");
}

Test(blob, a_range_past_the_end_is_incomplete)
{
    g_autoptr(Blob) blob = text_blob("abc");
    char buf[4];
    g_autoptr(GError) error = NULL;
    cr_assert_not(blob_read(blob, buf, 2, 2, &error));
    cr_assert(error_is(error, CKPT_ERROR_INCOMPLETE));
    cr_assert_not(blob_read(blob, buf, 2, UINT64_MAX, NULL));
}

Test(blob, every_range_of_a_concatenation_reads_as_the_whole_does)
{
    g_autoptr(Blob) letters = text_blob("abcdef");
    g_autoptr(GPtrArray) parts = blob_array_new();
    g_ptr_array_add(parts, blob_slice(letters, 4, 2));
    g_ptr_array_add(parts, blob_zeros(0));
    g_ptr_array_add(parts, blob_zeros(2));
    g_ptr_array_add(parts, blob_slice(letters, 0, 3));
    g_autoptr(Blob) joined = blob_concat(parts, "joined", NULL);
    const char whole[] = "ef\0\0abc";
    cr_assert_eq(joined->size, 7);
    for (size_t start = 0; start <= 7; start++) {
        for (size_t len = 0; start + len <= 7; len++) {
            char buf[7];
            cr_assert(blob_read(joined, buf, len, start, NULL));
            cr_assert_eq(memcmp(buf, whole + start, len), 0);
        }
    }
}
