/*
 * What pickle.dump() writes. Tensors are rebuilt as in any torch file, but each storage is
 *
 *   torch.storage._load_from_bytes(BYTES)
 *
 * where BYTES is a whole legacy torch file. So the data lies within the pickle, and is skipped.
 * There is no index, and the file is complete if it ends at STOP.
 */
#include "format/file_format.h"
#include "format/reader.h"
#include "format/torch_pickle.h"
#include "pickle/opcodes.h"

/* The pickles that start the file of one storage are shorter than this. */
#define HEAD_BYTES 1024

typedef struct {
    Blob *file;
    Graph *graph;
} Reader;

static bool place_string(void *data, const PickleString *string, const Value **value,
                         GError **error)
{
    const Reader *reader = data;
    size_t held = MIN(string->held, HEAD_BYTES);
    if (held > MIN_FILE_SIZE && torch_legacy_detect(string->start)) {
        g_autoptr(Blob) inner = blob_slice(reader->file, string->offset, string->len);
        g_autoptr(GError) failure = NULL;
        const Value *root = torch_legacy_read(inner, string->start, held, reader->graph, &failure);
        if (value_is(root, VALUE_STORAGE))
            *value = root;
        if (!error_ignore_permanent(error, &failure))
            return false;
    }
    if (!*value && string->len > PICKLE_STREAM_WINDOW) {
        Storage *storage = graph_alloc(reader->graph, sizeof *storage);
        storage->unsupported_reason = "is bulk data that torch did not pickle, such as a numpy "
                                      "array; save it as a tensor";
        Value *opaque = graph_value(reader->graph, VALUE_STORAGE);
        opaque->storage = storage;
        *value = opaque;
    }
    return true;
}

State *plain_pickle_open(Blob *file, GError **error)
{
    g_autoptr(Graph) graph = graph_new();
    g_auto(PickleStream) stream = {
        .file = file, .place = place_string, .data = &(Reader){file, graph}};
    PickleInput input = {.name = file->name, .graph = graph, .stream = &stream};
    const Value *root = torch_pickle_read(&input, NULL, error);
    if (!root)
        return NULL;
    if (pickle_stream_position(&stream, input.at) < file->size)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: more follows its first pickle; save everything in one dict",
                         file->name);
    return state_new(g_steal_pointer(&graph), root, NULL, file->name, file->id);
}

/* The last byte of one that is cut short may look like STOP, so only parsing it can tell. */
bool plain_pickle_check(Blob *file, GError **error)
{
    uint8_t last = 0;
    if (!blob_read(file, &last, 1, file->size - 1, error))
        return false;
    if (last != OP_STOP)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: is cut short; let the save finish or copy the file again", file->name);
    g_autoptr(GError) failure = NULL;
    g_autoptr(State) state = state_open_file(file, &failure);
    return error_is(failure, CKPT_ERROR_INCOMPLETE) ? error_propagate(error, &failure)
                                                    : error_ignore_permanent(error, &failure);
}

bool plain_pickle_detect(const uint8_t *head)
{
    return head[0] == OP_PROTO && head[1] >= 2 && head[1] <= 5 && !torch_legacy_detect(head);
}
