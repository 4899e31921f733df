/*
 *   _METADATA   {"use_ocdbt": true, "use_zarr3": false, "tree_metadata": {ANY: LEAF, ...}}
 *   LEAF        {"key_metadata": [{"key": "params", "key_type": 2}, ...],
 *                "value_metadata": {"value_type": "jax.Array", "skip_deserialize": false}}
 *
 * A leaf's keys, joined with dots, name a zarr array in the database or in the folder itself.
 */
#include "shards/orbax/pytree.h"

#include "base/json.h"
#include "base/parallel.h"
#include "base/parse_limit.h"
#include "base/path.h"
#include "base/text.h"
#include "format/arrays/array_tree.h"
#include "shards/orbax/ocdbt.h"
#include "shards/orbax/zarr.h"

#define KEY_OF_SEQUENCE 1
#define MAX_CHUNKS 4000000
/* Roughly what an array keeps alive, and what each of its chunks does once it has been read. */
#define ARRAY_COST 1200
#define CHUNK_COST 600

typedef struct {
    Value *value; /* In the tree already, and to be filled in. */
    const char *key;
} Leaf;

typedef struct {
    const char *name;   /* For messages. */
    const char *prefix; /* Of the arrays' keys. */
    KeyStore *store;
    bool is_version_3, may_omit_chunks;
    GArray *leaves;
    GHashTable *places; /* A path of keys to its value. */
    Value *root;
    GMutex lock; /* Guards what follows, while the leaves are opened. */
    Graph *graph;
    uint64_t chunks;
} Pytree;

static bool is_set(json_object *object, const char *key)
{
    return json_object_get_boolean(json_member(object, key, json_type_boolean));
}

static bool damaged(const Pytree *tree, GError **error)
{
    return fail(error, CKPT_ERROR_FORMAT,
                "%s: is no sound description of an Orbax tree; copy or save the checkpoint again",
                tree->name);
}

static const Value *make_key(Graph *graph, json_object *part)
{
    const char *text = json_text(part, "key");
    double type = 0;
    gint64 index = 0;
    json_number(part, "key_type", &type);
    return type == KEY_OF_SEQUENCE &&
                   g_ascii_string_to_signed(text, 10, 0, G_MAXINT32, &index, NULL)
               ? graph_int(graph, index)
               : graph_text(graph, text);
}

/* Returns a new, empty value at the leaf's place, and appends the array's name to `name`. */
static Value *place_leaf(Pytree *tree, json_object *keys, GString *name)
{
    size_t count = keys ? json_object_array_length(keys) : 0;
    g_autoptr(GString) path = g_string_new(NULL);
    Value *value = tree->root;
    for (size_t i = 0; i < count && count < ARRAY_TREE_MAX_DEPTH; i++) {
        json_object *part = json_object_array_get_idx(keys, i);
        const char *text = json_text(part, "key");
        if (!text || value->kind != VALUE_DICT || name->len + strlen(text) > LIMIT_NAME_BYTES)
            return NULL;
        g_string_append_printf(name, "%s%s", i > 0 ? "." : "", text);
        text_append_field(path, text);
        bool is_leaf = i + 1 == count;
        Value *parent = value;
        value = g_hash_table_lookup(tree->places, path->str);
        if (value && is_leaf)
            return NULL;
        if (!value) {
            value = graph_value(tree->graph, is_leaf ? VALUE_NONE : VALUE_DICT);
            graph_put(tree->graph, parent, make_key(tree->graph, part), value);
            graph_charge(tree->graph, path->len);
            g_hash_table_insert(tree->places, g_strdup(path->str), value);
        }
    }
    return value == tree->root ? NULL : value;
}

static bool add_leaf(Pytree *tree, json_object *about, GError **error)
{
    static const char *const no_arrays[] = {"None",       "Dict",   "List", "Tuple",
                                            "NamedTuple", "string", NULL};
    g_autoptr(GString) name = g_string_new(tree->prefix);
    Value *value = place_leaf(tree, json_member(about, "key_metadata", json_type_array), name);
    json_object *metadata = json_member(about, "value_metadata", json_type_object);
    const char *type = json_text(metadata, "value_type");
    if (!value || !type)
        return damaged(tree, error);
    if (g_strv_contains(no_arrays, type))
        return true;
    if (is_set(metadata, "skip_deserialize") && !g_str_equal(type, "scalar"))
        *value = *graph_unsupported_tensor(tree->graph,
                                           "was not saved as an array of its own; restore "
                                           "the checkpoint and save it with a current Orbax");
    else if (!is_set(metadata, "skip_deserialize"))
        g_array_append_vals(tree->leaves, &(Leaf){value, graph_text(tree->graph, name->str)->text},
                            1);
    return graph_check_size(tree->graph, tree->name, error);
}

static bool count_chunks(Pytree *tree, uint64_t count, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&tree->lock);
    tree->chunks += count;
    return tree->chunks <= MAX_CHUNKS ||
           fail(error, CKPT_ERROR_LIMIT,
                "%s: its arrays have more than the limit of %d chunks; save them in larger ones",
                tree->name, MAX_CHUNKS);
}

static const Value *refuse_array(Graph *graph, const ZarrArray *array)
{
    g_autofree char *reason =
        *array->found ? g_strdup_printf("(%s) %s", array->found, array->unsupported_reason)
                      : g_strdup(array->unsupported_reason);
    return graph_unsupported_tensor(graph, graph_text(graph, reason)->text);
}

static bool open_leaf(size_t index, void *data, GError **error)
{
    Pytree *tree = data;
    const Leaf *leaf = &g_array_index(tree->leaves, Leaf, index);
    ZarrArray array;
    if (!zarr_describe(tree->store, leaf->key, tree->is_version_3, &array, error))
        return false;
    if (!array.unsupported_reason &&
        (!count_chunks(tree, zarr_count_chunks(&array), error) ||
         !zarr_check_chunks(tree->store, leaf->key, &array, tree->may_omit_chunks, error)))
        return false;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&tree->lock);
    *leaf->value =
        array.unsupported_reason
            ? *refuse_array(tree->graph, &array)
            : *graph_dense_tensor(tree->graph, array.dtype, array.shape.rank, array.shape.sizes,
                                  zarr_open(tree->store, leaf->key, &array));
    return true;
}

static bool read_metadata(Pytree *tree, Blob *file, const char *folder, bool *is_database,
                          GError **error)
{
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    if (!parse_slot_acquire(&slot, file->size, error))
        return false;
    g_autoptr(json_object) root = json_read(file, LIMIT_HEADER_BYTES, error);
    if (!root)
        return false;
    json_object *leaves = json_member(root, "tree_metadata", json_type_object);
    if (!leaves)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: describes no tree in a way that ckptfs knows from Orbax; restore the "
                    "checkpoint and save it with StandardCheckpointer",
                    tree->name);
    if (json_member(root, "use_ocdbt", json_type_boolean))
        *is_database = is_set(root, "use_ocdbt");
    tree->is_version_3 = is_set(root, "use_zarr3");
    tree->may_omit_chunks = !is_set(root, "store_array_data_equal_to_fill_value");
    g_autofree char *prefix = g_strconcat(folder, "/", NULL);
    tree->prefix = *is_database || !*folder ? "" : graph_text(tree->graph, prefix)->text;
    struct json_object_iter member;
    json_object_object_foreachC(leaves, member)
    {
        if (!add_leaf(tree, member.val, error))
            return false;
    }
    return true;
}

const Value *pytree_read(KeyStore *files, const char *folder, Graph *graph, size_t *cost,
                         GError **error)
{
    g_autofree char *path = path_join(folder, PYTREE_METADATA);
    g_autofree char *manifest = path_join(folder, OCDBT_MANIFEST);
    g_autoptr(Blob) file = key_store_open(files, path, error);
    if (!file)
        return NULL;
    g_autoptr(GArray) leaves = g_array_new(false, false, sizeof(Leaf));
    g_autoptr(GHashTable) places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Pytree tree = {.name = file->name,
                   .leaves = leaves,
                   .places = places,
                   .root = graph_value(graph, VALUE_DICT),
                   .graph = graph};
    /* Orbax did not always record it. */
    bool is_database = key_store_find(files, manifest) != NULL;
    if (!read_metadata(&tree, file, folder, &is_database, error))
        return NULL;
    is_database &= leaves->len > 0;
    g_autoptr(KeyStore) store =
        is_database ? ocdbt_open(files, folder, error) : key_store_ref(files);
    tree.store = store;
    bool ok = store && parallel_for(leaves->len, open_leaf, &tree, error);
    g_mutex_clear(&tree.lock);
    if (!ok)
        return NULL;
    *cost += (is_database ? key_store_cost(store) : 0) + (size_t)leaves->len * ARRAY_COST +
             tree.chunks * CHUNK_COST;
    return tree.root;
}
