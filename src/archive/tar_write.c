#include "archive/tar_write.h"

#include "archive/tar_read.h"
#include "base/time.h"

#include <archive.h>
#include <archive_entry.h>

#define RECORD (20 * TAR_BLOCK)

static la_ssize_t collect(G_GNUC_UNUSED struct archive *archive, void *data, const void *bytes,
                          size_t len)
{
    GByteArray *const *header = data;
    if (!*header)
        return ARCHIVE_FATAL;
    g_byte_array_append(*header, bytes, (guint)len);
    return (la_ssize_t)len;
}

/* A writer for each header, since one that went on would want the member's bytes next. */
static Blob *make_header(const PackMember *member, GError **error)
{
    struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, member->path);
    archive_entry_set_mode(entry, AE_IFREG | member->mode);
    archive_entry_set_size(entry, (la_int64_t)member->content->size);
    int64_t mtime = MAX(member->mtime, 0);
    archive_entry_set_mtime(entry, mtime / NANO, mtime % NANO);

    GByteArray *header = g_byte_array_new();
    struct archive *writer = archive_write_new();
    archive_write_set_format_pax(writer);
    archive_write_set_bytes_per_block(writer, 0);
    /* A name that is not ASCII gets a warning in the C locale, and is written as it is. */
    bool ok = archive_write_open(writer, (void *)&header, NULL, collect, NULL) == ARCHIVE_OK &&
              archive_write_header(writer, entry) >= ARCHIVE_WARN;
    if (!ok)
        g_set_error(error, CKPT_ERROR, CKPT_ERROR_UNSUPPORTED,
                    "%s: cannot be put in a tar (%s); rename it", member->content->name,
                    archive_error_string(writer));
    g_autoptr(GBytes) bytes = g_byte_array_free_to_bytes(g_steal_pointer(&header));
    archive_write_free(writer);
    archive_entry_free(entry);
    return ok ? blob_from_bytes(bytes, member->path) : NULL;
}

static uint64_t padding(uint64_t size, uint64_t unit)
{
    return (unit - size % unit) % unit;
}

Blob *tar_write(const PackMember *members, size_t count, const char *name, GError **error)
{
    g_autoptr(GPtrArray) parts = blob_array_new();
    uint64_t size = 2 * TAR_BLOCK;
    for (const PackMember *member = members; member < members + count; member++) {
        Blob *header = make_header(member, error);
        if (!header)
            return NULL;
        uint64_t gap = padding(member->content->size, TAR_BLOCK);
        g_ptr_array_add(parts, header);
        g_ptr_array_add(parts, blob_ref(member->content));
        g_ptr_array_add(parts, blob_zeros(gap));
        size += header->size + member->content->size + gap;
    }
    g_ptr_array_add(parts, blob_zeros(2 * TAR_BLOCK + padding(size, RECORD)));
    return blob_concat(parts, name, NULL);
}
