/*
 * orbax/: _METADATA, as sketched in shards/orbax/pytree.c, and for each tensor a zarr array of one
 * chunk that is not compressed.
 */
#include "base/json.h"
#include "base/text.h"
#include "format/arrays/numpy_dtype.h"
#include "tensor/limits.h"
#include "view/native_files.h"

#include <inttypes.h>
#include <limits.h>

enum { KEY_OF_SEQUENCE = 1, KEY_OF_DICT };

typedef struct {
    const View *view;
    GTree *files;
    GHashTable *unplaced; /* A name of the view to its Weight. */
    GString *metadata;
    size_t leaves;
    /* Of the place that has been reached. */
    GString *name, *keys;
} Writer;

static void add_text(const Writer *writer, const char *path, const char *text)
{
    g_autoptr(GBytes) bytes = g_bytes_new(text, strlen(text));
    native_add_whole(writer->view, writer->files, path, blob_from_bytes(bytes, path));
}

static void append_quoted(GString *out, const char *text)
{
    g_autoptr(json_object) string = json_new_text(text);
    g_string_append(out, json_object_to_json_string_ext(string, JSON_C_TO_STRING_NOSLASHESCAPE));
}

static void enter(Writer *writer, const char *key, int type)
{
    g_string_append_printf(writer->name, "%s%s", writer->name->len ? "." : "", key);
    g_string_append(writer->keys, writer->keys->len ? ",{\"key\":" : "{\"key\":");
    append_quoted(writer->keys, key);
    g_string_append_printf(writer->keys, ",\"key_type\":%d}", type);
}

static void add_array(Writer *writer, const Weight *weight)
{
    const Tensor *tensor = weight->tensor;
    g_autoptr(GString) chunks = g_string_new(NULL);
    g_autoptr(GString) chunk_path = g_string_new(NULL);
    g_string_printf(chunk_path, ORBAX_FOLDER "/%s/0", weight->name);
    for (unsigned i = 0; i < tensor->rank; i++) {
        g_string_append_printf(chunks, "%s%" PRIu64, i ? "," : "", MAX(tensor->shape[i], 1));
        g_string_append(chunk_path, i ? ".0" : "");
    }
    g_autofree char *shape = tensor_shape_text(tensor);
    g_autofree char *path = g_strconcat(ORBAX_FOLDER "/", weight->name, "/.zarray", NULL);
    g_autofree char *description = g_strdup_printf(
        "{\"chunks\":[%s],\"compressor\":null,\"dimension_separator\":\".\",\"dtype\":\"%s\","
        "\"fill_value\":null,\"filters\":null,\"order\":\"C\",\"shape\":%s,\"zarr_format\":2}",
        chunks->str, numpy_dtype_code(tensor->dtype), shape);
    add_text(writer, path, description);
    if (tensor_count(tensor) > 0)
        native_add_whole(writer->view, writer->files, chunk_path->str, tensor_open(tensor));

    g_string_append(writer->metadata, writer->leaves++ ? "," : "");
    append_quoted(writer->metadata, weight->name);
    g_string_append_printf(writer->metadata,
                           ":{\"key_metadata\":[%s],\"value_metadata\":{\"value_type\":"
                           "\"np.ndarray\",\"skip_deserialize\":false}}",
                           writer->keys->str);
    g_hash_table_remove(writer->unplaced, weight->name);
}

/* The source's tree tells lists from dicts, and which dots lie within a key. */
static void add_tree(Writer *writer, const Value *tree)
{
    size_t name_len = writer->name->len, keys_len = writer->keys->len;
    for (size_t i = 0; i < value_count(tree); i++) {
        const Value *key = value_key(tree, i), *item = value_item(tree, i);
        char number[24];
        g_snprintf(number, sizeof number, "%" PRId64,
                   value_is(key, VALUE_INT) ? key->integer : (int64_t)i);
        const char *text = value_text(key);
        enter(writer, text ? text : number, text ? KEY_OF_DICT : KEY_OF_SEQUENCE);
        const Weight *weight = g_hash_table_lookup(writer->unplaced, writer->name->str);
        if (weight && value_tensor(item))
            add_array(writer, weight);
        else if (writer->name->len <= LIMIT_NAME_BYTES)
            add_tree(writer, item);
        g_string_truncate(writer->name, name_len);
        g_string_truncate(writer->keys, keys_len);
    }
}

static void add_by_name(Writer *writer, const Weight *weight)
{
    g_auto(GStrv) keys = g_strsplit(weight->name, ".", -1);
    g_string_truncate(writer->name, 0);
    g_string_truncate(writer->keys, 0);
    for (char **key = keys; *key; key++)
        enter(writer, *key, KEY_OF_DICT);
    add_array(writer, weight);
}

static bool check_name(const View *view, const char *name, GError **error)
{
    static Pattern odd = {.source = "(?:^|/)(?:\\.{0,2}|_METADATA|\\.zarray)(?:/|$)"};
    return (!pattern_matches(&odd, name) && strnlen(name, NAME_MAX + 1) <= NAME_MAX) ||
           fail(error, CKPT_ERROR_UNSUPPORTED,
                "%s/" ORBAX_FOLDER ": no folder can be called '%s'; load model.safetensors instead",
                view->name, name);
}

bool write_orbax(const View *view, GTree *files, GError **error)
{
    WEIGHTS_FOR_EACH (weight, view->weights)
        if (!check_name(view, weight->name, error))
            return false;
    g_autoptr(GHashTable) unplaced = weights_by_name(view->weights);
    g_autoptr(GString) metadata = g_string_new("{\"tree_metadata\":{");
    g_autoptr(GString) name = g_string_new(NULL);
    g_autoptr(GString) keys = g_string_new(NULL);
    Writer writer = {view, files, unplaced, metadata, .name = name, .keys = keys};
    add_tree(&writer, view->place->place);
    WEIGHTS_FOR_EACH (weight, view->weights)
        if (g_hash_table_contains(unplaced, weight->name))
            add_by_name(&writer, weight);
    g_string_append(metadata, "},\"use_ocdbt\":false,\"use_zarr3\":false,"
                              "\"store_array_data_equal_to_fill_value\":true}");
    add_text(&writer, ORBAX_FOLDER "/_METADATA", metadata->str);
    return true;
}
