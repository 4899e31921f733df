#include "format/file_format.h"

#include "archive/tar_read.h"
#include "archive/zip_read.h"
#include "base/text.h"
#include "format/keras/hdf5.h"
#include "format/reader.h"

/* Enough for a zip's end records and, in a small model, its directory. */
#define TAIL_HINT 4096

static bool fail_cut(const Blob *file, GError **error)
{
    return fail(error, CKPT_ERROR_INCOMPLETE,
                "%s: is cut short; let the save finish or copy the file again", file->name);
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

static bool check_zip(Blob *file, GError **error)
{
    g_autoptr(Zip) zip = zip_open(file, error);
    return zip != NULL;
}

#define READER(name) name##_detect, name##_check, name##_open, .is_exact = false
#define KERAS_WEIGHTS keras_weights_detect, hdf5_check, keras_weights_open, .is_exact = true
#define TORCH_SUFFIXES                                                                             \
    {                                                                                              \
        ".pt", ".pth", ".ckpt", ".torch", ".pth.tar", ".pt.tar", ".ckpt.tar"                       \
    }

/* Earlier rows win, so ".pth.tar" is not taken for ".tar". */
const FileFormat file_formats[FORMAT_COUNT] = {
    [FORMAT_SAFETENSORS] = {"safetensors", {".safetensors"}, false, READER(safetensors)},
    [FORMAT_NPZ] = {"numpy", {".npz"}, true, npz_detect, check_zip, npz_open, .is_exact = true},
    [FORMAT_KERAS] = {"Keras",
                      {".keras"},
                      false,
                      keras_archive_detect,
                      check_zip,
                      keras_archive_open,
                      .is_exact = true},
    [FORMAT_TORCH] = {"torch", TORCH_SUFFIXES, false, READER(torch_zip)},
    [FORMAT_TORCH_LEGACY] = {"torch", .magic = torch_legacy_detect, .open = torch_legacy_open},
    [FORMAT_MAYBE_TORCH] = {"torch", {".bin", ".tar", ".zip"}, true, READER(torch_zip)},
    [FORMAT_PICKLE] = {"pickle", {".pkl", ".pickle"}, true, READER(plain_pickle)},
    [FORMAT_KERAS_WEIGHTS] = {"Keras (HDF5)", {".weights.h5"}, false, KERAS_WEIGHTS},
    [FORMAT_KERAS_PARTS] = {"sharded Keras", {".weights.json"}, .magic = NULL},
    [FORMAT_HDF5] = {"Keras (HDF5)", {".h5", ".hdf5"}, true, KERAS_WEIGHTS},
    [FORMAT_TAR] = {"packed NeMo", {".nemo"}, .check = check_tar},
    [FORMAT_FLAX] = {"Flax", {".msgpack"}, true, flax_detect, .open = flax_open, .is_exact = true},
    [FORMAT_COMPRESSED] = {"compressed torch", {".pt.gz", ".pt.lz4", ".pt.zst"}, .magic = NULL},
};

static const FileFormat *find_suffix(const char *name, size_t *len)
{
    for (const FileFormat *format = file_formats; format < file_formats + FORMAT_COUNT; format++)
        for (const char *const *suffix = format->suffixes; *suffix; suffix++)
            if (text_has_suffix(name, *suffix)) {
                *len = strlen(*suffix);
                return format;
            }
    return NULL;
}

const FileFormat *file_format_of(const char *name)
{
    return find_suffix(name, &(size_t){0});
}

bool file_format_is_torch(const FileFormat *format)
{
    return format->open == safetensors_open || format->open == torch_zip_open;
}

char *file_stem(const char *name)
{
    size_t len = 0;
    find_suffix(name, &len);
    return g_strndup(name, strlen(name) - len);
}

const FileFormat *file_format_detect(Blob *file, GError **error)
{
    const FileFormat *named = file_format_of(file->name);
    if (named && named->is_exact)
        return named;
    uint8_t head[MAGIC_SIZE] = {0};
    blob_prefetch(file, sizeof head, 0);
    blob_prefetch(file, TAIL_HINT, file->size - MIN(file->size, TAIL_HINT));
    if (!blob_read(file, head, MIN(file->size, sizeof head), 0, error))
        return NULL;
    for (const FileFormat *format = file_formats; format < file_formats + FORMAT_COUNT; format++)
        if (format->magic && format->magic(head))
            return format;
    if (file->size < MIN_FILE_SIZE)
        return fail_null(error, CKPT_ERROR_INCOMPLETE,
                         "%s: is %s; let the save finish or copy the file again", file->name,
                         file->size ? "cut short" : "empty");
    return fail_null(error, CKPT_ERROR_FORMAT,
                     "%s: is neither a torch file nor a safetensors file, nor of another format "
                     "that ckptfs reads",
                     file->name);
}

/* Such as a counter that a trainer keeps as text under a suffix of torch's. */
static bool is_short_text(Blob *file)
{
    char text[MIN_FILE_SIZE] = {0};
    if (file->size >= sizeof text || !blob_read(file, text, file->size, 0, NULL))
        return false;
    size_t len = 0;
    while (g_ascii_isprint(text[len]) || g_ascii_isspace(text[len]))
        len++;
    return len == file->size && strncmp(text, "PK", len) != 0;
}

bool file_check(Blob *file, const FileFormat *format, GError **error)
{
    if (file->size == 0)
        return fail_cut(file, error);
    g_autoptr(GError) failure = NULL;
    bool (*check)(Blob *, GError **) = format->magic ? state_check_file : format->check;
    if (!check || check(file, &failure))
        return true;
    bool is_other = error_is(failure, CKPT_ERROR_FORMAT) ||
                    (error_is(failure, CKPT_ERROR_INCOMPLETE) && is_short_text(file));
    if (format->is_ambiguous && is_other)
        failure->code = CKPT_ERROR_ABSENT;
    return error_propagate(error, &failure);
}
