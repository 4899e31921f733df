/* A remote store in memory, which can fail or stall. Any thread may call any of this. */
#pragma once

#include "base/dir.h"

typedef struct MemoryStore MemoryStore;

typedef enum {
    FAULT_NONE,
    FAULT_FAIL,  /* IO at once, as after a timeout. */
    FAULT_DENY,  /* DENIED. */
    FAULT_STALL, /* Requests wait until the fault changes. */
} Fault;

/* `name` must differ from that of every other store in the process. */
MemoryStore *memory_store_new(const char *name);
/* Its Dirs and blobs keep it alive. */
void memory_store_unref(MemoryStore *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryStore, memory_store_unref)

/* A new reference to its top folder. As on S3, a folder exists while a file lies below it. */
Dir *memory_store_open(MemoryStore *store);

/* Each put makes a new version, and reads of the old one then fail with STALE. */
void memory_store_put(MemoryStore *store, const char *path, const void *bytes, size_t len);
/* A safetensors file of one number, less its last `cut` bytes. */
void memory_store_put_weights(MemoryStore *store, const char *path, size_t cut);
void memory_store_remove(MemoryStore *store, const char *path);

void memory_store_inject(MemoryStore *store, Fault listings, Fault reads);
/* How many listings it has been asked for. */
unsigned memory_store_listings(MemoryStore *store);
