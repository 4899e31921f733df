/*
 *   00-7f  an int        80-8f  a map        90-9f  a list        a0-bf  text        e0-ff  an int
 *   c0-df  a type of the table below, and then a big-endian number: its value or its length
 */
#include "format/flax/msgpack.h"

#include "tensor/dtype.h"

#define FIRST_WINDOW ((size_t)4 << 10)
#define LARGEST_WINDOW ((size_t)1 << 20)

enum { FIRST_TYPE = 0xc0, UNUSED_TYPE, TRUE_TYPE = 0xc3, FIRST_SIGNED = 0xd0, FIRST_FIXED = 0xd4 };

static const struct {
    MsgpackKind kind;
    uint8_t width;
} types[] = {
    {MSGPACK_NIL, 0},       {MSGPACK_NIL, 0},       {MSGPACK_BOOL, 0},      {MSGPACK_BOOL, 0},
    {MSGPACK_BYTES, 1},     {MSGPACK_BYTES, 2},     {MSGPACK_BYTES, 4},     {MSGPACK_EXTENSION, 1},
    {MSGPACK_EXTENSION, 2}, {MSGPACK_EXTENSION, 4}, {MSGPACK_FLOAT, 4},     {MSGPACK_FLOAT, 8},
    {MSGPACK_INT, 1},       {MSGPACK_INT, 2},       {MSGPACK_INT, 4},       {MSGPACK_INT, 8},
    {MSGPACK_INT, 1},       {MSGPACK_INT, 2},       {MSGPACK_INT, 4},       {MSGPACK_INT, 8},
    {MSGPACK_EXTENSION, 0}, {MSGPACK_EXTENSION, 0}, {MSGPACK_EXTENSION, 0}, {MSGPACK_EXTENSION, 0},
    {MSGPACK_EXTENSION, 0}, {MSGPACK_TEXT, 1},      {MSGPACK_TEXT, 2},      {MSGPACK_TEXT, 4},
    {MSGPACK_LIST, 2},      {MSGPACK_LIST, 4},      {MSGPACK_MAP, 2},       {MSGPACK_MAP, 4},
};

void msgpack_clear(Msgpack *in)
{
    g_clear_pointer(&in->window, g_free);
}

bool msgpack_skip(Msgpack *in, uint64_t len, GError **error)
{
    if (len > in->file->size - in->position)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: is cut short; let the save finish or copy the file again", in->file->name);
    in->position += len;
    return true;
}

/* The window grows while little is skipped, so that many small arrays take few reads. */
static bool move_window(Msgpack *in, uint64_t start, size_t len, GError **error)
{
    bool is_near = start < in->window_start + 2 * in->window_size;
    size_t size = is_near ? MIN(2 * in->window_size, LARGEST_WINDOW) : FIRST_WINDOW;
    size = MIN(MAX(size, len), in->file->size - start);
    g_free(in->window);
    in->window = g_malloc(size + 1);
    in->window_start = start;
    in->window_size = size;
    return blob_read(in->file, in->window, size, start, error);
}

const uint8_t *msgpack_take(Msgpack *in, size_t len, GError **error)
{
    uint64_t start = in->position;
    if (!msgpack_skip(in, len, error))
        return NULL;
    bool is_held = in->window && in->position <= in->window_start + in->window_size;
    if (!is_held && !move_window(in, start, len, error))
        return NULL;
    return in->window + (start - in->window_start);
}

static bool read_typed(Msgpack *in, uint8_t type, MsgpackToken *token, GError **error)
{
    MsgpackKind kind = types[type - FIRST_TYPE].kind;
    size_t width = types[type - FIRST_TYPE].width;
    const uint8_t *bytes = msgpack_take(in, width + (kind == MSGPACK_EXTENSION), error);
    if (!bytes)
        return false;
    uint64_t number =
        kind == MSGPACK_INT && type >= FIRST_SIGNED && *bytes >= 0x80 ? UINT64_MAX : 0;
    for (size_t i = 0; i < width; i++)
        number = number << 8 | bytes[i];
    *token = (MsgpackToken){kind, .count = number, .integer = (int64_t)number};
    if (kind == MSGPACK_BOOL)
        token->integer = type == TRUE_TYPE;
    if (kind == MSGPACK_FLOAT && width == sizeof(float))
        token->real = float_from_bits(number);
    else if (kind == MSGPACK_FLOAT)
        memcpy(&token->real, &number, sizeof number);
    if (kind == MSGPACK_EXTENSION) {
        token->count = width > 0 ? number : 1U << (type - FIRST_FIXED);
        token->integer = bytes[width];
    }
    return true;
}

bool msgpack_next(Msgpack *in, MsgpackToken *token, GError **error)
{
    const uint8_t *first = msgpack_take(in, 1, error);
    if (!first)
        return false;
    uint8_t type = *first;
    if (type == UNUSED_TYPE)
        return fail(error, CKPT_ERROR_FORMAT, "%s: is not valid msgpack; copy the file again",
                    in->file->name);
    if (type < 0x80 || type >= 0xe0)
        *token = (MsgpackToken){MSGPACK_INT, .integer = type < 0x80 ? type : type - 0x100};
    else if (type < 0xa0)
        *token = (MsgpackToken){type < 0x90 ? MSGPACK_MAP : MSGPACK_LIST, .count = type & 0xf};
    else if (type < FIRST_TYPE)
        *token = (MsgpackToken){MSGPACK_TEXT, .count = type & 0x1f};
    else
        return read_typed(in, type, token, error);
    return true;
}
