/*
 * What flax.serialization.to_bytes() writes: nested msgpack maps with text keys.
 *
 *   an array      extension 1, or 3 for a scalar, holding [shape, "float32", row-major bytes]
 *   a large one   {"__msgpack_chunked_array__": true, "shape": {"0": n, ...},
 *                  "chunks": {"0": a flat array, ...}}
 *
 * There is no index. The file is complete if the top map ends where the file does.
 */
#include "base/parse_limit.h"
#include "format/arrays/array_tree.h"
#include "format/arrays/numpy_dtype.h"
#include "format/flax/msgpack.h"
#include "format/reader.h"
#include "tensor/limits.h"

#define MAX_TEXT_BYTES ((size_t)1 << 20)
#define MAX_DTYPE_BYTES 32

enum { EXTENSION_ARRAY = 1, EXTENSION_COMPLEX, EXTENSION_SCALAR };

typedef struct {
    Msgpack *in;
    Graph *graph;
    ParseSlot *slot;
    bool has_arrays;
} Reader;

static const Value *damaged(const Reader *reader, const char *what, GError **error)
{
    return fail_null(error, CKPT_ERROR_FORMAT,
                     "%s: is no sound Flax file, as %s; copy or save it again",
                     reader->in->file->name, what);
}

static bool expect(const Reader *reader, MsgpackKind kind, uint64_t limit, MsgpackToken *token,
                   GError **error)
{
    return msgpack_next(reader->in, token, error) &&
           ((token->kind == kind && token->count <= limit) ||
            damaged(reader, "an array's description is damaged or past the limits", error));
}

static const Value *read_array(Reader *reader, uint64_t end, GError **error)
{
    Msgpack *in = reader->in;
    MsgpackToken parts, sizes, token;
    uint64_t shape[LIMIT_RANK], count = 0;
    if (!expect(reader, MSGPACK_LIST, 3, &parts, error) ||
        !expect(reader, MSGPACK_LIST, LIMIT_RANK, &sizes, error))
        return NULL;
    for (size_t i = 0; i < sizes.count; i++) {
        if (!expect(reader, MSGPACK_INT, LIMIT_ELEMENTS, &token, error))
            return NULL;
        shape[i] = (uint64_t)token.integer;
    }
    if (!expect(reader, MSGPACK_TEXT, MAX_DTYPE_BYTES, &token, error))
        return NULL;
    const uint8_t *text = msgpack_take(in, token.count, error);
    g_autofree char *name = text ? g_strndup((const char *)text, token.count) : NULL;
    if (!name || !expect(reader, MSGPACK_BYTES, UINT32_MAX, &token, error) ||
        !msgpack_skip(in, token.count, error))
        return NULL;
    Dtype dtype = numpy_dtype_parse(name);
    if (parts.count != 3 || in->position != end || !shape_count(shape, sizes.count, &count) ||
        (dtype != DTYPE_UNKNOWN && token.count != count * dtype_info(dtype)->size))
        return damaged(reader, "an array's size does not match its shape", error);
    reader->has_arrays = true;
    if (dtype == DTYPE_UNKNOWN)
        return graph_unsupported_tensor(reader->graph, numpy_dtype_unsupported_reason(NULL));
    return graph_dense_tensor(reader->graph, dtype, sizes.count, shape,
                              blob_slice(in->file, end - token.count, token.count));
}

static const Value *join_chunks(const Reader *reader, const Value *map, GError **error)
{
    const Value *sizes = value_get(map, "shape"), *chunks = value_get(map, "chunks");
    const Tensor *first = value_tensor(value_item(chunks, 0));
    if (first && first->unsupported_reason)
        return value_item(chunks, 0);
    uint64_t shape[LIMIT_RANK], count = 0, held = 0;
    size_t rank = value_count(sizes);
    bool fits = first && value_sizes(sizes, rank, shape);
    g_autoptr(GPtrArray) parts = blob_array_new();
    for (size_t i = 0; fits && i < value_count(chunks); i++) {
        const Tensor *chunk = value_tensor(value_item(chunks, i));
        const char *key = value_text(value_key(chunks, i));
        fits = chunk && !chunk->unsupported_reason && chunk->dtype == first->dtype && key &&
               g_ascii_strtoull(key, NULL, 10) == i;
        if (fits) {
            g_ptr_array_add(parts, tensor_open(chunk));
            held += tensor_count(chunk);
        }
    }
    if (!fits || !shape_count(shape, rank, &count) || held != count)
        return damaged(reader, "a large array's chunks do not match its shape", error);
    return graph_dense_tensor(reader->graph, first->dtype, rank, shape,
                              blob_concat(parts, reader->in->file->name, NULL));
}

static const Value *read_value(Reader *reader, unsigned depth, GError **error);

static const Value *read_items(Reader *reader, const MsgpackToken *token, unsigned depth,
                               GError **error)
{
    const char *name = reader->in->file->name;
    if (depth == ARRAY_TREE_MAX_DEPTH)
        return fail_null(error, CKPT_ERROR_LIMIT, "%s: nests deeper than the limit of %d", name,
                         ARRAY_TREE_MAX_DEPTH);
    bool is_map = token->kind == MSGPACK_MAP;
    Value *container = graph_value(reader->graph, is_map ? VALUE_DICT : VALUE_LIST);
    for (uint64_t i = 0; i < token->count << is_map; i++) {
        const Value *item = read_value(reader, depth + 1, error);
        if (!item || !graph_check_size(reader->graph, name, error) ||
            !parse_slot_acquire(reader->slot, graph_cost(reader->graph), error))
            return NULL;
        if (is_map && i % 2 == 0 && item->kind != VALUE_TEXT && item->kind != VALUE_INT)
            return damaged(reader, "a key is neither text nor a number", error);
        graph_append(reader->graph, container, &item, 1);
    }
    return value_get(container, "__msgpack_chunked_array__") ? join_chunks(reader, container, error)
                                                             : container;
}

static const Value *skip_unknown(const Reader *reader, const MsgpackToken *token, GError **error)
{
    if (!msgpack_skip(reader->in, token->count, error))
        return NULL;
    if (token->kind == MSGPACK_EXTENSION && token->integer == EXTENSION_COMPLEX)
        return graph_value(reader->graph, VALUE_NONE);
    return graph_unsupported_tensor(
        reader->graph, "is bulk data of a kind that Flax does not write; save it as an array");
}

static const Value *read_string(const Reader *reader, const MsgpackToken *token, GError **error)
{
    if (token->count > MAX_TEXT_BYTES)
        return skip_unknown(reader, token, error);
    const uint8_t *bytes = msgpack_take(reader->in, token->count, error);
    if (!bytes)
        return NULL;
    ValueKind kind = token->kind == MSGPACK_TEXT ? VALUE_TEXT : VALUE_BYTES;
    const Value *value = graph_string(reader->graph, kind, bytes, token->count);
    if (g_str_has_prefix(value->text, "PLACEHOLDER://"))
        return graph_unsupported_tensor(
            reader->graph, "lies in another file, as an early Orbax saved it; restore the "
                           "checkpoint and save it again");
    return value;
}

static const Value *read_value(Reader *reader, unsigned depth, GError **error)
{
    MsgpackToken token;
    if (!msgpack_next(reader->in, &token, error))
        return NULL;
    switch (token.kind) {
    case MSGPACK_MAP:
    case MSGPACK_LIST:
        return read_items(reader, &token, depth, error);
    case MSGPACK_TEXT:
    case MSGPACK_BYTES:
        return read_string(reader, &token, error);
    case MSGPACK_EXTENSION:
        return token.integer == EXTENSION_ARRAY || token.integer == EXTENSION_SCALAR
                   ? read_array(reader, reader->in->position + token.count, error)
                   : skip_unknown(reader, &token, error);
    case MSGPACK_FLOAT: {
        Value *value = graph_value(reader->graph, VALUE_FLOAT);
        value->real = token.real;
        return value;
    }
    case MSGPACK_NIL:
        return graph_value(reader->graph, VALUE_NONE);
    default: {
        Value *value =
            graph_value(reader->graph, token.kind == MSGPACK_INT ? VALUE_INT : VALUE_BOOL);
        value->integer = token.integer;
        return value;
    }
    }
}

State *flax_open(Blob *file, GError **error)
{
    g_auto(Msgpack) in = {.file = file};
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    g_autoptr(Graph) graph = graph_new();
    Reader reader = {.in = &in, .graph = graph, .slot = &slot};
    const Value *root = read_value(&reader, 0, error);
    if (root && (in.position < file->size || !reader.has_arrays))
        root = damaged(&reader, reader.has_arrays ? "bytes follow its end" : "it holds no arrays",
                       error);
    if (!root)
        return NULL;
    State *state = state_new(g_steal_pointer(&graph), root, NULL, file->name, file->id);
    state_set_framework(state, FRAMEWORK_JAX, NULL);
    return state;
}

/* There is no magic, so this looks for a map whose first key is a short word. */
bool flax_detect(const uint8_t *head)
{
    const uint8_t *key = head + (head[0] == 0xde ? 3 : 1);
    bool is_word =
        ((head[0] > 0x80 && head[0] < 0x90) || head[0] == 0xde) && *key > 0xa0 && *key < 0xc0;
    for (int i = 1; is_word && i <= (*key & 0x1f); i++)
        is_word = g_ascii_isprint(key[i]);
    return is_word;
}
