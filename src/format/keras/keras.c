/*
 *   X.weights.h5   HDF5, with a dataset for each variable: layers/dense_1/vars/0, optimizer/vars/3
 *   X.keras        a zip of such a file, model.weights.h5, with config.json, metadata.json and
 * assets/
 */
#include "archive/zip_read.h"
#include "base/text.h"
#include "format/keras/hdf5.h"
#include "format/reader.h"
#include "tensor/compressed.h"

#define MAX_MEMBERS 1000

static Pattern own_member = {
    .source = "^(?:model\\.weights\\.h5|config\\.json|metadata\\.json|assets/.*[^/])$"};

/* Whether a dataset lies outside every group `vars`. */
static bool has_stray_dataset(const Value *group)
{
    for (size_t i = 0; i < value_count(group); i++) {
        const Value *member = value_item(group, i);
        if (value_tensor(member) ||
            (g_strcmp0(value_text(value_key(group, i)), "vars") != 0 && has_stray_dataset(member)))
            return true;
    }
    return false;
}

static void add_file(Graph *graph, Value *files, const char *name, Blob *bytes)
{
    Value *value = graph_value(graph, VALUE_STORAGE);
    value->storage = graph_storage(graph, DTYPE_U8, bytes);
    graph_put(graph, files, graph_text(graph, name), value);
}

/* Takes over the graph, whose `files` have the weights. */
static State *open_files(const Blob *file, Graph *owned, const Value *files, GError **error)
{
    g_autoptr(Graph) graph = owned;
    const Value *weights = value_get(files, KERAS_WEIGHTS_FILE);
    if (!weights)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: has no " KERAS_WEIGHTS_FILE "; save it again with Keras 3 and h5py",
                         file->name);
    const Value *root = hdf5_read(weights->storage->bytes, graph, error);
    if (!root)
        return NULL;
    if (has_stray_dataset(root))
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: is HDF5, but not as Keras 3 writes weights; load it, and save it "
                         "with save_weights() as NAME.weights.h5",
                         file->name);
    State *state = state_new(g_steal_pointer(&graph), root, NULL, file->name, file->id);
    state_set_framework(state, FRAMEWORK_KERAS, files);
    return state;
}

State *keras_weights_open(Blob *file, GError **error)
{
    Graph *graph = graph_new();
    Value *files = graph_value(graph, VALUE_DICT);
    add_file(graph, files, KERAS_WEIGHTS_FILE, blob_ref(file));
    return open_files(file, graph, files, error);
}

State *keras_archive_open(Blob *file, GError **error)
{
    g_autoptr(Zip) zip = zip_open(file, error);
    if (!zip)
        return NULL;
    if (zip_count(zip) > MAX_MEMBERS)
        return fail_null(error, CKPT_ERROR_LIMIT, "%s: has more than the limit of %d members",
                         file->name, MAX_MEMBERS);
    g_autoptr(Graph) graph = graph_new();
    Value *files = graph_value(graph, VALUE_DICT);
    for (size_t i = 0; i < zip_count(zip); i++) {
        const ZipMember *member = zip_member(zip, i);
        if (!pattern_matches(&own_member, member->name))
            continue;
        /* Checking a stored one first would fetch the optimizer's state too. */
        Blob *bytes = member->method == ZIP_STORED && !member->encrypted
                          ? zip_open_compressed(zip, member)
                          : compressed_zip_member(file, zip, i, error);
        if (!bytes)
            return NULL;
        add_file(graph, files, member->name, bytes);
    }
    return open_files(file, g_steal_pointer(&graph), files, error);
}

bool keras_weights_detect(const uint8_t *head)
{
    return memcmp(head, HDF5_MAGIC, strlen(HDF5_MAGIC)) == 0;
}

/* By the zip's first member, metadata.json. */
bool keras_archive_detect(const uint8_t *head)
{
    static const char sign[] = "metadata.json{\"keras_version\"";
    return memcmp(head, "PK\3\4", 4) == 0 && memcmp(head + 30, sign, strlen(sign)) == 0;
}
