#include "support/memory_store.h"

#include "base/path.h"
#include "store/remote_blob.h"

struct MemoryStore {
    char *name;
    GMutex lock; /* Guards what follows. */
    GCond changed;
    GHashTable *files; /* Path -> File. */
    unsigned versions, listed;
    Fault listings, reads;
};

typedef struct {
    GBytes *bytes;
    char version[16];
} File;

typedef struct {
    Dir base;
    MemoryStore *store;
    char *path;
} MemoryDir;

typedef struct {
    RemoteBlob base;
    MemoryStore *store;
    char *path, *version;
} MemoryBlob;

static void file_free(void *file)
{
    g_bytes_unref(((File *)file)->bytes);
    g_free(file);
}

MemoryStore *memory_store_new(const char *name)
{
    MemoryStore *store = g_atomic_rc_box_new0(MemoryStore);
    store->name = g_strdup(name);
    g_mutex_init(&store->lock);
    g_cond_init(&store->changed);
    store->files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, file_free);
    return store;
}

static void store_clear(void *data)
{
    MemoryStore *store = data;
    g_hash_table_unref(store->files);
    g_cond_clear(&store->changed);
    g_mutex_clear(&store->lock);
    g_free(store->name);
}

void memory_store_unref(MemoryStore *store)
{
    g_atomic_rc_box_release_full(store, store_clear);
}

void memory_store_put(MemoryStore *store, const char *path, const void *bytes, size_t len)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&store->lock);
    File *file = g_new(File, 1);
    file->bytes = g_bytes_new(bytes, len);
    g_snprintf(file->version, sizeof file->version, "%u", ++store->versions);
    g_hash_table_insert(store->files, g_strdup(path), file);
}

void memory_store_put_weights(MemoryStore *store, const char *path, size_t cut)
{
    static const char file[] =
        "\x38\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,4]}}  "
        "\0\0\x80?";
    memory_store_put(store, path, file, sizeof file - 1 - cut);
}

void memory_store_remove(MemoryStore *store, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&store->lock);
    g_hash_table_remove(store->files, path);
}

void memory_store_inject(MemoryStore *store, Fault listings, Fault reads)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&store->lock);
    store->listings = listings;
    store->reads = reads;
    g_cond_broadcast(&store->changed);
}

unsigned memory_store_listings(MemoryStore *store)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&store->lock);
    return store->listed;
}

static bool answers(MemoryStore *store, const Fault *fault, GError **error)
{
    while (*fault == FAULT_STALL)
        g_cond_wait(&store->changed, &store->lock);
    return *fault == FAULT_NONE ||
           fail(error, *fault == FAULT_DENY ? CKPT_ERROR_DENIED : CKPT_ERROR_IO, "%s: is down",
                store->name);
}

static bool stream(Blob *self, const Sink *sink, uint64_t len, uint64_t offset, GError **error)
{
    const MemoryBlob *blob = (MemoryBlob *)self;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&blob->store->lock);
    if (!answers(blob->store, &blob->store->reads, error))
        return false;
    const File *file = g_hash_table_lookup(blob->store->files, blob->path);
    if (!file || !g_str_equal(file->version, blob->version))
        return fail(error, CKPT_ERROR_STALE, "%s: has changed", self->name);
    g_autoptr(GBytes) bytes = g_bytes_ref(file->bytes);
    g_clear_pointer(&locker, g_mutex_locker_free);
    sink->write(sink->data, (const char *)g_bytes_get_data(bytes, NULL) + offset, len);
    return true;
}

static void blob_destroy(Blob *self)
{
    MemoryBlob *blob = (MemoryBlob *)self;
    memory_store_unref(blob->store);
    g_free(blob->path);
    g_free(blob->version);
}

static Blob *open_blob(Dir *self, const Entry *entry, G_GNUC_UNUSED GError **error)
{
    static const RemoteOps ops = {.stream = stream, .destroy = blob_destroy};
    const MemoryDir *dir = (MemoryDir *)self;
    g_autofree char *name = path_join(self->name, entry->name);
    g_autofree char *id = g_strconcat(name, "#", entry->version, NULL);
    MemoryBlob *blob = remote_new(sizeof *blob, &ops, entry->size, name, id);
    blob->store = g_atomic_rc_box_acquire(dir->store);
    blob->path = path_join(dir->path, entry->name);
    blob->version = g_strdup(entry->version);
    return &blob->base.base;
}

static Listing *list(Dir *self, GError **error)
{
    const MemoryDir *dir = (MemoryDir *)self;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&dir->store->lock);
    dir->store->listed++;
    if (!answers(dir->store, &dir->store->listings, error))
        return NULL;
    Listing *listing = listing_new();
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, dir->store->files);
    for (void *path, *value; g_hash_table_iter_next(&iter, &path, &value);) {
        const char *rest = path_within(path, dir->path);
        if (!rest)
            continue;
        const File *file = value;
        g_autofree char *name = g_strndup(rest, strcspn(rest, "/"));
        Entry entry = {.name = name, .kind = ENTRY_DIR};
        if (!strchr(rest, '/'))
            entry = (Entry){
                .name = name, .size = g_bytes_get_size(file->bytes), .version = file->version};
        listing_add(listing, &entry);
    }
    return listing_finish(listing);
}

static Dir *open_dir(Dir *self, const Entry *entry)
{
    const MemoryDir *dir = (MemoryDir *)self;
    MemoryDir *child = dir_new_child(sizeof *child, self, entry->name);
    child->store = g_atomic_rc_box_acquire(dir->store);
    child->path = path_join(dir->path, entry->name);
    return &child->base;
}

static void dir_destroy(Dir *self)
{
    memory_store_unref(((MemoryDir *)self)->store);
    g_free(((MemoryDir *)self)->path);
}

Dir *memory_store_open(MemoryStore *store)
{
    static const DirOps ops = {
        .list = list, .open_dir = open_dir, .open_blob = open_blob, .destroy = dir_destroy};
    MemoryDir *dir = dir_new(sizeof *dir, &ops, store->name, store->name);
    dir->store = g_atomic_rc_box_acquire(store);
    dir->path = g_strdup("");
    return &dir->base;
}
