#include "verify/sharded.h"

#include "checkpoint/conventions.h"
#include "format/reader.h"
#include "shards/dcp/metadata.h"
#include "shards/orbax/pytree.h"
#include "shards/shards.h"
#include "verify/file.h"
#include "verify/tensors.h"

typedef struct {
    char *name; /* A GRefString. */
    uint64_t start, size;
} DcpItemRange;

static void item_clear(void *item)
{
    g_ref_string_release(((DcpItemRange *)item)->name);
}

static void add_item(void *files, const char *name, const Entry *file, uint64_t start,
                     uint64_t size)
{
    GArray *items = g_hash_table_lookup(files, file->name);
    if (!items) {
        items = g_array_new(FALSE, FALSE, sizeof(DcpItemRange));
        g_array_set_clear_func(items, item_clear);
        g_hash_table_insert(files, g_strdup(file->name), items);
    }
    DcpItemRange item = {g_ref_string_new_intern(name), start, size};
    g_array_append_val(items, item);
}

GHashTable *verify_list_items(Dir *dir, const Listing *listing, GError **error)
{
    if (!dcp_format.detect(listing))
        return NULL;
    g_auto(DcpMetadata) metadata = dcp_metadata_new(dir, listing);
    bool is_one = listing_find(listing, DCP_METADATA);
    for (const Entry *entry = listing->entries; entry < listing->entries + listing->count; entry++)
        if (pattern_matches(&dcp_marker_name, entry->name) && is_one == (*entry->name == '.') &&
            !dcp_metadata_read(&metadata, entry->name, error))
            return NULL;
    GHashTable *files =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);
    dcp_metadata_each_item(&metadata, add_item, files);
    return files;
}

static int by_start(const void *a, const void *b)
{
    const DcpItemRange *one = a, *other = b;
    return (one->start > other->start) - (one->start < other->start);
}

void verify_items(const Subject *subject, Blob *file, GArray *items)
{
    g_autoptr(Blob) tracked = tracked_new(file, file->name, TRACK_IN_ORDER, subject->verification);
    g_array_sort(items, by_start);
    for (guint i = 0; i < items->len && !verification_is_over(subject->verification); i++) {
        const DcpItemRange *item = &g_array_index(items, DcpItemRange, i);
        g_autofree char *address = g_strdup_printf("%s (%s)", file->name, item->name);
        Subject part = {subject->verification, subject->path, address, item->name};
        g_autoptr(Blob) bytes = blob_member(tracked, item->start, item->size, address);
        verify_file(&part, bytes, TRACK_PART);
    }
    verify_bytes(subject, tracked);
}

bool verify_is_tree(const Listing *listing)
{
    return listing_find(listing, PYTREE_METADATA) != NULL;
}

/* A folder that gives the tracked file in place of each of its own. */
typedef struct {
    Dir base;
    Dir *dir;
    GHashTable *tracked; /* By the names of the files that they wrap. */
} TrackedDir;

static Dir *tracked_dir_new(Dir *dir, GHashTable *tracked);

static Listing *list(Dir *self, GError **error)
{
    return dir_list(((TrackedDir *)self)->dir, error);
}

static Dir *open_dir(Dir *self, const Entry *entry)
{
    g_autoptr(Dir) child = dir_open_dir(((TrackedDir *)self)->dir, entry);
    return tracked_dir_new(child, ((TrackedDir *)self)->tracked);
}

static Blob *open_blob(Dir *self, const Entry *entry, GError **error)
{
    g_autoptr(Blob) file = dir_open_blob(((TrackedDir *)self)->dir, entry, error);
    Blob *tracked = file ? g_hash_table_lookup(((TrackedDir *)self)->tracked, file->name) : NULL;
    return tracked ? blob_ref(tracked) : g_steal_pointer(&file);
}

static void destroy(Dir *self)
{
    dir_unref(((TrackedDir *)self)->dir);
    g_hash_table_unref(((TrackedDir *)self)->tracked);
}

static Dir *tracked_dir_new(Dir *dir, GHashTable *tracked)
{
    static const DirOps ops = {
        .list = list, .open_dir = open_dir, .open_blob = open_blob, .destroy = destroy};
    TrackedDir *wrapper = dir_new(sizeof *wrapper, &ops, dir->name, dir->id);
    wrapper->dir = dir_ref(dir);
    wrapper->tracked = g_hash_table_ref(tracked);
    return &wrapper->base;
}

void verify_tree(const Subject *subject, Dir *dir, const GPtrArray *files)
{
    g_autoptr(GHashTable) tracked =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)blob_unref);
    for (guint i = 0; i < files->len; i++) {
        Blob *file = files->pdata[i];
        Blob *wrapper = tracked_new(file, file->name, TRACK_ANY_ORDER, subject->verification);
        g_hash_table_replace(tracked, wrapper->name, wrapper);
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(Dir) wrapper = tracked_dir_new(dir, tracked);
    g_autoptr(Listing) listing = dir_list(wrapper, &error);
    g_autoptr(State) state = listing ? orbax_format.open(wrapper, listing, &error) : NULL;
    if (state)
        verify_tensors(subject, state, NULL);
    else
        finding_add_error(subject, NULL, error);
    for (guint i = 0; i < files->len; i++)
        verify_bytes(subject, g_hash_table_lookup(tracked, ((Blob *)files->pdata[i])->name));
}
