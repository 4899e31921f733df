#include "pickle/graph.h"

#include "tensor/limits.h"

#define FIRST_BLOCK ((size_t)2 << 10)
#define LARGEST_BLOCK ((size_t)64 << 10)
#define MARK_ROOM ((size_t)1 << 10)
#define BLOB_COST 112

typedef struct Kept {
    struct Kept *next;
    void *thing;
    GDestroyNotify release;
} Kept;

struct Graph {
    GPtrArray *blocks;
    char *spare; /* The unused end of the current block. */
    size_t spare_size;
    Kept *kept;
    size_t cost;
    const Value *small_ints[16]; /* Most offsets, strides and ranks. */
};

Graph *graph_new(void)
{
    Graph *graph = g_new0(Graph, 1);
    graph->blocks = g_ptr_array_new_with_free_func(g_free);
    return graph;
}

void graph_free(Graph *graph)
{
    if (!graph)
        return;
    for (Kept *kept = graph->kept; kept; kept = kept->next)
        kept->release(kept->thing);
    g_ptr_array_unref(graph->blocks);
    g_free(graph);
}

static void *add_block(Graph *graph, size_t size)
{
    void *block = g_malloc0(size);
    g_ptr_array_add(graph->blocks, block);
    graph->cost += size;
    return block;
}

void *graph_alloc(Graph *graph, size_t size)
{
    size = (MAX(size, 1) + 7) & ~(size_t)7;
    if (size > graph->spare_size) {
        size_t block_size = CLAMP(graph->cost / 2, FIRST_BLOCK, LARGEST_BLOCK);
        if (size > block_size / 4)
            return add_block(graph, size);
        graph->spare = add_block(graph, block_size);
        graph->spare_size = block_size;
    }
    graph->spare += size;
    graph->spare_size -= size;
    return graph->spare - size;
}

static void *copy(Graph *graph, const void *bytes, size_t len, size_t room)
{
    void *memory = graph_alloc(graph, room);
    return len > 0 ? memcpy(memory, bytes, len) : memory;
}

void graph_keep(Graph *graph, void *thing, GDestroyNotify release, size_t cost)
{
    graph->kept = copy(graph, &(Kept){graph->kept, thing, release}, sizeof(Kept), sizeof(Kept));
    graph->cost += cost;
}

void graph_charge(Graph *graph, size_t cost)
{
    graph->cost += cost;
}

size_t graph_cost(const Graph *graph)
{
    return sizeof *graph + graph->cost;
}

bool graph_check_size(const Graph *graph, const char *name, GError **error)
{
    return graph->cost <= LIMIT_GRAPH_BYTES ||
           fail(error, CKPT_ERROR_LIMIT,
                "%s: holds so many objects that they would take more than the limit of %d MiB; "
                "save bulk data as tensors",
                name, LIMIT_GRAPH_BYTES >> 20);
}

GraphMark graph_mark(Graph *graph)
{
    /* Or each of many small things would get a block, and give it back. */
    if (graph->spare_size < MARK_ROOM) {
        graph->spare = add_block(graph, LARGEST_BLOCK);
        graph->spare_size = LARGEST_BLOCK;
    }
    return (GraphMark){.blocks = graph->blocks->len,
                       .spare = graph->spare,
                       .spare_size = graph->spare_size,
                       .cost = graph->cost,
                       .kept = graph->kept};
}

void graph_rewind(Graph *graph, const GraphMark *mark)
{
    if (graph->kept != mark->kept)
        return;
    bool same_block = graph->blocks->len == mark->blocks;
    memset(mark->spare, 0, mark->spare_size - (same_block ? graph->spare_size : 0));
    memset(graph->small_ints, 0, sizeof graph->small_ints);
    g_ptr_array_set_size(graph->blocks, (int)mark->blocks);
    graph->spare = mark->spare;
    graph->spare_size = mark->spare_size;
    graph->cost = mark->cost;
}

Value *graph_value(Graph *graph, ValueKind kind)
{
    Value *value = graph_alloc(graph, sizeof *value);
    value->kind = kind;
    return value;
}

const Value *graph_int(Graph *graph, int64_t integer)
{
    bool small = (uint64_t)integer < G_N_ELEMENTS(graph->small_ints);
    if (small && graph->small_ints[integer])
        return graph->small_ints[integer];
    Value *value = graph_value(graph, VALUE_INT);
    value->integer = integer;
    if (small)
        graph->small_ints[integer] = value;
    return value;
}

const Value *graph_string(Graph *graph, ValueKind kind, const void *bytes, size_t len)
{
    Value *value = graph_value(graph, kind);
    value->text = copy(graph, bytes, len, len + 1);
    value->count = len;
    return value;
}

const Value *graph_text(Graph *graph, const char *text)
{
    return graph_string(graph, VALUE_TEXT, text, strlen(text));
}

const Value *graph_global(Graph *graph, const char *module, const char *name)
{
    size_t module_len = strlen(module), name_len = strlen(name);
    char *text = copy(graph, module, module_len, module_len + name_len + 2);
    memcpy(text + module_len + 1, name, name_len + 1);
    Value *value = graph_value(graph, VALUE_GLOBAL);
    value->text = text;
    value->count = module_len;
    return value;
}

Value *graph_object(Graph *graph, ObjectRecipe recipe, const Value *callable, const Value *args)
{
    Value *value = graph_value(graph, VALUE_OBJECT);
    value->recipe = recipe;
    value->object = graph_alloc(graph, sizeof(Object));
    *value->object = (Object){.callable = callable, .args = args};
    return value;
}

Value *graph_container(Graph *graph, ValueKind kind, const Value *const *items, size_t count)
{
    Value *value = graph_value(graph, kind);
    graph_append(graph, value, items, count);
    return value;
}

static size_t next_power_of_two(size_t count)
{
    return (size_t)1 << g_bit_storage(count - 1);
}

void graph_append(Graph *graph, Value *container, const Value *const *items, size_t count)
{
    if (count == 0)
        return;
    size_t old = container->count, total = old + count;
    if (!container->roomy || total > next_power_of_two(old)) {
        /* Most containers are filled in one go, and get no more room than that takes. */
        container->roomy = old > 0;
        size_t room = container->roomy ? next_power_of_two(total) : total;
        container->items =
            copy(graph, container->items, old * sizeof(Value *), room * sizeof(Value *));
    }
    memcpy(container->items + old, items, count * sizeof(Value *));
    container->count = total;
}

void graph_put(Graph *graph, Value *dict, const Value *key, const Value *item)
{
    graph_append(graph, dict, (const Value *[]){key, item}, 2);
}

void graph_fill_storage(Graph *graph, Storage *storage, Blob *bytes)
{
    storage->bytes = bytes;
    graph_keep(graph, bytes, (GDestroyNotify)blob_unref, BLOB_COST);
}

const Storage *graph_storage(Graph *graph, Dtype dtype, Blob *bytes)
{
    Storage *storage = graph_alloc(graph, sizeof *storage);
    *storage = (Storage){.dtype = dtype, .size = bytes->size};
    graph_fill_storage(graph, storage, bytes);
    return storage;
}

const Value *graph_tensor(Graph *graph, const Tensor *tensor)
{
    size_t len = tensor->rank * sizeof(uint64_t);
    Tensor *own = copy(graph, tensor, sizeof *tensor, sizeof *tensor);
    own->shape = copy(graph, tensor->shape, len, len);
    if (tensor->strides)
        own->strides = copy(graph, tensor->strides, len, len);
    Value *value = graph_value(graph, VALUE_TENSOR);
    value->tensor = own;
    return value;
}

const Value *graph_dense_tensor(Graph *graph, Dtype dtype, unsigned rank, const uint64_t *shape,
                                Blob *bytes)
{
    const Storage *storage = graph_storage(graph, dtype, bytes);
    return graph_tensor(
        graph, &(Tensor){.dtype = dtype, .rank = rank, .shape = shape, .storage = storage});
}

const Value *graph_unsupported_tensor(Graph *graph, const char *reason)
{
    return graph_tensor(graph, &(Tensor){.unsupported_reason = reason});
}
