#include "verify/tensors.h"

#include "pickle/search.h"
#include "verify/finite.h"
#include "verify/tracked.h"

#include <inttypes.h>

#define CHUNK ((size_t)1 << 20)
#define FETCHED_AHEAD (16 * CHUNK)
#define MAX_NAME_PARTS 64

/* A value, and the way to it. */
typedef struct {
    const Value *value;
    const Value *key; /* Or NULL. */
    guint parent;
    int index; /* In a list; negative if it adds nothing to the name. */
} ValuePlace;

typedef struct {
    Blob *elements;
    Dtype dtype;
    guint place;
    uint64_t offset;
} Reading;

typedef struct {
    const Subject *subject;
    GArray *places, *readings;
    GHashTable *seen, *tensors;
    GraphSearch search;
} Walk;

static char *name_of(const Walk *walk, guint at)
{
    GString *name = g_string_new(NULL);
    for (int parts = 0; at > 0 && parts < MAX_NAME_PARTS; parts++) {
        const ValuePlace *place = &g_array_index(walk->places, ValuePlace, at);
        char number[24];
        g_snprintf(number, sizeof number, "%" PRId64,
                   value_is(place->key, VALUE_INT) ? place->key->integer : place->index);
        const char *text = value_text(place->key);
        if (text || place->index >= 0)
            g_string_prepend(g_string_prepend(name, name->len ? "." : ""), text ? text : number);
        at = place->parent;
    }
    if (walk->subject->item)
        g_string_prepend(g_string_prepend(name, name->len ? "." : ""), walk->subject->item);
    /* As a module's state_dict() would have it. */
    static const char *const tables[] = {"_modules.", "_parameters.", "_buffers."};
    g_string_prepend_c(name, '.');
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        g_autofree char *table = g_strconcat(".", tables[i], NULL);
        g_string_replace(name, table, ".", 0);
    }
    return g_string_free(g_string_erase(name, 0, 1), FALSE);
}

static void leave_unchecked(const Walk *walk, guint at, const char *reason)
{
    g_autofree char *name = name_of(walk, at);
    /* What follows is advice for those who want a view. */
    g_autofree char *cause = g_strndup(reason, strcspn(reason, ";"));
    finding_add(walk->subject, FINDING_UNCHECKED, *name ? name : NULL, cause);
}

/* The order does not matter here, so a tensor that fills its span is read as it is stored. */
static Blob *open_elements(const Tensor *tensor)
{
    uint64_t distinct = 1, span = 1;
    for (unsigned i = 0; tensor->strides && i < tensor->rank; i++) {
        distinct *= tensor->strides[i] ? tensor->shape[i] : 1;
        span += (tensor->shape[i] - 1) * tensor->strides[i];
    }
    return !tensor->strides || distinct < span ? tensor_open(tensor)
                                               : blob_slice(tensor->storage->bytes, tensor->start,
                                                            span * dtype_info(tensor->dtype)->size);
}

static void add_reading(Walk *walk, guint at, Blob *elements, Dtype dtype)
{
    Reading reading = {.elements = elements, .dtype = dtype, .place = at};
    g_array_append_val(walk->readings, reading);
}

static void visit(Walk *walk, guint parent, const Value *value, const Value *key, int index)
{
    ValuePlace place = {value, key, parent, index};
    if (value && value->kind >= VALUE_TUPLE && g_hash_table_add(walk->seen, (void *)value))
        g_array_append_val(walk->places, place);
}

/* Such as a DTensor or a sparse one, whose numbers are in plain tensors. A shard may have none. */
static bool wraps_tensors(Walk *walk, const Value *value)
{
    return value_is(value, VALUE_OBJECT) &&
           !value_is(value_item(value->object->args, 0), VALUE_STORAGE) &&
           (g_strcmp0(value_global_name(value_item(value->object->args, 1)), "ShardedTensor") ==
                0 ||
            graph_search_has_tensors(&walk->search, value->object->args) ||
            graph_search_has_tensors(&walk->search, value->object->state));
}

static bool is_numpy_floats(const Object *object)
{
    const char *maker = value_global_name(object->callable);
    const Value *type = g_strcmp0(maker, "_reconstruct") == 0  ? value_item(object->state, 2)
                        : g_strcmp0(maker, "_frombuffer") == 0 ? value_item(object->args, 1)
                                                               : NULL;
    const char *code =
        value_is(type, VALUE_OBJECT) ? value_text(value_item(type->object->args, 0)) : NULL;
    return code && (*code == 'f' || *code == 'c');
}

static void look_into(Walk *walk, guint at)
{
    const Value *value = g_array_index(walk->places, ValuePlace, at).value;
    const Tensor *tensor = value_tensor(value);
    if (tensor && !tensor_unsupported_reason(tensor)) {
        if (tensor_count(tensor) > 0 && g_hash_table_add(walk->tensors, (void *)tensor))
            add_reading(walk, at, open_elements(tensor), tensor->dtype);
    } else if (tensor && !wraps_tensors(walk, value)) {
        leave_unchecked(walk, at, tensor_unsupported_reason(tensor));
    } else if (value->kind == VALUE_STORAGE && !value->storage->bytes) {
        leave_unchecked(walk, at, value->storage->unsupported_reason);
    } else if (value->kind == VALUE_STORAGE) {
        add_reading(walk, at, blob_ref(value->storage->bytes), value->storage->dtype);
    } else if (value->kind == VALUE_OBJECT && is_numpy_floats(value->object)) {
        leave_unchecked(walk, at, "is a numpy array inside a pickle");
    } else if (value->kind == VALUE_OBJECT) {
        visit(walk, at, value->object->items, NULL, -1);
        visit(walk, at, value->object->state, NULL, -1);
        visit(walk, at, value->object->args, NULL, -1);
    } else if (value->kind == VALUE_DICT) {
        for (uint32_t i = 0; i + 1 < value->count; i += 2)
            visit(walk, at, value->items[i + 1], value->items[i], (int)(i / 2));
    } else {
        for (uint32_t i = 0; i < value->count; i++)
            visit(walk, at, value->items[i], NULL, (int)i);
    }
}

static bool take_census(const Reading *reading, bool fetches, Census *census, GError **error)
{
    Blob *elements = reading->elements;
    g_autofree uint8_t *chunk = g_malloc(MIN(CHUNK, elements->size) + 1);
    for (uint64_t at = 0; at < elements->size; at += CHUNK) {
        size_t len = MIN(CHUNK, elements->size - at);
        if (fetches && at % FETCHED_AHEAD == 0)
            blob_prefetch(elements, 2 * FETCHED_AHEAD, at);
        if (!blob_read(elements, chunk, len, at, error))
            return false;
        census_add(census, reading->dtype, chunk, len);
    }
    return true;
}

/* False if the rest would fail in the same way. */
static bool read_tensor(const Walk *walk, const Reading *reading, Blob *tracked)
{
    g_autoptr(GError) error = NULL;
    Census census = {0};
    if (tracked && !tracked_read_up_to(tracked, reading->offset, &error))
        return finding_add_error(walk->subject, NULL, error);
    walk->subject->verification->tensors += take_census(reading, !tracked, &census, &error);
    g_autofree char *cause = census_describe(&census);
    g_autofree char *name = error || cause ? name_of(walk, reading->place) : NULL;
    if (error)
        finding_add_error(walk->subject, *name ? name : NULL, error);
    else if (cause)
        finding_add(walk->subject,
                    census_is_expected(&census, name) ? FINDING_EXPECTED : FINDING_NOT_FINITE,
                    *name ? name : NULL, cause);
    return !error || error_is_permanent(error);
}

static int by_offset(const void *a, const void *b)
{
    const Reading *one = a, *other = b;
    return (one->offset > other->offset) - (one->offset < other->offset);
}

static void reading_clear(void *reading)
{
    blob_unref(((Reading *)reading)->elements);
}

void verify_tensors(const Subject *subject, const State *state, Blob *tracked)
{
    g_autoptr(GArray) places = g_array_new(FALSE, FALSE, sizeof(ValuePlace));
    g_autoptr(GArray) readings = g_array_new(FALSE, FALSE, sizeof(Reading));
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) tensors = g_hash_table_new(tensor_hash, tensor_is_tied);
    g_array_set_clear_func(readings, reading_clear);
    Walk walk = {subject, places, readings, seen, tensors, .search = {0}};
    visit(&walk, 0, state_root(state), NULL, -1);
    for (guint at = 0; at < places->len; at++)
        look_into(&walk, at);
    graph_search_clear(&walk.search);

    for (guint i = 0; tracked && i < readings->len; i++) {
        Reading *reading = &g_array_index(readings, Reading, i);
        reading->offset = tracked_locate(tracked, reading->elements);
    }
    g_array_sort(readings, by_offset);
    for (guint i = 0; i < readings->len && !verification_is_over(subject->verification); i++)
        if (!read_tensor(&walk, &g_array_index(readings, Reading, i), tracked))
            break;
}
