/*
 *   8 bytes   the header's length
 *   header    {"NAME": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, ...,
 *              "__metadata__": {"KEY": "TEXT"}}
 *   data      row-major tensors, which cover it exactly; offsets count from its start
 */
#include "base/json_scanner.h"
#include "base/parse_limit.h"
#include "format/reader.h"
#include "tensor/limits.h"

typedef struct {
    uint64_t begin, end;
    const Value *name, *tensor;
} Placed;

typedef struct {
    Blob *file;
    Scanner json;
    GString *name, *word;
    uint64_t data_start, data_end; /* The end counts from the start. */

    /* These are NULL when the file is only being checked. */
    Graph *graph;
    const Storage *storage;
    Value *metadata;
    GArray *placed;
} Header;

typedef struct {
    Dtype dtype;
    size_t rank, offset_count;
    uint64_t shape[LIMIT_RANK], offsets[2];
} Description;

static bool damaged(const Header *header, const char *what, GError **error)
{
    return fail(error, CKPT_ERROR_FORMAT, "%s: %s; copy or save the file again", header->file->name,
                what);
}

/* Returns how many numbers there were, which may be more than there was room for. */
static size_t scan_sizes(Scanner *json, uint64_t *sizes, size_t room)
{
    size_t count = 0;
    for (; scanner_next(json, "[]", count); count++)
        sizes[MIN(count, room - 1)] = scanner_size(json);
    return count;
}

static void scan_description(Header *header, Description *about)
{
    Scanner *json = &header->json;
    bool has_dtype = false, has_shape = false;
    for (size_t i = 0; scanner_next(json, "{}", i); i++) {
        scanner_key(json, header->word);
        if (g_str_equal(header->word->str, "dtype")) {
            scanner_string(json, header->word);
            about->dtype = dtype_from_safetensors(header->word->str);
            has_dtype = true;
        } else if (g_str_equal(header->word->str, "shape")) {
            about->rank = scan_sizes(json, about->shape, LIMIT_RANK);
            has_shape = true;
        } else if (g_str_equal(header->word->str, "data_offsets")) {
            about->offset_count = scan_sizes(json, about->offsets, 2);
        } else {
            scanner_skip(json);
        }
    }
    json->failed |= !has_dtype || !has_shape || about->offset_count != 2 ||
                    about->offsets[0] > about->offsets[1];
}

static bool scan_tensor(Header *header, GError **error)
{
    Description about = {0};
    scan_description(header, &about);
    if (header->json.failed)
        return true;
    uint64_t count = 0, begin = about.offsets[0], end = about.offsets[1];
    if (about.rank > LIMIT_RANK || !shape_count(about.shape, about.rank, &count))
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: a tensor is past the limit of %d dimensions or %llu elements",
                    header->file->name, LIMIT_RANK, LIMIT_ELEMENTS);
    if (about.dtype == DTYPE_F4_PAIR && (about.rank == 0 || about.shape[about.rank - 1] % 2))
        about.dtype = DTYPE_UNKNOWN;
    if (about.dtype == DTYPE_F4_PAIR) {
        about.shape[about.rank - 1] /= 2;
        count /= 2;
    }
    Tensor tensor = {.dtype = about.dtype,
                     .rank = about.rank,
                     .shape = about.shape,
                     .storage = header->storage,
                     .start = header->data_start + begin};
    if (about.dtype == DTYPE_UNKNOWN)
        tensor = (Tensor){.unsupported_reason =
                              "has a type that ckptfs does not know; save it in a common one"};
    else if (end - begin != count * dtype_info(about.dtype)->size)
        return damaged(header, "a tensor's size does not match its shape", error);
    header->data_end = MAX(header->data_end, end);
    if (header->graph) {
        Placed placed = {
            begin, end,
            graph_string(header->graph, VALUE_TEXT, header->name->str, header->name->len),
            graph_tensor(header->graph, &tensor)};
        g_array_append_val(header->placed, placed);
    }
    return true;
}

static bool scan_metadata(Header *header, GError **error)
{
    Graph *graph = header->graph;
    if (scanner_accept(&header->json, "null"))
        return true;
    for (size_t i = 0; scanner_next(&header->json, "{}", i); i++) {
        scanner_key(&header->json, header->name);
        scanner_string(&header->json, header->word);
        if (!graph)
            continue;
        graph_put(graph, header->metadata, graph_text(graph, header->name->str),
                  graph_text(graph, header->word->str));
        if (!graph_check_size(graph, header->file->name, error))
            return false;
    }
    return true;
}

static bool scan_entries(Header *header, GError **error)
{
    const char *name = header->file->name;
    for (size_t i = 0; scanner_next(&header->json, "{}", i); i++) {
        if (i > LIMIT_TENSORS)
            return fail(error, CKPT_ERROR_LIMIT, "%s: has more than the limit of %d tensors", name,
                        LIMIT_TENSORS);
        scanner_key(&header->json, header->name);
        bool is_metadata = g_str_equal(header->name->str, "__metadata__");
        if (!(is_metadata ? scan_metadata(header, error) : scan_tensor(header, error)) ||
            (header->graph && !graph_check_size(header->graph, name, error)))
            return false;
    }
    return scanner_is_done(&header->json) ||
           damaged(header, "its safetensors header is damaged", error);
}

static bool scan_header(Header *header, GError **error)
{
    Blob *file = header->file;
    uint64_t len = 0;
    if (!blob_read(file, &len, sizeof len, 0, error))
        return false;
    if (len > LIMIT_HEADER_BYTES)
        return fail(error, CKPT_ERROR_LIMIT, "%s: its header is larger than the limit of %d MiB",
                    file->name, LIMIT_HEADER_BYTES >> 20);
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    if (!parse_slot_acquire(&slot, len, error))
        return false;
    g_autofree char *text = g_malloc(len + 1);
    if (!blob_read(file, text, len, sizeof len, error))
        return false;
    g_autoptr(GString) name = g_string_new(NULL);
    g_autoptr(GString) word = g_string_new(NULL);
    header->name = name;
    header->word = word;
    header->json = (Scanner){.at = text, .end = text + len};
    header->data_start = sizeof len + len;
    if (!scan_entries(header, error))
        return false;
    if (header->data_end > file->size - header->data_start)
        return fail(
            error, CKPT_ERROR_INCOMPLETE,
            "%s: ends before its last tensor does; let the save finish or copy the file again",
            file->name);
    return header->data_end == file->size - header->data_start ||
           damaged(header, "bytes follow its last tensor", error);
}

static int compare_placed(const void *a, const void *b)
{
    const Placed *one = a, *other = b;
    if (one->begin != other->begin)
        return one->begin < other->begin ? -1 : 1;
    return (one->end > other->end) - (one->end < other->end);
}

State *safetensors_open(Blob *file, GError **error)
{
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(GArray) placed = g_array_new(false, false, sizeof(Placed));
    Header header = {.file = file,
                     .graph = graph,
                     .storage = graph_storage(graph, DTYPE_U8, blob_ref(file)),
                     .metadata = graph_value(graph, VALUE_DICT),
                     .placed = placed};
    if (!scan_header(&header, error))
        return NULL;
    /* In the order of the data, so that reading a view from its start reads the file likewise. */
    g_array_sort(placed, compare_placed);
    Value *root = graph_value(graph, VALUE_DICT);
    uint64_t end = 0;
    for (guint i = 0; i < placed->len; i++) {
        const Placed *next = &g_array_index(placed, Placed, i);
        if (next->begin != end) {
            damaged(&header, "its tensors overlap or leave a gap", error);
            return NULL;
        }
        end = next->end;
        graph_put(graph, root, next->name, next->tensor);
    }
    return state_new(g_steal_pointer(&graph), root, header.metadata, file->name, file->id);
}

bool safetensors_check(Blob *file, GError **error)
{
    return scan_header(&(Header){.file = file}, error);
}

bool safetensors_detect(const uint8_t *head)
{
    return memcmp(head + 4, "\0\0\0\0", 4) == 0 && (head[8] == '{' || g_ascii_isspace(head[8]));
}
