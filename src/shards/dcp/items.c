#include "shards/dcp/items.h"

#include "base/memo.h"
#include "base/text.h"
#include "shards/dcp/metadata.h"

typedef struct {
    Dir *dir;
    const Listing *listing;
} ListedFolder;

typedef struct {
    const DcpMetadata *metadata;
    GArray *files;      /* A DcpFile for each entry of the listing. */
    bool is_sharded[2]; /* By DcpRange.is_optimizer. */
} ItemCollector;

static void add_item(void *data, const char *name, const Entry *entry, uint64_t start,
                     uint64_t size)
{
    static Pattern optimizer = {.source = "(?:^|\\.)optim"};
    ItemCollector *collector = data;
    const DcpEntry *saved = dcp_metadata_find(collector->metadata, name);
    if (!saved)
        return;
    DcpRange range = {start, size, saved->order, pattern_matches(&optimizer, name),
                      saved->chunks->len <= 1};
    collector->is_sharded[range.is_optimizer] |= !range.is_replicated;
    DcpFile *file =
        &g_array_index(collector->files, DcpFile, entry - collector->metadata->listing->entries);
    if (!file->name)
        *file = (DcpFile){g_strdup(entry->name), g_array_new(FALSE, FALSE, sizeof(DcpRange)),
                          range.order};
    file->order = MIN(file->order, range.order);
    g_array_append_val(file->items, range);
}

static int by_start(const void *a, const void *b)
{
    const DcpRange *one = a, *other = b;
    return (one->start > other->start) - (one->start < other->start);
}

static int by_order(const void *a, const void *b)
{
    const DcpFile *one = a, *other = b;
    return (one->order > other->order) - (one->order < other->order);
}

static void file_clear(void *data)
{
    DcpFile *file = data;
    g_free(file->name);
    g_array_unref(file->items);
}

static void *build_files(void *input, size_t *cost, GError **error)
{
    const ListedFolder *folder = input;
    g_auto(DcpMetadata) metadata = dcp_metadata_new(folder->dir, folder->listing);
    if (!dcp_metadata_read(&metadata, DCP_METADATA, error))
        return NULL;
    g_autoptr(GArray) listed = g_array_new(FALSE, TRUE, sizeof(DcpFile));
    ItemCollector collector = {&metadata,
                               .files = g_array_set_size(listed, folder->listing->count)};
    dcp_metadata_each_item(&metadata, add_item, &collector);

    GArray *files = g_array_new(FALSE, FALSE, sizeof(DcpFile));
    g_array_set_clear_func(files, file_clear);
    for (guint i = 0; i < listed->len; i++) {
        const DcpFile *file = &g_array_index(listed, DcpFile, i);
        if (!file->name)
            continue;
        g_array_sort(file->items, by_start);
        for (guint n = 0; n < file->items->len; n++) {
            DcpRange *item = &g_array_index(file->items, DcpRange, n);
            item->is_replicated &= collector.is_sharded[item->is_optimizer];
        }
        g_array_append_vals(files, file, 1);
        *cost += file->items->len * sizeof(DcpRange);
    }
    g_array_sort(files, by_order);
    return files;
}

GArray *dcp_files_of(Dir *dir, GError **error)
{
    static const MemoKind kind = {
        .build = build_files, .ref = (MemoRef)g_array_ref, .unref = (GDestroyNotify)g_array_unref};
    g_autoptr(Listing) listing = dir_list(dir, error);
    if (!listing)
        return NULL;
    g_autofree char *key = g_strconcat(listing->digest, dir->id, NULL);
    return memo_get(&kind, key, &(ListedFolder){dir, listing}, error);
}
