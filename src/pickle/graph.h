/*
 * What Values are made of, and how readers and writers build them. A Graph is an arena: what it
 * hands out lives until it is freed. One thread builds it; after that any thread may read it.
 */
#pragma once

#include "pickle/value.h"
#include "tensor/tensor.h"

typedef enum {
    VALUE_NONE,
    VALUE_BOOL,      /* integer */
    VALUE_INT,       /* integer */
    VALUE_FLOAT,     /* real */
    VALUE_BIGINT,    /* text: two's complement, little-endian */
    VALUE_TEXT,      /* text */
    VALUE_BYTES,     /* text */
    VALUE_BYTEARRAY, /* text */
    VALUE_GLOBAL,    /* text: the module; the name follows its NUL */
    VALUE_TUPLE,     /* items */
    VALUE_LIST,      /* items */
    VALUE_SET,       /* items */
    VALUE_FROZENSET, /* items */
    VALUE_DICT,      /* items: key, value, key, value... */
    VALUE_OBJECT,    /* object */
    VALUE_STORAGE,   /* storage */
    VALUE_TENSOR,    /* tensor */
} ValueKind;

typedef enum {
    OBJECT_CALL,         /* callable(*args) */
    OBJECT_NEW,          /* callable.__new__(callable, *args) */
    OBJECT_NEW_KEYWORDS, /* callable.__new__(callable, *args[0], **args[1]) */
} ObjectRecipe;

/* How Python would make an object. Only `callable` and `args` are always there. */
typedef struct {
    const Value *callable, *args;
    Value *items;         /* A list or a dict of what is then put in it. */
    const Value *state;   /* For __setstate__(). */
    const Value *meaning; /* The tensor, text or tuple that it is known to stand for. */
} Object;

struct Value {
    uint8_t kind;   /* ValueKind */
    uint8_t recipe; /* ObjectRecipe */
    bool roomy;     /* `items` has room up to the next power of two. */
    uint32_t count; /* Of `items`, or of the bytes of `text`, which a NUL follows. */
    union {
        int64_t integer;
        double real;
        const char *text;
        const Value **items;
        Object *object;
        const Storage *storage;
        const Tensor *tensor;
    };
};

typedef struct Graph Graph;

Graph *graph_new(void);
void graph_free(Graph *graph);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Graph, graph_free)

/* Zeroed memory, aligned to 8 bytes. */
void *graph_alloc(Graph *graph, size_t size);
/* Takes over something that values point into, such as another State, of about `cost` bytes. */
void graph_keep(Graph *graph, void *thing, GDestroyNotify release, size_t cost);
/* Counts memory that it keeps alive only through its blobs. */
void graph_charge(Graph *graph, size_t cost);
/* Roughly the bytes of memory that it keeps alive. */
size_t graph_cost(const Graph *graph);
/* Fails with LIMIT, naming `name`, once the cost is past LIMIT_GRAPH_BYTES. */
bool graph_check_size(const Graph *graph, const char *name, GError **error);

/* A moment to go back to. */
typedef struct {
    guint blocks;
    char *spare;
    size_t spare_size, cost;
    const void *kept;
} GraphMark;

GraphMark graph_mark(Graph *graph);
/* Takes back what was handed out since the mark, unless something has been kept since. */
void graph_rewind(Graph *graph, const GraphMark *mark);

/* A value that is zero or empty. */
Value *graph_value(Graph *graph, ValueKind kind);
const Value *graph_int(Graph *graph, int64_t integer);
/* For the kinds that use `text`. The bytes are copied. */
const Value *graph_string(Graph *graph, ValueKind kind, const void *bytes, size_t len);
const Value *graph_text(Graph *graph, const char *text);
const Value *graph_global(Graph *graph, const char *module, const char *name);
Value *graph_object(Graph *graph, ObjectRecipe recipe, const Value *callable, const Value *args);
/* For the kinds that use `items`. */
Value *graph_container(Graph *graph, ValueKind kind, const Value *const *items, size_t count);
void graph_append(Graph *graph, Value *container, const Value *const *items, size_t count);
void graph_put(Graph *graph, Value *dict, const Value *key, const Value *item);

/* Gives a storage its bytes, taking over the caller's reference. */
void graph_fill_storage(Graph *graph, Storage *storage, Blob *bytes);
/* A storage of all of `bytes`, likewise. */
const Storage *graph_storage(Graph *graph, Dtype dtype, Blob *bytes);
/* Copies the tensor, its shape and its strides, but not its storage. */
const Value *graph_tensor(Graph *graph, const Tensor *tensor);
/* A row-major tensor of all of `bytes`, which it takes over. */
const Value *graph_dense_tensor(Graph *graph, Dtype dtype, unsigned rank, const uint64_t *shape,
                                Blob *bytes);
/* A tensor that cannot be served. `reason` is as in Tensor, and must outlive the graph. */
const Value *graph_unsupported_tensor(Graph *graph, const char *reason);

/* Looking at values. Like those of value.h, these accept NULL. */

static inline bool value_is(const Value *value, ValueKind kind)
{
    return value && value->kind == kind;
}

/* Whether it is a global of that name. NULL stands for any name. */
bool value_is_global(const Value *value, const char *module, const char *name);
/* A global's name within its module; else NULL. */
const char *value_global_name(const Value *value);
/* The tuple, list or dict that value_count() and value_item() see in it; else NULL. */
const Value *value_items(const Value *value);
/* The tensor that it is or stands for; else NULL. */
const Tensor *value_tensor(const Value *value);
/* The same, unless it is unsupported. */
const Tensor *value_sound_tensor(const Value *value);
/* An int that is not negative. */
bool value_size(const Value *value, uint64_t *size);
/* A tuple of `count` such ints, up to LIMIT_RANK, whose product may be past any limit. */
bool value_sizes(const Value *tuple, size_t count, uint64_t *sizes);
/* The name of an object's class, or of the function that makes it; else "". */
const char *value_maker_name(const Value *value);
bool value_is_instance(const Value *value, const char *maker_name);
/* Whether the module of that class or function starts so. */
bool value_is_from(const Value *value, const char *module_prefix);
