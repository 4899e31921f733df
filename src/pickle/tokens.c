#include "pickle/tokens.h"

#include "pickle/opcodes.h"
#include "tensor/limits.h"

#define STRING_START_BYTES 1024

/* The length of the number that follows an opcode. */
static const uint8_t operand_sizes[256] = {
    [OP_PROTO] = 1,           [OP_BININT1] = 1,
    [OP_BINGET] = 1,          [OP_BINPUT] = 1,
    [OP_LONG1] = 1,           [OP_SHORT_BINBYTES] = 1,
    [OP_SHORT_BINSTRING] = 1, [OP_SHORT_BINUNICODE] = 1,
    [OP_BININT2] = 2,         [OP_BININT] = 4,
    [OP_LONG_BINGET] = 4,     [OP_LONG_BINPUT] = 4,
    [OP_LONG4] = 4,           [OP_BINBYTES] = 4,
    [OP_BINSTRING] = 4,       [OP_BINUNICODE] = 4,
    [OP_BINFLOAT] = 8,        [OP_FRAME] = 8,
    [OP_BINBYTES8] = 8,       [OP_BINUNICODE8] = 8,
    [OP_BYTEARRAY8] = 8,
};

/* Whether that number is the length of bytes that follow it. */
static const bool counts_bytes[256] = {
    [OP_LONG1] = true,          [OP_LONG4] = true,
    [OP_SHORT_BINBYTES] = true, [OP_BINBYTES] = true,
    [OP_BINBYTES8] = true,      [OP_SHORT_BINSTRING] = true,
    [OP_BINSTRING] = true,      [OP_SHORT_BINUNICODE] = true,
    [OP_BINUNICODE] = true,     [OP_BINUNICODE8] = true,
    [OP_BYTEARRAY8] = true,
};

static bool fill(PickleInput *in, uint64_t len, GError **error)
{
    return len <= (size_t)(in->end - in->at) || !in->stream ||
           pickle_stream_fill(in->stream, &in->at, &in->end, len, error);
}

static bool fail_cut(const PickleInput *in, GError **error)
{
    return fail(error, CKPT_ERROR_INCOMPLETE,
                "%s: the pickle is cut short; let the save finish or copy the file again",
                in->name);
}

const uint8_t *pickle_take(PickleInput *in, uint64_t len, GError **error)
{
    if (!fill(in, len, error) || (len > (size_t)(in->end - in->at) && !fail_cut(in, error)))
        return NULL;
    in->at += len;
    return in->at - len;
}

const uint8_t *pickle_take_line(PickleInput *in, size_t *len, GError **error)
{
    if (!fill(in, MAX_GLOBAL_BYTES + 1, error))
        return NULL;
    size_t left = (size_t)(in->end - in->at);
    const uint8_t *end = memchr(in->at, '\n', left);
    *len = end ? (size_t)(end - in->at) : left;
    return pickle_take(in, *len + 1, error);
}

bool pickle_offer_string(PickleInput *in, uint64_t len, const Value **value, GError **error)
{
    PickleStream *stream = in->stream;
    uint64_t offset = pickle_stream_position(stream, in->at);
    if (len > stream->file->size - offset)
        return fail_cut(in, error);
    if (!fill(in, MIN(len, STRING_START_BYTES), error))
        return false;
    PickleString string = {offset, len, in->at, MIN(len, (size_t)(in->end - in->at))};
    if (!stream->place(stream->data, &string, value, error))
        return false;
    if (*value)
        pickle_stream_skip(stream, &in->at, &in->end, len);
    return true;
}

bool pickle_take_opcode(PickleInput *in, uint8_t *opcode, uint64_t *operand, GError **error)
{
    const uint8_t *bytes = pickle_take(in, 1, error);
    if (!bytes)
        return false;
    *opcode = *bytes;
    *operand = 0;
    bytes = pickle_take(in, operand_sizes[*opcode], error);
    if (bytes)
        memcpy(operand, bytes, operand_sizes[*opcode]);
    return bytes != NULL;
}

/* How an opcode changes the number of open marks. */
static const int8_t marks_opened[256] = {
    [OP_MARK] = 1,     [OP_POP_MARK] = -1, [OP_TUPLE] = -1,    [OP_FROZENSET] = -1,
    [OP_APPENDS] = -1, [OP_SETITEMS] = -1, [OP_ADDITEMS] = -1,
};

typedef struct {
    PickleInput *in;
    GHashTable *shared;
    int64_t marks;
    uint64_t cut;
} FirstPass;

/* The names of the outermost object's attributes lie within just one mark. */
static bool is_unwanted(const FirstPass *pass, const uint8_t *bytes, uint64_t len)
{
    const char *unwanted = pass->in->stream->unwanted;
    return pass->marks == 1 && !pass->cut && unwanted && strlen(unwanted) == len &&
           memcmp(bytes, unwanted, len) == 0;
}

/* Skips one opcode, and notes the place in the memo that it reads. False at the end. */
static bool skip_opcode(FirstPass *pass, GError **error)
{
    PickleInput *in = pass->in;
    uint8_t opcode = 0;
    uint64_t operand = 0;
    if (!pickle_take_opcode(in, &opcode, &operand, error))
        return false;
    pass->marks += marks_opened[opcode];
    if ((opcode == OP_BINGET || opcode == OP_LONG_BINGET) && !pass->cut)
        g_hash_table_insert(pass->shared, GUINT_TO_POINTER(operand), NULL);
    for (int line = 0; opcode == OP_GLOBAL && line < 2; line++) {
        if (!pickle_take_line(in, &(size_t){0}, error))
            return false;
    }
    if (counts_bytes[opcode]) {
        const uint8_t *bytes = pickle_take(in, operand, error);
        if (!bytes)
            return false;
        if (is_unwanted(pass, bytes, operand))
            pass->cut = pickle_stream_position(in->stream, bytes) - operand_sizes[opcode] - 1;
    }
    return opcode != OP_STOP && g_hash_table_size(pass->shared) <= LIMIT_OBJECTS;
}

bool pickle_find_shared(PickleInput *in, GHashTable *shared, GError **error)
{
    g_autoptr(GError) failure = NULL;
    FirstPass pass = {.in = in, .shared = shared};
    pickle_stream_rewind(in->stream, &in->at, &in->end);
    while (skip_opcode(&pass, &failure))
        ;
    pickle_stream_rewind(in->stream, &in->at, &in->end);
    in->stream->cut = pass.cut;
    return !failure || (error_is_permanent(failure) && !pass.cut) ||
           error_propagate(error, &failure);
}
