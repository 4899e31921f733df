#include "shards/dcp/items.h"

#include "base/memo.h"
#include "base/text.h"
#include "shards/dcp/metadata.h"

typedef struct {
    Dir *dir;
    const Listing *listing;
} ListedFolder;

static void add_item(void *files, const char *name, const Entry *file, uint64_t start,
                     uint64_t size)
{
    static Pattern optimizer = {.source = "(?:^|\\.)optim"};
    GArray *ranges = g_hash_table_lookup(files, file->name);
    if (!ranges) {
        ranges = g_array_new(FALSE, FALSE, sizeof(DcpRange));
        g_hash_table_insert(files, g_strdup(file->name), ranges);
    }
    DcpRange range = {start, size, pattern_matches(&optimizer, name)};
    g_array_append_val(ranges, range);
}

static int by_start(const void *a, const void *b)
{
    const DcpRange *one = a, *other = b;
    return (one->start > other->start) - (one->start < other->start);
}

static void *build_files(void *input, size_t *cost, GError **error)
{
    const ListedFolder *folder = input;
    g_auto(DcpMetadata) metadata = dcp_metadata_new(folder->dir, folder->listing);
    if (!dcp_metadata_read(&metadata, DCP_METADATA, error))
        return NULL;
    GHashTable *files =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);
    dcp_metadata_each_item(&metadata, add_item, files);
    GHashTableIter each;
    g_hash_table_iter_init(&each, files);
    for (void *ranges; g_hash_table_iter_next(&each, NULL, &ranges);) {
        g_array_sort(ranges, by_start);
        *cost += ((GArray *)ranges)->len * sizeof(DcpRange);
    }
    return files;
}

GArray *dcp_items_of(Dir *dir, const char *file, GError **error)
{
    static const MemoKind kind = {.build = build_files,
                                  .ref = (MemoRef)g_hash_table_ref,
                                  .unref = (GDestroyNotify)g_hash_table_unref};
    g_autoptr(Listing) listing = dir_list(dir, error);
    if (!listing)
        return NULL;
    g_autofree char *key = g_strconcat(listing->digest, dir->id, NULL);
    g_autoptr(GHashTable) files = memo_get(&kind, key, &(ListedFolder){dir, listing}, error);
    if (!files)
        return NULL;
    GArray *ranges = g_hash_table_lookup(files, file);
    return ranges ? g_array_ref(ranges)
                  : fail_null(error, CKPT_ERROR_ABSENT, "%s/%s: holds no item", dir->name, file);
}
