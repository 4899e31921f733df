/* A tar, a zip or a compressed tar as a folder: every name is listed and every file is read. */
#include "fuzz.h"

#include "archive/archive.h"
#include "archive/tar_read.h"

#define MAX_VISITS 40

/* Else nearly every mutation of a header would end at its checksum. */
static GBytes *with_tar_checksums(GBytes *input)
{
    enum { SUM_AT = 148, SUM_SIZE = 8, MAGIC_AT = 257 };
    GByteArray *bytes = g_bytes_unref_to_array(g_bytes_ref(input));
    for (size_t at = 0; at + TAR_BLOCK <= bytes->len; at += TAR_BLOCK) {
        uint8_t *block = bytes->data + at;
        if (memcmp(block + MAGIC_AT, "ustar", 5) != 0)
            continue;
        unsigned sum = 0;
        memset(block + SUM_AT, ' ', SUM_SIZE);
        for (int i = 0; i < TAR_BLOCK; i++)
            sum += block[i];
        g_snprintf((char *)block + SUM_AT, SUM_SIZE - 1, "%06o", sum);
    }
    return g_byte_array_free_to_bytes(bytes);
}

static void visit(Dir *dir, int *visits)
{
    GError *error = NULL;
    g_autoptr(Listing) listing = dir_list(dir, &error);
    if (!fuzz_judge(listing, &error))
        return;
    for (size_t i = 0; i < listing->count && ++*visits < MAX_VISITS; i++) {
        const Entry *entry = &listing->entries[i];
        require(!entry->link || *entry->link != '/');
        require(entry->mode <= 0777 && entry->size <= G_MAXINT64);
        if (entry->kind == ENTRY_DIR) {
            g_autoptr(Dir) child = dir_open_dir(dir, entry);
            visit(child, visits);
            continue;
        }
        g_autoptr(Blob) file = dir_open_blob(dir, entry, &error);
        if (fuzz_judge(file, &error)) {
            require(file->size == entry->size);
            fuzz_sample(file);
        }
    }
}

void fuzz_archive(GBytes *input)
{
    g_autoptr(GBytes) content = with_tar_checksums(input);
    g_autoptr(Dir) parent = bundle_of_file("top.tar", content);
    g_autoptr(Listing) listing = dir_list(parent, NULL);
    g_autoptr(Dir) archive = archive_open(parent, listing->entries, fuzz_cache);
    GError *error = NULL;
    fuzz_judge(dir_check(archive, &error), &error);
    visit(archive, &(int){0});
}
