#include "checkpoint/file_check.h"

#include "archive/tar_read.h"
#include "archive/zip_read.h"
#include "format/state.h"

static bool fail_cut(const Blob *file, GError **error)
{
    return fail(error, CKPT_ERROR_INCOMPLETE,
                "%s: is cut short; let the save finish or copy the file again", file->name);
}

/*
 * The superblock is the signature, a version, and at a place that depends on it four addresses, of
 * which the third is the end of the file. Versions 2 and 3 also flag a file open for writing.
 */
static bool check_hdf5(Blob *file, GError **error)
{
    uint8_t block[64];
    if (!blob_read(file, block, sizeof block, 0, error))
        return false;
    if (memcmp(block, "\x89HDF\r\n\x1a\n", 8) != 0)
        return fail(error, CKPT_ERROR_FORMAT, "%s: is not an HDF5 file", file->name);
    uint8_t version = block[8];
    uint8_t width = block[version < 2 ? 13 : 9];
    uint64_t end = 0;
    if (width <= sizeof end)
        memcpy(&end, block + (version < 2 ? 24 + 4 * version : 12) + (size_t)2 * width, width);
    bool is_open = block[version < 2 ? 20 : 11] & 1 && version != 1;
    return (end <= file->size && !(is_open && version >= 2)) || fail_cut(file, error);
}

static bool check_tar(Blob *file, GError **error)
{
    uint8_t block[TAR_BLOCK];
    if (!blob_read(file, block, MIN(sizeof block, file->size), 0, error))
        return false;
    if (file->size >= 2 && block[0] == 0x1f && block[1] == 0x8b)
        return true;
    g_autoptr(MemberList) scan = tar_scan(file, error);
    return scan && (scan->whole || fail_cut(file, error));
}

/* Either torch's work, or a bare pickle, which opens with PROTO and ends with STOP. */
static bool check_pickle(Blob *file, GError **error)
{
    uint8_t head[3], last;
    if (!blob_read(file, head, sizeof head, 0, error))
        return false;
    if (head[0] != 0x80 || head[2] == 0x8a)
        return state_check_file(file, error);
    return blob_read(file, &last, 1, file->size - 1, error) &&
           (last == '.' || fail_cut(file, error));
}

static bool check_kind(Blob *file, FileKind kind, GError **error)
{
    if (file->size == 0)
        return fail_cut(file, error);
    switch (kind) {
    case FILE_ZIP: {
        g_autoptr(Zip) zip = zip_open(file, error);
        return zip != NULL;
    }
    case FILE_HDF5:
        return check_hdf5(file, error);
    case FILE_TAR:
        return check_tar(file, error);
    case FILE_PICKLE:
        return check_pickle(file, error);
    case FILE_OPAQUE:
        return true;
    default:
        return state_check_file(file, error);
    }
}

bool file_check(Blob *file, const FileType *type, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (check_kind(file, type->kind, &failure))
        return true;
    if (type->vague && error_is(failure, CKPT_ERROR_FORMAT))
        failure->code = CKPT_ERROR_ABSENT;
    return error_propagate(error, &failure);
}
