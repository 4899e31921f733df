/*
 * The opcodes are sketched in pickle/read.c, and torch's conventions in format/torch_pickle.c.
 *
 * As in Python's pickler, a list, dict or object enters the memo before what it holds is written,
 * so a cycle ends there. A tuple or a call can enter it only afterwards. If a cycle has put it
 * there meanwhile, the second copy is popped and the first is used.
 */
#include "pickle/write.h"

#include "pickle/opcodes.h"
#include "pickle/search.h"
#include "tensor/limits.h"

typedef struct {
    const char *name;
    GByteArray *out;
    GHashTable *memo; /* Value to its number, plus 1. */
    const PickleEdits *changes;
    bool lacks_needed;
    GPtrArray *records;
    GraphSearch *search;
    unsigned depth;
    GError **error;
} Pickler;

static bool put_value(Pickler *p, const Value *value);

static void put_bytes(Pickler *p, const void *bytes, size_t len)
{
    g_byte_array_append(p->out, bytes, len);
}

static void put_op(Pickler *p, uint8_t opcode)
{
    put_bytes(p, &opcode, 1);
}

static void put_operand(Pickler *p, uint8_t opcode, uint64_t operand, size_t size)
{
    put_op(p, opcode);
    put_bytes(p, &operand, size);
}

static void put_counted(Pickler *p, uint8_t opcode, size_t count_size, const void *bytes,
                        size_t len)
{
    put_operand(p, opcode, len, count_size);
    put_bytes(p, bytes, len);
}

static void put_text(Pickler *p, const char *text)
{
    put_counted(p, OP_BINUNICODE, 4, text, strlen(text));
}

static void put_int(Pickler *p, int64_t integer)
{
    if (integer == (uint8_t)integer)
        put_operand(p, OP_BININT1, (uint64_t)integer, 1);
    else if (integer == (int32_t)integer)
        put_operand(p, OP_BININT, (uint64_t)integer, 4);
    else
        put_counted(p, OP_LONG1, 1, &integer, sizeof integer);
}

static void put_line(Pickler *p, const char *text, size_t len)
{
    put_bytes(p, text, len);
    put_op(p, '\n');
}

/* Protocol 2 names only what is at the top of a module. A nested class takes getattr() calls. */
static void put_global(Pickler *p, const char *module, const char *name)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        put_global(p, "__builtin__", "getattr");
    size_t len = strcspn(name, ".");
    put_op(p, OP_GLOBAL);
    put_line(p, module, strlen(module));
    put_line(p, name, len);
    while (name[len]) {
        name += len + 1;
        len = strcspn(name, ".");
        put_counted(p, OP_BINUNICODE, 4, name, len);
        put_op(p, OP_TUPLE2);
        put_op(p, OP_REDUCE);
    }
}

/* Protocol 2 has no bytes. They become _codecs.encode(text, "latin1"). */
static void put_binary(Pickler *p, const Value *value)
{
    g_autoptr(GString) text = g_string_sized_new(value->count);
    for (size_t i = 0; i < value->count; i++)
        g_string_append_unichar(text, (uint8_t)value->text[i]);
    put_global(p, "_codecs", "encode");
    put_counted(p, OP_BINUNICODE, 4, text->str, text->len);
    put_text(p, "latin1");
    put_op(p, OP_TUPLE2);
    put_op(p, OP_REDUCE);
}

static bool put_from_memo(Pickler *p, const Value *value)
{
    guint number = GPOINTER_TO_UINT(g_hash_table_lookup(p->memo, value));
    if (number > 0)
        put_operand(p, OP_LONG_BINGET, number - 1, 4);
    return number > 0;
}

/* Notes that the top of the stack is `value`. False if a cycle has written it already. */
static bool remember(Pickler *p, const Value *value)
{
    if (g_hash_table_contains(p->memo, value)) {
        put_op(p, OP_POP);
        put_from_memo(p, value);
        return false;
    }
    guint number = g_hash_table_size(p->memo);
    put_operand(p, OP_LONG_BINPUT, number, 4);
    g_hash_table_insert(p->memo, (void *)value, GUINT_TO_POINTER(number + 1));
    return true;
}

static const Value *after_edits(Pickler *p, const Value *container)
{
    const Value *edit = g_hash_table_lookup(p->changes->edits, container);
    p->lacks_needed &= container != p->changes->needed;
    return edit ? edit : container;
}

/* Writes a mark, the items and `closer`. An optimizer leaves a dict, and is None elsewhere. */
static bool put_items(Pickler *p, const Value *container, uint8_t closer)
{
    container = after_edits(p, container);
    bool is_dict = container->kind == VALUE_DICT;
    put_op(p, OP_MARK);
    for (size_t i = 0; i < container->count; i++) {
        const Value *key = is_dict ? container->items[i++] : NULL, *item = container->items[i];
        if (g_hash_table_contains(p->changes->omitted, item) ||
            graph_search_is_optimizer(p->search, key, item)) {
            if (!is_dict)
                put_op(p, OP_NONE);
        } else if ((key && !put_value(p, key)) || !put_value(p, item)) {
            return false;
        }
    }
    put_op(p, closer);
    return true;
}

static bool fill(Pickler *p, const Value *container)
{
    return put_items(p, container, container->kind == VALUE_DICT ? OP_SETITEMS : OP_APPENDS);
}

static bool put_set(Pickler *p, const Value *set)
{
    put_global(p, "__builtin__", set->kind == VALUE_SET ? "set" : "frozenset");
    if (!put_items(p, set, OP_TUPLE))
        return false;
    put_op(p, OP_TUPLE1);
    put_op(p, OP_REDUCE);
    return true;
}

static bool put_object(Pickler *p, const Value *value)
{
    static const uint8_t opcodes[] = {
        [OBJECT_CALL] = OP_REDUCE, [OBJECT_NEW] = OP_NEWOBJ, [OBJECT_NEW_KEYWORDS] = OP_NEWOBJ_EX};
    const Object *object = value->object;
    if (!put_value(p, object->callable))
        return false;
    if (value->recipe == OBJECT_NEW_KEYWORDS
            ? !put_value(p, object->args->items[0]) || !put_value(p, object->args->items[1])
            : !put_value(p, object->args))
        return false;
    put_op(p, opcodes[value->recipe]);
    if (!remember(p, value))
        return true;
    if ((object->items && !fill(p, object->items)) ||
        (object->state && !put_value(p, object->state)))
        return false;
    if (object->state)
        put_op(p, OP_BUILD);
    return true;
}

/* Takes over `bytes`. */
static void put_record(Pickler *p, const char *module, const char *class, Blob *bytes,
                       unsigned width)
{
    char key[16];
    g_snprintf(key, sizeof key, "%u", p->records->len);
    g_ptr_array_add(p->records, bytes);
    put_op(p, OP_MARK);
    put_text(p, "storage");
    put_global(p, module, class);
    put_text(p, key);
    put_text(p, "cpu");
    put_int(p, (int64_t)(bytes->size / width));
    put_op(p, OP_TUPLE);
    put_op(p, OP_BINPERSID);
}

static bool check_readable(Pickler *p, const char *reason)
{
    return !reason || fail(p->error, CKPT_ERROR_UNSUPPORTED, "%s: a tensor beside the weights %s",
                           p->name, reason);
}

static bool put_storage(Pickler *p, const Storage *storage)
{
    if (!check_readable(p, storage->unsupported_reason))
        return false;
    put_record(p, storage->class->text, value_global_name(storage->class), blob_ref(storage->bytes),
               dtype_info(storage->dtype)->size);
    return true;
}

static void put_sizes(Pickler *p, const uint64_t *sizes, unsigned rank)
{
    put_op(p, OP_MARK);
    for (unsigned i = 0; i < rank; i++)
        put_int(p, (int64_t)sizes[i]);
    put_op(p, OP_TUPLE);
}

/* A tensor that no pickle describes: it gets a storage to itself. */
static bool put_tensor(Pickler *p, const Tensor *tensor)
{
    if (!check_readable(p, tensor_unsupported_reason(tensor)))
        return false;
    const DtypeInfo *info = dtype_info(tensor->dtype);
    uint64_t strides[LIMIT_RANK], stride = 1;
    for (unsigned i = tensor->rank; i-- > 0; stride *= MAX(tensor->shape[i], 1))
        strides[i] = stride;
    put_global(p, "torch._utils", info->storage ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
    put_op(p, OP_MARK);
    if (info->storage)
        put_record(p, "torch", info->storage, tensor_open(tensor), info->size);
    else
        put_record(p, "torch.storage", "UntypedStorage", tensor_open(tensor), 1);
    put_int(p, 0);
    put_sizes(p, tensor->shape, tensor->rank);
    put_sizes(p, strides, tensor->rank);
    put_op(p, OP_NEWFALSE);
    put_global(p, "collections", "OrderedDict");
    put_op(p, OP_EMPTY_TUPLE);
    put_op(p, OP_REDUCE);
    if (!info->storage)
        put_global(p, "torch", info->torch);
    put_op(p, OP_TUPLE);
    put_op(p, OP_REDUCE);
    return true;
}

/* The kinds that are complete once they are on the stack. */
static bool put_whole(Pickler *p, const Value *value)
{
    switch (value->kind) {
    case VALUE_BIGINT:
        if (value->count <= G_MAXUINT8)
            put_counted(p, OP_LONG1, 1, value->text, value->count);
        else
            put_counted(p, OP_LONG4, 4, value->text, value->count);
        return true;
    case VALUE_TEXT:
        put_counted(p, OP_BINUNICODE, 4, value->text, value->count);
        return true;
    case VALUE_BYTES:
        put_binary(p, value);
        return true;
    case VALUE_BYTEARRAY:
        put_global(p, "__builtin__", "bytearray");
        put_binary(p, value);
        put_op(p, OP_TUPLE1);
        put_op(p, OP_REDUCE);
        return true;
    case VALUE_GLOBAL:
        put_global(p, value->text, value_global_name(value));
        return true;
    case VALUE_TUPLE:
        return put_items(p, value, OP_TUPLE);
    case VALUE_STORAGE:
        return put_storage(p, value->storage);
    case VALUE_TENSOR:
        return put_tensor(p, value->tensor);
    default:
        return put_set(p, value);
    }
}

static bool put_fresh(Pickler *p, const Value *value)
{
    if (value->kind == VALUE_OBJECT)
        return put_object(p, value);
    if (value->kind == VALUE_LIST || value->kind == VALUE_DICT) {
        put_op(p, value->kind == VALUE_LIST ? OP_EMPTY_LIST : OP_EMPTY_DICT);
        remember(p, value);
        return fill(p, value);
    }
    if (!put_whole(p, value))
        return false;
    remember(p, value);
    return true;
}

static bool put_scalar(Pickler *p, const Value *value)
{
    if (value->kind == VALUE_NONE)
        put_op(p, OP_NONE);
    else if (value->kind == VALUE_BOOL)
        put_op(p, value->integer ? OP_NEWTRUE : OP_NEWFALSE);
    else if (value->kind == VALUE_INT)
        put_int(p, value->integer);
    else if (value->kind == VALUE_FLOAT)
        put_operand(p, OP_BINFLOAT, GUINT64_SWAP_LE_BE(value->integer), 8);
    return value->kind <= VALUE_FLOAT;
}

static bool put_value(Pickler *p, const Value *value)
{
    if (p->depth == LIMIT_DEPTH || p->out->len > LIMIT_PICKLE_BYTES)
        return fail(p->error, CKPT_ERROR_LIMIT,
                    "%s: its pickle would be past the limit of %d levels or %d MiB; load "
                    "pytorch_model.bin instead",
                    p->name, LIMIT_DEPTH, LIMIT_PICKLE_BYTES >> 20);
    const Value *replacement = g_hash_table_lookup(p->changes->replaced, value);
    value = replacement ? replacement : value;
    if (put_scalar(p, value) || put_from_memo(p, value))
        return true;
    p->depth++;
    bool ok = put_fresh(p, value);
    p->depth--;
    return ok;
}

GBytes *pickle_write(const Value *root, const PickleEdits *changes, GPtrArray *records,
                     const char *name, GError **error)
{
    g_autoptr(GByteArray) out = g_byte_array_new();
    g_autoptr(GHashTable) memo = g_hash_table_new(NULL, NULL);
    g_auto(GraphSearch) search = {0};
    Pickler p = {.name = name,
                 .out = out,
                 .memo = memo,
                 .changes = changes,
                 .lacks_needed = changes->needed != NULL,
                 .records = records,
                 .search = &search,
                 .error = error};
    put_operand(&p, OP_PROTO, 2, 1);
    if (!put_value(&p, root) || !graph_search_check(&search, name, error))
        return NULL;
    if (p.lacks_needed)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: the weights lie in what is left out", name);
    put_op(&p, OP_STOP);
    return g_byte_array_free_to_bytes(g_steal_pointer(&out));
}
