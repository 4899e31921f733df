/*
 *   storage    persistent id ("storage", torch.FloatStorage, key, device, elements[, None])
 *   tensor     _rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks[, flags])
 *              _rebuild_tensor_v3(storage, offset, shape, strides, requires_grad, hooks, dtype[,
 * flags]) wrapped    _rebuild_parameter(tensor, ...) _rebuild_from_type_v2(rebuild function, class,
 * its arguments, attributes)
 *
 * Any other kind of tensor is still marked as one, and as unsupported, so that it is never
 * overlooked.
 */
#include "format/torch_pickle.h"

#include "tensor/limits.h"

#define MAX_KEY_BYTES 256

typedef struct {
    const char *name;
    Graph *graph;
    GHashTable *storages;
} Hooks;

static const struct {
    const char *word; /* In the name of the function or the class that makes it. */
    const char *unsupported_reason;
} odd_tensors[] = {
    {"DTensor", "is a DTensor, one rank's slice of the whole; save a full state dict, or use "
                "torch.distributed.checkpoint"},
    {"ShardedTensor", "is a ShardedTensor, one rank's slice of the whole; save a full state dict, "
                      "or use torch.distributed.checkpoint"},
    {"sparse", "is sparse; save it after to_dense()"},
    {"qtensor", "is quantized; save it after dequantize()"},
    {"meta_tensor",
     "is on the meta device and has no data; save the model once it is materialized"},
    {"", "is of a kind that only Python can rebuild; save it as a plain tensor"},
};

static bool damaged(const Hooks *hooks, const char *what, GError **error)
{
    return fail(error, CKPT_ERROR_FORMAT, "%s: %s; copy or save the file again", hooks->name, what);
}

static Dtype storage_dtype(const char *class)
{
    if (g_strcmp0(class, "QInt32Storage") == 0)
        return DTYPE_I32;
    if (class && (g_str_equal(class, "UntypedStorage") || class[0] == 'Q'))
        return DTYPE_U8;
    return dtype_from_storage(class);
}

static const Value *load_storage(void *data, const Value *id, GError **error)
{
    Hooks *hooks = data;
    /* The legacy format wraps a module's class with its source code. */
    if (g_strcmp0(value_text(value_item(id, 0)), "module") == 0 && value_item(id, 1))
        return value_item(id, 1);
    const Value *class = value_item(id, 1), *key = value_item(id, 2), *window = value_item(id, 5);
    Dtype dtype = storage_dtype(value_global_name(class));
    uint64_t count = 0;
    if (!value_is(key, VALUE_TEXT) || key->count > MAX_KEY_BYTES ||
        !value_size(value_item(id, 4), &count) || count > LIMIT_ELEMENTS) {
        damaged(hooks, "a reference to a storage is damaged", error);
        return NULL;
    }
    if (dtype == DTYPE_UNKNOWN || (window && window->kind != VALUE_NONE))
        return fail_null(
            error, CKPT_ERROR_UNSUPPORTED,
            "%s: has a storage of an unknown kind; load it and save it again with a current torch",
            hooks->name);
    Value *value = g_hash_table_lookup(hooks->storages, key->text);
    if (!value) {
        Storage *storage = graph_alloc(hooks->graph, sizeof *storage);
        *storage =
            (Storage){.dtype = dtype, .size = count * dtype_info(dtype)->size, .class = class};
        value = graph_value(hooks->graph, VALUE_STORAGE);
        value->storage = storage;
        g_hash_table_insert(hooks->storages, (char *)key->text, value);
    }
    return value;
}

static const Value *refuse_by_name(const Hooks *hooks, const char *name)
{
    size_t i = 0;
    while (!strstr(name, odd_tensors[i].word))
        i++;
    return graph_unsupported_tensor(hooks->graph, odd_tensors[i].unsupported_reason);
}

/* Checks that a tensor with elements lies in its storage, and drops strides that say nothing. */
static bool place(Tensor *tensor, uint64_t offset)
{
    uint64_t last = offset, row_major = 1, width = dtype_info(tensor->dtype)->size;
    bool plain = true;
    for (unsigned i = tensor->rank; i-- > 0;) {
        uint64_t reach = 0;
        if (!g_uint64_checked_mul(&reach, tensor->shape[i] - 1, tensor->strides[i]) ||
            !g_uint64_checked_add(&last, last, reach))
            return false;
        plain &= tensor->shape[i] == 1 || tensor->strides[i] == row_major;
        row_major *= tensor->shape[i];
    }
    tensor->start = offset * width;
    if (plain)
        tensor->strides = NULL;
    return last < tensor->storage->size / width;
}

static const Value *dense_tensor(const Hooks *hooks, const Value *args, bool typed, GError **error)
{
    const Value *storage = value_item(args, 0);
    if (!value_is(storage, VALUE_STORAGE))
        return refuse_by_name(hooks, "");
    Dtype dtype =
        typed ? dtype_from_torch(value_global_name(value_item(args, 6))) : storage->storage->dtype;
    if (dtype == DTYPE_UNKNOWN)
        return graph_unsupported_tensor(
            hooks->graph, "has a type that ckptfs does not know; save it in a common one");
    if (value_count(value_item(args, typed ? 7 : 6)) > 0)
        return graph_unsupported_tensor(
            hooks->graph,
            "is lazily negated or conjugated; save it after resolve_neg() and resolve_conj()");

    uint64_t shape[LIMIT_RANK], strides[LIMIT_RANK], offset = 0, count = 0;
    Tensor tensor = {.dtype = dtype,
                     .rank = value_count(value_item(args, 2)),
                     .shape = shape,
                     .strides = strides,
                     .storage = storage->storage};
    if (tensor.rank > LIMIT_RANK)
        return fail_null(error, CKPT_ERROR_LIMIT,
                         "%s: a tensor has more than the limit of %d dimensions", hooks->name,
                         LIMIT_RANK);
    if (!value_size(value_item(args, 1), &offset) ||
        !value_sizes(value_item(args, 2), tensor.rank, shape) ||
        !value_sizes(value_item(args, 3), tensor.rank, strides)) {
        damaged(hooks, "a tensor's shape is damaged", error);
        return NULL;
    }
    if (!shape_count(shape, tensor.rank, &count))
        return fail_null(error, CKPT_ERROR_LIMIT,
                         "%s: a tensor has more than the limit of %llu elements", hooks->name,
                         LIMIT_ELEMENTS);
    if (count == 0) {
        tensor.strides = NULL;
    } else if (!place(&tensor, offset)) {
        damaged(hooks, "a tensor reaches past the end of its storage", error);
        return NULL;
    }
    return graph_tensor(hooks->graph, &tensor);
}

static const Value *rebuild(const Hooks *hooks, const char *function, const Value *args,
                            GError **error)
{
    if (g_str_equal(function, "_rebuild_tensor_v2") || g_str_equal(function, "_rebuild_tensor"))
        return dense_tensor(hooks, args, false, error);
    if (g_str_equal(function, "_rebuild_tensor_v3"))
        return dense_tensor(hooks, args, true, error);
    const Value *inner = value_item(args, 0);
    const Tensor *tensor = value_tensor(inner);
    bool wraps =
        g_str_has_prefix(function, "_rebuild_parameter") || g_str_equal(function, "Parameter");
    if (tensor && g_str_equal(function, "_rebuild_device_tensor_from_cpu_tensor"))
        wraps = tensor->dtype == dtype_from_torch(value_global_name(value_item(args, 1)));
    if (tensor && wraps)
        return graph_tensor(hooks->graph, tensor);
    /* A wrapper subclass, such as DTensor, comes with its class first. */
    bool by_class =
        g_str_equal(function, "_rebuild_wrapper_subclass") && value_is(inner, VALUE_GLOBAL);
    return refuse_by_name(hooks, by_class ? value_global_name(inner) : function);
}

static bool recognize(void *data, Object *object, GError **error)
{
    const Hooks *hooks = data;
    const Value *callable = object->callable, *args = object->args;
    if (value_is_global(callable, "torch._tensor", "_rebuild_from_type_v2")) {
        callable = value_item(args, 0);
        args = value_item(args, 2);
    } else if (value_is_global(callable, "torch", "Size")) {
        object->meaning = value_is(value_item(args, 0), VALUE_TUPLE) ? value_item(args, 0) : NULL;
        return true;
    } else if (value_is_global(callable, "torch.storage", "_load_from_bytes") && !hooks->storages) {
        object->meaning = value_item(args, 0);
        return (value_is(object->meaning, VALUE_STORAGE) && object->meaning->storage->bytes) ||
               fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: has a storage that is damaged, or is spelled as text, as in pickle's "
                    "protocol 2; pickle it again with protocol 4",
                    hooks->name);
    }
    const char *name = value_global_name(callable);
    if (!name ||
        !(g_str_equal(callable->text, "torch") || g_str_has_prefix(callable->text, "torch.")))
        return true;
    if (g_str_has_prefix(name, "_rebuild_") || g_str_has_suffix(name, "Tensor") ||
        value_is_global(callable, "torch.nn.parameter", "Parameter")) {
        object->meaning = rebuild(hooks, name, args, error);
        return object->meaning != NULL;
    }
    return true;
}

GHashTable *torch_storages_new(void)
{
    return g_hash_table_new(g_str_hash, g_str_equal);
}

const Value *torch_pickle_read(PickleInput *input, GHashTable *storages, GError **error)
{
    Hooks hooks = {.name = input->name, .graph = input->graph, .storages = storages};
    PickleInput hooked = *input;
    hooked.persistent = storages ? load_storage : NULL;
    hooked.made = recognize;
    hooked.data = &hooks;
    const Value *root = pickle_read(&hooked, error);
    input->at = hooked.at;
    input->end = hooked.end;
    return root;
}
