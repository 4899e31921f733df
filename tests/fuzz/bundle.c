/* Folders and torch files in memory, made from one fuzzer input. */
#include "fuzz.h"

#include "base/text.h"
#include "format/torch_pickle.h"

#define SEPARATOR "\n==>"
#define MAX_FILES 48
#define MAX_PATH_BYTES 300

#define append_literal(string, literal) g_string_append_len(string, literal, sizeof(literal) - 1)

static void append_storages(GString *file, GHashTable *storages)
{
    g_autoptr(GString) data = g_string_new(NULL);
    append_literal(file, "\x80\2](");
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, storages);
    for (void *key, *value; g_hash_table_iter_next(&iter, &key, &value);) {
        const Storage *storage = ((const Value *)value)->storage;
        uint32_t len = strlen(key);
        uint64_t count = storage->size / dtype_info(storage->dtype)->size;
        g_string_append_c(file, 'X');
        g_string_append_len(file, (const char *)&len, sizeof len);
        g_string_append(file, key);
        g_string_append_len(data, (const char *)&count, sizeof count);
        for (size_t i = 0; i < storage->size && data->len < FUZZ_SMALL; i++)
            g_string_append_c(data, (char)(data->len * 37 % 251));
    }
    append_literal(file, "e.");
    g_string_append_len(file, data->str, (gssize)data->len);
}

GBytes *bundle_torch_file(GBytes *pickle)
{
    size_t len;
    const char *bytes = g_bytes_get_data(pickle, &len);
    if (len == 0)
        return g_bytes_ref(pickle);
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(GHashTable) storages = torch_storages_new();
    const uint8_t *start = (const uint8_t *)bytes;
    PickleInput input = {.name = "pickle", .graph = graph, .at = start, .end = start + len};
    GError *error = NULL;
    bool is_sound = fuzz_judge(torch_pickle_read(&input, storages, &error), &error);

    GString *file = g_string_new(NULL);
    append_literal(file, "\x80\2\x8a\n\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\3.}.");
    g_string_append_len(file, bytes, input.at - start);
    if (is_sound)
        append_storages(file, storages);
    return g_string_free_to_bytes(file);
}

typedef struct {
    Dir base;
    GHashTable *files; /* A path from the top -> GBytes. Shared by all the folders. */
    char *prefix;
} Bundle;

static Listing *bundle_list(Dir *self, G_GNUC_UNUSED GError **error)
{
    const Bundle *bundle = (Bundle *)self;
    Listing *listing = listing_new();
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, bundle->files);
    for (void *path, *content; g_hash_table_iter_next(&iter, &path, &content);) {
        if (!g_str_has_prefix(path, bundle->prefix))
            continue;
        const char *rest = (char *)path + strlen(bundle->prefix);
        g_autofree char *name = g_strndup(rest, strcspn(rest, "/"));
        Entry file = {.name = name, .size = g_bytes_get_size(content), .mtime = 1, .version = "1"};
        listing_add(listing, strchr(rest, '/') ? &(Entry){.name = name, .kind = ENTRY_DIR} : &file);
    }
    return listing_finish(listing);
}

static Dir *bundle_open_dir(Dir *self, const Entry *entry)
{
    const Bundle *parent = (Bundle *)self;
    Bundle *child = dir_new_child(sizeof *child, self, entry->name);
    child->files = g_hash_table_ref(parent->files);
    child->prefix = g_strconcat(parent->prefix, entry->name, "/", NULL);
    return &child->base;
}

static Blob *bundle_open_blob(Dir *self, const Entry *entry, G_GNUC_UNUSED GError **error)
{
    const Bundle *bundle = (Bundle *)self;
    g_autofree char *path = g_strconcat(bundle->prefix, entry->name, NULL);
    return blob_from_bytes(g_hash_table_lookup(bundle->files, path), path);
}

static void bundle_destroy(Dir *self)
{
    g_hash_table_unref(((Bundle *)self)->files);
    g_free(((Bundle *)self)->prefix);
}

static Dir *bundle_new(GBytes *input)
{
    static const DirOps ops = {.list = bundle_list,
                               .open_dir = bundle_open_dir,
                               .open_blob = bundle_open_blob,
                               .destroy = bundle_destroy};
    g_autofree char *id = text_digest(g_bytes_get_data(input, NULL), g_bytes_get_size(input));
    Bundle *bundle = dir_new(sizeof *bundle, &ops, "bundle", id);
    bundle->files =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
    bundle->prefix = g_strdup("");
    return &bundle->base;
}

void bundle_add(Dir *bundle, const char *path, GBytes *content)
{
    g_hash_table_insert(((Bundle *)bundle)->files, g_strdup(path), g_bytes_ref(content));
}

Dir *bundle_of_file(const char *name, GBytes *content)
{
    Dir *bundle = bundle_new(content);
    bundle_add(bundle, name, content);
    return bundle;
}

Dir *bundle_open(GBytes *input)
{
    Dir *bundle = bundle_new(input);
    size_t len, gap = strlen(SEPARATOR);
    const char *bytes = g_bytes_get_data(input, &len);
    const char *at = len ? memmem(bytes, len, SEPARATOR, gap) : NULL;
    for (int i = 0; at && i < MAX_FILES; i++) {
        const char *name = at + gap;
        at = memmem(name, bytes + len - name, SEPARATOR, gap);
        const char *end = at ? at : bytes + len, *line_end = memchr(name, '\n', end - name);
        if (!line_end || line_end - name > MAX_PATH_BYTES)
            continue;
        g_autofree char *path = g_strndup(name, line_end - name);
        g_autoptr(GBytes) given = g_bytes_new(line_end + 1, end - line_end - 1);
        g_autoptr(GBytes) content = *path == '!' ? bundle_torch_file(given) : g_bytes_ref(given);
        bundle_add(bundle, path + (*path == '!'), content);
    }
    return bundle;
}
