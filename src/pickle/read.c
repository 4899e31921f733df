/*
 * A pickle is a program for a stack machine: one byte of opcode, then its operand.
 *
 *   80 02  }  q 00  (  X 01000000 "a"  K 01  u  .      {"a": 1}
 *
 * MARK, "(", starts a run of items that a later opcode takes all at once. The memo keeps values by
 * number so that they can be pushed again, which is how objects come to be shared or cyclic.
 * Nothing here recurses.
 */
#include "pickle/read.h"

#include "base/parse_limit.h"
#include "pickle/opcodes.h"
#include "pickle/tokens.h"
#include "tensor/limits.h"

#define MAX_PATH_BYTES 4096
#define MAX_PATH_PARTS 128

typedef struct {
    PickleInput *in;
    Graph *graph;
    const uint8_t *start;
    GPtrArray *stack, *memo;
    GArray *marks;   /* The values of `floor` to go back to. */
    guint floor;     /* The height of the stack at the last mark. */
    guint memo_used; /* How many of the memo's places are taken. */
    ParseSlot *slot;
    GError **error;

    /* For a stream that digests only. */
    GHashTable *shared; /* The memo: just the places that are read. */
    GraphMark record;   /* From before the newest object was made. */
    guint record_top;   /* The stack's height with it on top; 0 once an older value may point in. */
} Machine;

static const Value none = {.kind = VALUE_NONE}, empty_tuple = {.kind = VALUE_TUPLE};
static const Value left_out = {.kind = VALUE_NONE};
static const Value bools[] = {{.kind = VALUE_BOOL}, {.kind = VALUE_BOOL, .integer = 1}};

static bool malformed(Machine *m, const char *what)
{
    ptrdiff_t passed = m->in->stream ? (ptrdiff_t)m->in->stream->passed : 0;
    return fail(m->error, CKPT_ERROR_FORMAT,
                "%s: the pickle is damaged (%s before its byte %td); copy the file again",
                m->in->name, what, m->in->at - m->start + passed);
}

static bool too_many(Machine *m)
{
    return fail(m->error, CKPT_ERROR_LIMIT,
                "%s: the pickle has more than the limit of %d objects; save bulk data as tensors",
                m->in->name, LIMIT_OBJECTS);
}

/* Accepts NULL from a step that failed. */
static bool push(Machine *m, const Value *value)
{
    if (!value)
        return false;
    if (m->stack->len >= LIMIT_OBJECTS)
        return too_many(m);
    g_ptr_array_add(m->stack, (void *)value);
    return true;
}

/* The top `count` values, which stay valid until the next push. */
static const Value **pop(Machine *m, size_t count)
{
    if (count > m->stack->len - m->floor) {
        malformed(m, "too few values");
        return NULL;
    }
    m->stack->len -= count;
    if (m->stack->len < m->record_top)
        m->record_top = 0;
    return (const Value **)m->stack->pdata + m->stack->len;
}

static Value *top(Machine *m)
{
    if (m->stack->len == m->floor) {
        malformed(m, "too few values");
        return NULL;
    }
    return m->stack->pdata[m->stack->len - 1];
}

static bool push_mark(Machine *m)
{
    if (m->marks->len >= LIMIT_DEPTH)
        return fail(m->error, CKPT_ERROR_LIMIT, "%s: the pickle nests deeper than the limit of %d",
                    m->in->name, LIMIT_DEPTH);
    g_array_append_val(m->marks, m->floor);
    m->floor = m->stack->len;
    return true;
}

/* Forgets the last mark, and counts the values above it. */
static bool pop_mark(Machine *m, size_t *count)
{
    if (m->marks->len == 0)
        return malformed(m, "no mark");
    *count = m->stack->len - m->floor;
    m->floor = g_array_index(m->marks, guint, m->marks->len - 1);
    g_array_set_size(m->marks, m->marks->len - 1);
    return true;
}

static bool push_string(Machine *m, ValueKind kind, uint64_t len)
{
    const Value *placed = NULL;
    if (kind != VALUE_BIGINT && m->in->stream && m->in->stream->place &&
        !pickle_offer_string(m->in, len, &placed, m->error))
        return false;
    if (placed)
        return push(m, placed);
    const uint8_t *bytes = pickle_take(m->in, len, m->error);
    return bytes && push(m, graph_string(m->graph, kind, bytes, len));
}

static bool push_long(Machine *m, uint64_t len)
{
    if (len > sizeof(int64_t))
        return push_string(m, VALUE_BIGINT, len);
    const uint8_t *bytes = pickle_take(m->in, len, m->error);
    if (!bytes)
        return false;
    int64_t integer = len > 0 && bytes[len - 1] >= 0x80 ? -1 : 0;
    memcpy(&integer, bytes, len);
    return push(m, graph_int(m->graph, integer));
}

static bool push_float(Machine *m, uint64_t big_endian)
{
    Value *value = graph_value(m->graph, VALUE_FLOAT);
    value->integer = (int64_t)GUINT64_SWAP_LE_BE(big_endian);
    return push(m, value);
}

static bool push_container(Machine *m, ValueKind kind, size_t count)
{
    const Value **items = pop(m, count);
    return items && push(m, graph_container(m->graph, kind, items, count));
}

static bool is_name(const Value *value)
{
    return value->kind == VALUE_TEXT && value->count <= MAX_GLOBAL_BYTES &&
           strcspn(value->text, "\n") == value->count;
}

static bool make_global(Machine *m)
{
    const Value **names = pop(m, 2);
    if (!names)
        return false;
    if (!is_name(names[0]) || !is_name(names[1]))
        return malformed(m, "a bad class name");
    return push(m, graph_global(m->graph, names[0]->text, names[1]->text));
}

static bool push_line(Machine *m)
{
    size_t len = 0;
    const uint8_t *line = pickle_take_line(m->in, &len, m->error);
    return line && push(m, graph_string(m->graph, VALUE_TEXT, line, len));
}

static bool push_global(Machine *m)
{
    for (int line = 0; line < 2; line++) {
        if (!push_line(m))
            return false;
    }
    return make_global(m);
}

static size_t close_gaps(const Value **items, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (items[i] != &left_out)
            items[kept++] = items[i];
    }
    return kept;
}

/* Puts the top `count` values into the list, dict, set or object below them. */
static bool add_items(Machine *m, ValueKind kind, size_t count)
{
    const Value **items = pop(m, count);
    Value *target = items ? top(m) : NULL;
    if (!target)
        return false;
    count = close_gaps(items, count);
    if (target->kind == VALUE_OBJECT && kind != VALUE_SET) {
        if (!target->object->items)
            target->object->items = graph_value(m->graph, kind);
        target = target->object->items;
    }
    if (target->kind != kind || (kind == VALUE_DICT && count % 2 != 0))
        return malformed(m, "items that fit no container");
    graph_append(m->graph, target, items, count);
    return true;
}

static const Value *join_path(Graph *graph, const Value *parts)
{
    g_autoptr(GString) path = g_string_new(NULL);
    for (size_t i = 0; i < parts->count; i++) {
        const Value *part = parts->items[i];
        if (part->kind != VALUE_TEXT || i == MAX_PATH_PARTS ||
            path->len + i + part->count > MAX_PATH_BYTES)
            return NULL;
        if (path->len > 0 && path->str[path->len - 1] != '/')
            g_string_append_c(path, '/');
        g_string_append(path, part->text);
    }
    return graph_text(graph, path->str);
}

/* Python 2 passed an OrderedDict its items as a list of pairs. */
static bool adopt_pairs(Machine *m, Object *object)
{
    const Value *pairs = object->args->items[0];
    object->args = &empty_tuple;
    object->items = graph_value(m->graph, VALUE_DICT);
    for (size_t i = 0; i < value_count(pairs); i++) {
        const Value *pair = value_item(pairs, i);
        if (value_count(pair) != 2)
            return malformed(m, "a bad OrderedDict");
        graph_put(m->graph, object->items, value_item(pair, 0), value_item(pair, 1));
    }
    return true;
}

static bool understand(Machine *m, Object *object)
{
    const Value *class = object->callable, *args = object->args;
    if (value_is_global(class, "pathlib", NULL) || value_is_global(class, "pathlib._local", NULL))
        object->meaning = join_path(m->graph, args);
    if (value_is_global(class, "collections", "OrderedDict") && args->count == 1 &&
        args->items[0]->kind == VALUE_LIST)
        return adopt_pairs(m, object);
    return !m->in->made || m->in->made(m->in->data, object, m->error);
}

static bool make_object(Machine *m, ObjectRecipe recipe)
{
    const Value **parts = pop(m, 2);
    if (!parts)
        return false;
    if (parts[1]->kind != VALUE_TUPLE)
        return malformed(m, "arguments that are no tuple");
    if (m->shared && recipe == OBJECT_NEW) {
        m->record = graph_mark(m->graph);
        m->record_top = m->stack->len + 1;
    }
    Value *value = graph_object(m->graph, recipe, parts[0], parts[1]);
    if (!understand(m, value->object))
        return false;
    /* A storage is itself, however it was spelled. */
    const Value *meaning = value->object->meaning;
    return push(m, value_is(meaning, VALUE_STORAGE) ? meaning : value);
}

/* Offers the stream the object on top of the stack. */
static bool digest(Machine *m, const Value *object)
{
    int64_t fate = RECORD_KEPT;
    if (!m->in->stream->digest(m->in->stream->data, object, &fate, m->error))
        return false;
    if (fate == RECORD_KEPT)
        return true;
    if (m->record_top == m->stack->len)
        graph_rewind(m->graph, &m->record);
    return pop(m, 1) && push(m, fate == RECORD_LEFT_OUT ? &left_out : graph_int(m->graph, fate));
}

static bool set_state(Machine *m)
{
    const Value **state = pop(m, 1);
    Value *target = state ? top(m) : NULL;
    if (!target)
        return false;
    if (target->kind != VALUE_OBJECT)
        return malformed(m, "state for what is no object");
    target->object->state = *state;
    return !m->shared || digest(m, target);
}

static bool load_persistent(Machine *m)
{
    if (!m->in->persistent)
        return malformed(m, "a reference to data outside it");
    m->record_top = 0;
    const Value **id = pop(m, 1);
    return id && push(m, m->in->persistent(m->in->data, *id, m->error));
}

static bool memo_put(Machine *m, uint64_t index)
{
    Value *value = top(m);
    if (!value)
        return false;
    if (m->shared) {
        m->memo_used++;
        if (g_hash_table_contains(m->shared, GUINT_TO_POINTER(index))) {
            g_hash_table_insert(m->shared, GUINT_TO_POINTER(index), value);
            m->record_top = 0;
        }
        return true;
    }
    if (index >= LIMIT_OBJECTS)
        return too_many(m);
    if (!parse_slot_acquire(m->slot, index * sizeof(Value *), m->error))
        return false;
    if (index >= m->memo->len)
        g_ptr_array_set_size(m->memo, (int)index + 1);
    m->memo_used += !m->memo->pdata[index];
    m->memo->pdata[index] = value;
    return true;
}

static bool memo_push(Machine *m, uint64_t index)
{
    const Value *value = index < m->memo->len ? m->memo->pdata[index] : NULL;
    if (m->shared)
        value = g_hash_table_lookup(m->shared, GUINT_TO_POINTER(index));
    if (!value)
        return malformed(m, "a reference to nothing");
    if (value->kind != VALUE_TEXT && value->kind != VALUE_GLOBAL)
        m->record_top = 0;
    return push(m, value);
}

static bool step(Machine *m, uint8_t opcode, uint64_t operand)
{
    size_t count = 0;
    switch (opcode) {
    case OP_PROTO:
    case OP_FRAME:
        return true;
    case OP_MARK:
        return push_mark(m);
    case OP_POP:
        return m->stack->len > m->floor ? pop(m, 1) != NULL : pop_mark(m, &count);
    case OP_POP_MARK:
        return pop_mark(m, &count) && pop(m, count);
    case OP_DUP:
        return push(m, top(m));
    case OP_NONE:
        return push(m, &none);
    case OP_NEWTRUE:
    case OP_NEWFALSE:
        return push(m, &bools[opcode == OP_NEWTRUE]);
    case OP_BININT:
    case OP_BININT1:
    case OP_BININT2:
        return push(m, graph_int(m->graph, (int32_t)operand));
    case OP_LONG1:
    case OP_LONG4:
        return push_long(m, operand);
    case OP_BINFLOAT:
        return push_float(m, operand);
    case OP_BINSTRING:
    case OP_SHORT_BINSTRING:
    case OP_BINUNICODE:
    case OP_SHORT_BINUNICODE:
    case OP_BINUNICODE8:
        return push_string(m, VALUE_TEXT, operand);
    case OP_BINBYTES:
    case OP_SHORT_BINBYTES:
    case OP_BINBYTES8:
        return push_string(m, VALUE_BYTES, operand);
    case OP_BYTEARRAY8:
        return push_string(m, VALUE_BYTEARRAY, operand);
    case OP_EMPTY_TUPLE:
        return push(m, &empty_tuple);
    case OP_EMPTY_LIST:
        return push_container(m, VALUE_LIST, 0);
    case OP_EMPTY_DICT:
        return push_container(m, VALUE_DICT, 0);
    case OP_EMPTY_SET:
        return push_container(m, VALUE_SET, 0);
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3:
        return push_container(m, VALUE_TUPLE, opcode - OP_TUPLE1 + 1);
    case OP_TUPLE:
        return pop_mark(m, &count) && push_container(m, VALUE_TUPLE, count);
    case OP_FROZENSET:
        return pop_mark(m, &count) && push_container(m, VALUE_FROZENSET, count);
    case OP_APPEND:
        return add_items(m, VALUE_LIST, 1);
    case OP_APPENDS:
        return pop_mark(m, &count) && add_items(m, VALUE_LIST, count);
    case OP_SETITEM:
        return add_items(m, VALUE_DICT, 2);
    case OP_SETITEMS:
        return pop_mark(m, &count) && add_items(m, VALUE_DICT, count);
    case OP_ADDITEMS:
        return pop_mark(m, &count) && add_items(m, VALUE_SET, count);
    case OP_GLOBAL:
        return push_global(m);
    case OP_STACK_GLOBAL:
        return make_global(m);
    case OP_REDUCE:
        return make_object(m, OBJECT_CALL);
    case OP_NEWOBJ:
        return make_object(m, OBJECT_NEW);
    case OP_NEWOBJ_EX:
        return push_container(m, VALUE_TUPLE, 2) && make_object(m, OBJECT_NEW_KEYWORDS);
    case OP_BUILD:
        return set_state(m);
    case OP_BINPERSID:
        return load_persistent(m);
    case OP_BINPUT:
    case OP_LONG_BINPUT:
        return memo_put(m, operand);
    case OP_MEMOIZE:
        return memo_put(m, m->memo_used);
    case OP_BINGET:
    case OP_LONG_BINGET:
        return memo_push(m, operand);
    default:
        return malformed(m, "an opcode that protocols 2 to 5 do not use");
    }
}

static bool check_size(Machine *m)
{
    size_t bytes = graph_cost(m->graph) + m->stack->len * sizeof(Value *);
    return bytes < LARGE_PARSE_BYTES || (graph_check_size(m->graph, m->in->name, m->error) &&
                                         parse_slot_acquire(m->slot, bytes, m->error));
}

static bool is_at_cut(const PickleInput *input)
{
    const PickleStream *stream = input->stream;
    return stream && stream->cut > 0 && pickle_stream_position(stream, input->at) == stream->cut;
}

const Value *pickle_read(PickleInput *input, GError **error)
{
    g_auto(ParseSlot) slot = {.kind = input->stream ? PARSE_READ : PARSE_BUILD};
    g_autoptr(GPtrArray) stack = g_ptr_array_sized_new(64);
    g_autoptr(GPtrArray) memo = g_ptr_array_new();
    g_autoptr(GArray) marks = g_array_new(false, false, sizeof(guint));
    PickleStream *stream = input->stream;
    if (stream)
        pickle_stream_rewind(stream, &input->at, &input->end);
    g_autoptr(GHashTable) shared = stream && !stream->place ? g_hash_table_new(NULL, NULL) : NULL;
    if (shared && !pickle_find_shared(input, shared, error))
        return NULL;
    Machine m = {.in = input,
                 .graph = input->graph,
                 .start = input->at,
                 .stack = stack,
                 .memo = memo,
                 .marks = marks,
                 .slot = &slot,
                 .error = error,
                 .shared = shared};
    if (shared && g_hash_table_size(shared) > LIMIT_OBJECTS) {
        too_many(&m);
        return NULL;
    }
    for (;;) {
        uint8_t opcode = 0;
        uint64_t operand = 0;
        if (is_at_cut(input))
            return step(&m, OP_SETITEMS, 0) && step(&m, OP_BUILD, 0) ? top(&m) : NULL;
        if (!pickle_take_opcode(input, &opcode, &operand, error))
            return NULL;
        if (opcode == OP_STOP)
            return top(&m);
        if (!step(&m, opcode, operand) || !check_size(&m))
            return NULL;
    }
}
