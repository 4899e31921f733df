#include "archive/archive.h"

#include "archive/index.h"
#include "archive/tar.h"
#include "base/memo.h"

#include <stdatomic.h>

typedef struct {
    Dir base;
    Blob *file; /* Or NULL, and then `failure` says why. */
    GError *failure;
    Cache *cache;
    char *folder_name;
    char *path;           /* Within the index. */
    Index *_Atomic index; /* Set once, by the first call that needs it. */
} ArchiveDir;

static Scan *recall_or_scan(const ArchiveDir *dir, GError **error)
{
    g_autofree char *key = g_strconcat(SCAN_FORMAT " ", dir->file->id, NULL);
    g_autoptr(GBytes) recalled = cache_recall(dir->cache, key);
    Scan *scan = recalled ? scan_unpack(recalled) : NULL;
    if (scan)
        return scan;
    scan = tar_scan(dir->file, error);
    if (scan) {
        g_autoptr(GBytes) packed = scan_pack(scan);
        cache_remember(dir->cache, key, packed);
    }
    return scan;
}

static void *build_index(void *input, size_t *cost, GError **error)
{
    const ArchiveDir *dir = input;
    Scan *scan = recall_or_scan(dir, error);
    Index *index = scan ? index_new(scan, dir->folder_name, dir->file->name, error) : NULL;
    if (index)
        *cost = index_cost(index);
    return index;
}

static Index *get_index(ArchiveDir *dir, GError **error)
{
    static const MemoKind kind = {
        .build = build_index, .ref = (MemoRef)index_ref, .unref = (GDestroyNotify)index_unref};
    if (dir->failure) {
        g_propagate_error(error, g_error_copy(dir->failure));
    } else if (!dir->index) {
        g_autofree char *key = g_strconcat(dir->file->id, "/", dir->folder_name, NULL);
        Index *index = memo_get(&kind, key, dir, error), *none = NULL;
        if (index && !atomic_compare_exchange_strong(&dir->index, &none, index))
            index_unref(index);
    }
    return dir->index;
}

static Listing *archive_list(Dir *self, GError **error)
{
    ArchiveDir *dir = (ArchiveDir *)self;
    const Index *index = get_index(dir, error);
    return index ? index_list(index, dir->path) : NULL;
}

static bool archive_check(Dir *self, GError **error)
{
    ArchiveDir *dir = (ArchiveDir *)self;
    const Index *index = get_index(dir, error);
    if (index && !index_is_whole(index))
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: the archive lacks its end; let the copy finish or copy it again",
                    dir->file->name);
    return index != NULL;
}

static Dir *archive_open_dir(Dir *self, const Entry *entry)
{
    ArchiveDir *dir = (ArchiveDir *)self;
    ArchiveDir *child = dir_new_child(sizeof *child, self, entry->name);
    child->file = blob_ref(dir->file);
    child->index = index_ref(dir->index);
    child->path = index_descend(dir->index, dir->path, entry);
    return &child->base;
}

/* Zeros with the stored extents laid over them. */
static Blob *open_sparse(Blob *data, const Member *member, const char *name, const char *id,
                         GError **error)
{
    g_autoptr(GPtrArray) parts = blob_array_new();
    uint64_t end = 0, stored = member->offset;
    for (guint i = 0; i < member->extents->len; i++) {
        const Extent *extent = &g_array_index(member->extents, Extent, i);
        if (extent->offset < end || extent->offset > member->size ||
            extent->len > member->size - extent->offset)
            return fail_null(error, CKPT_ERROR_FORMAT,
                             "%s: its sparse map is damaged; pack it again", name);
        g_ptr_array_add(parts, blob_zeros(extent->offset - end));
        g_ptr_array_add(parts, blob_slice(data, stored, extent->len));
        stored += extent->len;
        end = extent->offset + extent->len;
    }
    g_ptr_array_add(parts, blob_zeros(member->size - end));
    return blob_concat(parts, name, id);
}

/* A member that the archive's end cuts keeps its size, and reading its missing part fails. */
static Blob *archive_open_blob(Dir *self, const Entry *entry, GError **error)
{
    ArchiveDir *dir = (ArchiveDir *)self;
    const Member *member = index_member(dir->index, entry);
    g_autofree char *name = g_strconcat(self->name, "/", entry->name, NULL);
    if (!member->extents)
        return blob_member(dir->file, member->offset, member->size, name);
    g_autofree char *id = g_strconcat(dir->file->id, "#", entry->version, NULL);
    return open_sparse(dir->file, member, name, id, error);
}

static void archive_destroy(Dir *self)
{
    ArchiveDir *dir = (ArchiveDir *)self;
    blob_unref(dir->file);
    g_clear_error(&dir->failure);
    if (dir->index)
        index_unref(dir->index);
    g_free(dir->folder_name);
    g_free(dir->path);
}

Dir *archive_open(Dir *parent, const Entry *entry, Cache *cache)
{
    static const DirOps ops = {.list = archive_list,
                               .open_dir = archive_open_dir,
                               .open_blob = archive_open_blob,
                               .check = archive_check,
                               .destroy = archive_destroy};
    GError *failure = NULL;
    Blob *file = dir_open_blob(parent, entry, &failure);
    ArchiveDir *dir =
        dir_new(sizeof *dir, &ops, file ? file->name : entry->name, file ? file->id : entry->name);
    dir->file = file;
    dir->failure = failure;
    dir->cache = cache;
    dir->folder_name = g_strndup(entry->name, archive_stem_length(entry->name));
    dir->path = g_strdup("");
    return &dir->base;
}
