#include "shards/orbax/key_store.h"

#include "base/path.h"
#include "shards/subfolders.h"
#include "tensor/limits.h"

#define KEY_COST 80
#define FILE_COST 400

struct KeyStore {
    char *name;
    GHashTable *values; /* A key to its StoredValue, in one allocation. */
    size_t cost;
};

static void value_free(void *value)
{
    blob_unref(((StoredValue *)value)->file);
    g_free(value);
}

KeyStore *key_store_new(const char *name)
{
    KeyStore *store = g_atomic_rc_box_new0(KeyStore);
    store->name = g_strdup(name);
    store->values = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, value_free);
    return store;
}

bool key_store_charge(KeyStore *store, size_t cost, GError **error)
{
    store->cost += cost;
    return store->cost <= LIMIT_GRAPH_BYTES ||
           fail(error, CKPT_ERROR_LIMIT,
                "%s: has so many chunks that their index would take more than the limit of %d "
                "MiB; save it in larger chunks",
                store->name, LIMIT_GRAPH_BYTES >> 20);
}

bool key_store_add(KeyStore *store, const char *key, StoredValue value, GError **error)
{
    size_t key_size = strlen(key) + 1;
    StoredValue *own = g_malloc(sizeof *own + key_size);
    *own = (StoredValue){blob_ref(value.file), value.offset, value.size};
    g_hash_table_replace(store->values, memcpy(own + 1, key, key_size), own);
    return key_store_charge(store, KEY_COST + key_size, error);
}

static bool add_files(KeyStore *store, const Subfolder *folder, GError **error)
{
    for (size_t i = 0; i < folder->listing->count; i++) {
        const Entry *entry = &folder->listing->entries[i];
        if (entry->kind != ENTRY_FILE)
            continue;
        g_autofree char *path = path_join(folder->path, entry->name);
        g_autoptr(Blob) file = dir_open_blob(folder->dir, entry, error);
        if (!file || !key_store_add(store, path, (StoredValue){file, 0, file->size}, error) ||
            !key_store_charge(store, FILE_COST, error))
            return false;
    }
    return true;
}

KeyStore *key_store_of_files(Dir *dir, const Listing *listing, GError **error)
{
    g_autoptr(GArray) folders = subfolders_list(dir, listing, error);
    g_autoptr(KeyStore) store = folders ? key_store_new(dir->name) : NULL;
    for (guint i = 0; folders && i < folders->len; i++)
        if (!add_files(store, &g_array_index(folders, Subfolder, i), error))
            return NULL;
    return g_steal_pointer(&store);
}

const StoredValue *key_store_find(const KeyStore *store, const char *key)
{
    return g_hash_table_lookup(store->values, key);
}

Blob *key_store_open(const KeyStore *store, const char *key, GError **error)
{
    const StoredValue *value = key_store_find(store, key);
    if (!value)
        return fail_null(error, CKPT_ERROR_INCOMPLETE,
                         "%s: lacks %s; let the save finish or copy the checkpoint again",
                         store->name, key);
    if (value->size == value->file->size)
        return blob_ref(value->file);
    g_autofree char *name = g_strdup_printf("%s (%s)", value->file->name, key);
    return blob_member(value->file, value->offset, value->size, name);
}

const char *key_store_name(const KeyStore *store)
{
    return store->name;
}

size_t key_store_cost(const KeyStore *store)
{
    return store->cost;
}

KeyStore *key_store_ref(KeyStore *store)
{
    return g_atomic_rc_box_acquire(store);
}

static void key_store_clear(void *data)
{
    KeyStore *store = data;
    g_free(store->name);
    g_hash_table_unref(store->values);
}

void key_store_unref(KeyStore *store)
{
    g_atomic_rc_box_release_full(store, key_store_clear);
}
