#include "pickle/graph.h"
#include "tensor/limits.h"

/* A path tries each way to split it at its dots, and gives up after this many look-ups. */
#define MAX_PATH_LOOKUPS 4096
/* An OmegaConf node has a handful. The bound keeps a look at any value quick. */
#define MAX_NODE_ATTRIBUTES 32

const char *value_global_name(const Value *value)
{
    return value_is(value, VALUE_GLOBAL) ? value->text + value->count + 1 : NULL;
}

bool value_is_global(const Value *value, const char *module, const char *name)
{
    return value_is(value, VALUE_GLOBAL) && g_str_equal(value->text, module) &&
           (!name || g_str_equal(value_global_name(value), name));
}

bool value_size(const Value *value, uint64_t *size)
{
    if (!value_is(value, VALUE_INT) || value->integer < 0)
        return false;
    *size = (uint64_t)value->integer;
    return true;
}

bool value_sizes(const Value *tuple, size_t count, uint64_t *sizes)
{
    bool ok = value_items(tuple) && value_count(tuple) == count && count <= LIMIT_RANK;
    for (size_t i = 0; ok && i < count; i++)
        ok = value_size(value_item(tuple, i), &sizes[i]);
    return ok;
}

const char *value_maker_name(const Value *value)
{
    return value_is_from(value, "") ? value_global_name(value->object->callable) : "";
}

bool value_is_instance(const Value *value, const char *maker_name)
{
    return g_str_equal(value_maker_name(value), maker_name);
}

/* From the end, because the last of two equal keys is the one that Python keeps. */
static const Value *dict_get(const Value *dict, const char *key, size_t len)
{
    for (size_t i = value_is(dict, VALUE_DICT) ? dict->count : 0; i > 0; i -= 2) {
        const Value *other = dict->items[i - 2];
        if (other->kind == VALUE_TEXT && other->count == len && memcmp(other->text, key, len) == 0)
            return dict->items[i - 1];
    }
    return NULL;
}

static const Value *attribute(const Value *value, const char *key, size_t len)
{
    const Value *state = value_is(value, VALUE_OBJECT) ? value->object->state : NULL;
    if (!state || state->kind != VALUE_TUPLE || state->count != 2)
        return dict_get(state, key, len);
    /* A class with __slots__ saves its __dict__ and its slots as a pair. */
    const Value *slot = dict_get(state->items[1], key, len);
    return slot ? slot : dict_get(state->items[0], key, len);
}

bool value_is_from(const Value *value, const char *module_prefix)
{
    return value_is(value, VALUE_OBJECT) && value_is(value->object->callable, VALUE_GLOBAL) &&
           g_str_has_prefix(value->object->callable->text, module_prefix);
}

/* Sees through an object that stands for a plainer value, as OmegaConf's nodes do. */
static const Value *plain(const Value *value)
{
    const Value *state = value_is_from(value, "omegaconf.") ? value->object->state : NULL;
    if (state && state->kind == VALUE_DICT && state->count <= 2 * MAX_NODE_ATTRIBUTES) {
        const Value *inner = attribute(value, "_content", strlen("_content"));
        inner = inner ? inner : attribute(value, "_val", strlen("_val"));
        value = inner ? inner : value;
    }
    return value_is(value, VALUE_OBJECT) && value->object->meaning ? value->object->meaning : value;
}

const Value *value_items(const Value *value)
{
    value = plain(value);
    if (value_is(value, VALUE_OBJECT))
        return value->object->items;
    bool has_items =
        value_is(value, VALUE_DICT) || value_is(value, VALUE_LIST) || value_is(value, VALUE_TUPLE);
    return has_items ? value : NULL;
}

const Tensor *value_tensor(const Value *value)
{
    value = plain(value);
    return value_is(value, VALUE_TENSOR) ? value->tensor : NULL;
}

/* In a list of (key, item) pairs, which is how Composer keeps its algorithms. */
static const Value *pair_get(const Value *list, const char *key, size_t len)
{
    for (size_t i = 0; value_is(list, VALUE_LIST) && i < list->count; i++) {
        const Value *pair = list->items[i];
        if (!value_is(pair, VALUE_TUPLE) || pair->count != 2)
            break;
        const Value *other = pair->items[0];
        if (other->kind == VALUE_TEXT && other->count == len && memcmp(other->text, key, len) == 0)
            return pair->items[1];
    }
    return NULL;
}

static const Value *get(const Value *value, const char *key, size_t len)
{
    const Value *item = dict_get(value_items(value), key, len);
    item = item ? item : pair_get(value, key, len);
    return item ? item : attribute(value, key, len);
}

const Value *value_get(const Value *value, const char *key)
{
    return get(value, key, strlen(key));
}

size_t value_count(const Value *value)
{
    const Value *items = value_items(value);
    return !items ? 0 : items->kind == VALUE_DICT ? items->count / 2 : items->count;
}

const Value *value_item(const Value *value, size_t index)
{
    const Value *items = value_items(value);
    if (index >= value_count(items))
        return NULL;
    return items->items[items->kind == VALUE_DICT ? 2 * index + 1 : index];
}

const Value *value_key(const Value *value, size_t index)
{
    const Value *items = value_items(value);
    return value_is(items, VALUE_DICT) && index < items->count / 2 ? items->items[2 * index] : NULL;
}

/* A list's item, or a dict's under a key that is an int. */
static const Value *get_numbered(const Value *value, const char *key, size_t len)
{
    g_autofree char *digits = g_strndup(key, len);
    gint64 number = 0;
    if (!g_ascii_string_to_signed(digits, 10, G_MININT64, G_MAXINT64, &number, NULL))
        return NULL;
    size_t count = value_count(value);
    if (!value_key(value, 0))
        return value_item(value, number < 0 ? count + (size_t)number : (size_t)number);
    for (size_t i = count; i-- > 0;) {
        if (value_is(value_key(value, i), VALUE_INT) && value_key(value, i)->integer == number)
            return value_item(value, i);
    }
    return NULL;
}

static const Value *follow(const Value *value, const char *path, unsigned *lookups)
{
    for (const char *end = path; ++*lookups <= MAX_PATH_LOOKUPS; end++) {
        end += strcspn(end, ".");
        size_t len = (size_t)(end - path);
        const Value *next = get(value, path, len);
        next = next ? next : get_numbered(value, path, len);
        if (*end == '\0')
            return next;
        next = next ? follow(next, end + 1, lookups) : NULL;
        if (next)
            return next;
    }
    return NULL;
}

const Value *value_at(const Value *value, const char *path)
{
    unsigned lookups = 0;
    return *path ? follow(value, path, &lookups) : value;
}

const char *value_text(const Value *value)
{
    value = plain(value);
    if (value_is(value, VALUE_OBJECT) && value->recipe == OBJECT_CALL) {
        /* An enum member is pickled as Class(value), or as getattr(Class, name). */
        const Value *args = value->object->args;
        bool by_name = value_is_instance(value, "getattr");
        value = args->count == (by_name ? 2 : 1) ? args->items[args->count - 1] : NULL;
    }
    return value_is(value, VALUE_TEXT) && value->count <= LIMIT_NAME_BYTES ? value->text : NULL;
}

/* Copies bytes of exactly that length. Protocol 2 spells them _codecs.encode(text, "latin1"). */
static bool short_bytes(const Value *value, uint8_t *bytes, size_t len)
{
    if (value_is(value, VALUE_BYTES) && value->count == len) {
        memcpy(bytes, value->text, len);
        return true;
    }
    if (!value_is(value, VALUE_OBJECT) ||
        !value_is_global(value->object->callable, "_codecs", "encode"))
        return false;
    const Value *text = value_item(value->object->args, 0);
    if (!value_is(text, VALUE_TEXT))
        return false;
    size_t at = 0, count = 0;
    for (; count < len && at < text->count; count++) {
        uint8_t first = text->text[at++];
        bytes[count] = first < 0x80 ? first : (uint8_t)(first << 6 | (text->text[at++] & 0x3f));
    }
    return count == len && at == text->count;
}

/* numpy.core.multiarray.scalar(numpy.dtype("f8", ...), bytes) */
static bool numpy_scalar(const Value *value, double *number)
{
    static const char *const codes[DTYPE_UNKNOWN] = {
        [DTYPE_F64] = "f8", [DTYPE_F32] = "f4", [DTYPE_F16] = "f2", [DTYPE_I64] = "i8",
        [DTYPE_I32] = "i4", [DTYPE_I16] = "i2", [DTYPE_I8] = "i1",  [DTYPE_U64] = "u8",
        [DTYPE_U32] = "u4", [DTYPE_U16] = "u2", [DTYPE_U8] = "u1",  [DTYPE_BOOL] = "b1"};
    if (!value_is_from(value, "numpy") || !value_is_instance(value, "scalar"))
        return false;
    const Value *type = value_item(value->object->args, 0);
    if (!value_is(type, VALUE_OBJECT) ||
        g_strcmp0(value_text(value_item(type->object->state, 1)), ">") == 0)
        return false;
    const char *code = value_text(value_item(type->object->args, 0));
    for (Dtype dtype = 0; code && dtype < DTYPE_UNKNOWN; dtype++) {
        uint8_t bytes[8];
        if (g_strcmp0(codes[dtype], code) == 0 &&
            short_bytes(value_item(value->object->args, 1), bytes, dtype_info(dtype)->size)) {
            *number = dtype_to_double(dtype, bytes);
            return true;
        }
    }
    return false;
}

const Tensor *value_sound_tensor(const Value *value)
{
    const Tensor *tensor = value_tensor(value);
    return tensor && !tensor_unsupported_reason(tensor) ? tensor : NULL;
}

bool value_number(const Value *value, double *number, GError **error)
{
    value = plain(value);
    const Tensor *tensor = value_sound_tensor(value);
    if (value_is(value, VALUE_BOOL) || value_is(value, VALUE_INT)) {
        *number = (double)value->integer;
    } else if (value_is(value, VALUE_FLOAT)) {
        *number = value->real;
    } else if (value_is(value, VALUE_BIGINT)) {
        *number = (int8_t)value->text[value->count - 1];
        for (size_t i = value->count - 1; i-- > 0;)
            *number = *number * 256 + (uint8_t)value->text[i];
    } else if (tensor && tensor_count(tensor) == 1 &&
               dtype_info(tensor->dtype)->class != DTYPE_COMPLEX) {
        uint8_t bytes[8];
        if (!blob_read(tensor->storage->bytes, bytes, dtype_info(tensor->dtype)->size,
                       tensor->start, error))
            return false;
        *number = dtype_to_double(tensor->dtype, bytes);
    } else if (!numpy_scalar(value, number)) {
        return fail(error, CKPT_ERROR_ABSENT, "the value is not a number");
    }
    return true;
}
