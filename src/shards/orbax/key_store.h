/* Bytes by key, as TensorStore has them: the files below a folder, or a database in those files. */
#pragma once

#include "base/dir.h"

typedef struct {
    Blob *file;
    uint64_t offset, size;
} StoredValue;

/* Built by one thread; after that any may read it. */
typedef struct KeyStore KeyStore;

/* `name`, for messages, is copied. */
KeyStore *key_store_new(const char *name);
/* Copies the key, and takes a reference to the file. Fails with LIMIT. */
bool key_store_add(KeyStore *store, const char *key, StoredValue value, GError **error);

/* Each file below the folder, under its path. Reads only listings. */
KeyStore *key_store_of_files(Dir *dir, const Listing *listing, GError **error);

const StoredValue *key_store_find(const KeyStore *store, const char *key);
/* A blob with an id. Fails with INCOMPLETE if there is no such key. */
Blob *key_store_open(const KeyStore *store, const char *key, GError **error);
const char *key_store_name(const KeyStore *store);
/* Roughly the bytes of memory that it keeps alive. */
size_t key_store_cost(const KeyStore *store);
/* Counts more of them. Fails with LIMIT. */
bool key_store_charge(KeyStore *store, size_t cost, GError **error);

KeyStore *key_store_ref(KeyStore *store);
void key_store_unref(KeyStore *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KeyStore, key_store_unref)
