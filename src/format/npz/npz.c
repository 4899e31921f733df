/*
 * What numpy.savez() writes: a zip with a member NAME.npy for each array, stored or deflated.
 *
 *   "\x93NUMPY"  major minor  length   of the header: 2 bytes in version 1, and 4 in later ones
 *   header       {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
 *   data
 */
#include "archive/zip_read.h"
#include "base/parallel.h"
#include "base/text.h"
#include "format/arrays/array_tree.h"
#include "format/arrays/numpy_dtype.h"
#include "format/file_format.h"
#include "format/reader.h"
#include "tensor/compressed.h"
#include "tensor/limits.h"

#define SUFFIX ".npy"
/* With LIMIT_RANK sizes, the header of an array of numbers is shorter than this. */
#define MAX_HEADER_BYTES 1024

typedef struct {
    Blob *file;
    const Zip *zip;
    GMutex lock; /* Guards what follows. */
    Graph *graph;
    const Value **arrays; /* One for each member. */
} Archive;

typedef struct {
    Tensor tensor;
    uint64_t shape[LIMIT_RANK], strides[LIMIT_RANK];
} Array;

static bool damaged(const Archive *archive, const ZipMember *member, const char *what,
                    GError **error)
{
    return fail(error, CKPT_ERROR_FORMAT, "%s: its member %s %s; copy or save the file again",
                archive->file->name, member->name, what);
}

static bool parse_shape(const char *text, Array *array)
{
    while (*(text += strspn(text, ", L"))) {
        if (array->tensor.rank == LIMIT_RANK)
            return false;
        array->shape[array->tensor.rank++] = g_ascii_strtoull(text, (char **)&text, 10);
    }
    return true;
}

static void set_column_major(Array *array)
{
    uint64_t stride = 1;
    for (unsigned i = 0; i < array->tensor.rank; stride *= array->shape[i++])
        array->strides[i] = stride;
    array->tensor.strides = array->strides;
}

static bool parse_header(const Archive *archive, const ZipMember *member, const char *text,
                         Array *array, GError **error)
{
    static Pattern header = {.source = "^\\{'descr': '([^']*)', 'fortran_order': (True|False), "
                                       "'shape': \\(([\\d, L]*)\\)"};
    Tensor *tensor = &array->tensor;
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_utf8_validate(text, -1, NULL) ||
        !g_regex_match(pattern_regex(&header), text, 0, &match)) {
        tensor->unsupported_reason = "is no plain array of numbers; save it as one";
        return true;
    }
    g_auto(GStrv) fields = g_match_info_fetch_all(match);
    uint64_t count = 0;
    tensor->dtype = numpy_dtype_parse(fields[1]);
    if (tensor->dtype == DTYPE_UNKNOWN) {
        tensor->unsupported_reason = numpy_dtype_unsupported_reason(fields[1]);
        return true;
    }
    if (!parse_shape(g_strdelimit(fields[3], "l", 'L'), array) ||
        !shape_count(array->shape, tensor->rank, &count))
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: its member %s is past the limit of %d dimensions or %llu elements",
                    archive->file->name, member->name, LIMIT_RANK, LIMIT_ELEMENTS);
    if (member->size != tensor->start + count * dtype_info(tensor->dtype)->size)
        return damaged(archive, member, "does not have the size of its shape", error);
    if (fields[2][0] == 'T' && count > 0 && tensor->rank > 1)
        set_column_major(array);
    return true;
}

static bool read_array(const Archive *archive, const ZipMember *member, Blob *packed, Array *array,
                       GError **error)
{
    char head[MAX_HEADER_BYTES + 1] = {0};
    size_t len = MIN(member->size, MAX_HEADER_BYTES);
    if (!(member->method == ZIP_STORED
              ? blob_read(packed, head, len, 0, error)
              : compressed_read_start(packed, CODEC_DEFLATE, head, len, &len, error)))
        return false;
    if (memcmp(head, "\x93NUMPY", 6) != 0 || head[6] < 1 || head[6] > 3)
        return damaged(archive, member, "is no numpy array", error);
    size_t width = head[6] == 1 ? 2 : 4;
    uint64_t header_len = 0;
    memcpy(&header_len, head + 8, width);
    array->tensor = (Tensor){.shape = array->shape, .start = 8 + width + header_len};
    head[MIN(array->tensor.start, len)] = '\0';
    return parse_header(archive, member, head + 8 + width, array, error);
}

static bool open_member(size_t index, void *data, GError **error)
{
    Archive *archive = data;
    const Blob *file = archive->file;
    const ZipMember *member = zip_member(archive->zip, index);
    g_autoptr(Blob) bytes = zip_open_compressed(archive->zip, member);
    Array array = {0};
    if (!g_str_has_suffix(member->name, SUFFIX) || member->encrypted ||
        (member->method == ZIP_STORED ? member->size != member->packed_size
                                      : member->method != ZIP_DEFLATED))
        array.tensor.unsupported_reason = "is no array as numpy.savez writes it; save it with that";
    else if (!read_array(archive, member, bytes, &array, error))
        return false;
    if (array.tensor.unsupported_reason) {
        array.tensor = (Tensor){.unsupported_reason = array.tensor.unsupported_reason};
    } else if (member->method == ZIP_DEFLATED) {
        blob_unref(bytes);
        if (!(bytes = compressed_zip_member(file, archive->zip, index, error)))
            return false;
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&archive->lock);
    if (!array.tensor.unsupported_reason)
        array.tensor.storage = graph_storage(archive->graph, DTYPE_U8, blob_ref(bytes));
    archive->arrays[index] = graph_tensor(archive->graph, &array.tensor);
    return graph_check_size(archive->graph, file->name, error);
}

State *npz_open(Blob *file, GError **error)
{
    g_autoptr(Zip) zip = zip_open(file, error);
    if (!zip)
        return NULL;
    size_t count = zip_count(zip);
    if (count > LIMIT_TENSORS)
        return fail_null(error, CKPT_ERROR_LIMIT, "%s: has more than the limit of %d arrays",
                         file->name, LIMIT_TENSORS);
    g_autoptr(Graph) graph = graph_new();
    g_autofree const Value **arrays = g_new0(const Value *, count);
    Archive archive = {.file = file, .zip = zip, .graph = graph, .arrays = arrays};
    bool ok = parallel_for(count, open_member, &archive, error);
    g_mutex_clear(&archive.lock);
    if (!ok)
        return NULL;
    Value *root = graph_value(graph, VALUE_DICT);
    for (size_t i = 0; i < count; i++) {
        const char *name = zip_member(zip, i)->name;
        size_t len = strlen(name) - (g_str_has_suffix(name, SUFFIX) ? strlen(SUFFIX) : 0);
        graph_put(graph, root, graph_string(graph, VALUE_TEXT, name, len), arrays[i]);
    }
    State *state = state_new(g_steal_pointer(&graph), root, NULL, file->name, file->id);
    state_set_framework(state, FRAMEWORK_NUMPY, NULL);
    return state;
}

/* By the name of the zip's first member. */
bool npz_detect(const uint8_t *head)
{
    size_t end = 30 + (size_t)(head[26] | head[27] << 8);
    return memcmp(head, "PK\3\4", 4) == 0 && end <= MAGIC_SIZE &&
           memcmp(head + end - strlen(SUFFIX), SUFFIX, strlen(SUFFIX)) == 0;
}
