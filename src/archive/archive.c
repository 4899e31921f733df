#include "archive/archive.h"

#include "archive/decompressed_blob.h"
#include "archive/member_cache.h"
#include "archive/member_tree.h"
#include "archive/zip_members.h"
#include "base/memo.h"

#include <stdatomic.h>

/* A compressed archive up to this size is decoded to tell whether it is complete. */
#define MAX_DECODED_TO_CHECK ((uint64_t)256 << 20)
/* Writers flush whole buffers and HDFS shows whole blocks, so such a size suggests a cut. */
#define ROUND_SIZE 4096
/* A local file has stopped growing once it has not been written for this long. */
#define QUIET_TIME (3 * G_TIME_SPAN_SECOND)

typedef struct {
    Dir base;
    Blob *file; /* Or NULL, and then `failure` says why. */
    GError *failure;
    Cache *cache;
    gint64 written; /* Microseconds since 1970, for a local file; else 0. */
    Access owner;
    char *folder_name;
    char *path;                /* Within the index. */
    MemberTree *_Atomic index; /* Set once, by the first call that needs it. */
} ArchiveDir;

static void *build_index(void *input, size_t *cost, GError **error)
{
    const ArchiveDir *dir = input;
    MemberList *list = member_cache_get(dir->file, dir->cache, error);
    MemberTree *index =
        list ? member_tree_new(list, dir->folder_name, dir->file->name, dir->owner, error) : NULL;
    if (index)
        *cost = member_tree_cost(index);
    return index;
}

static const MemoKind index_kind = {.build = build_index,
                                    .ref = (MemoRef)member_tree_ref,
                                    .unref = (GDestroyNotify)member_tree_unref};

static char *index_key(const ArchiveDir *dir)
{
    return g_strdup_printf("%u:%u %s/%s", dir->owner.uid, dir->owner.gid, dir->file->id,
                           dir->folder_name);
}

static MemberTree *get_index(ArchiveDir *dir, GError **error)
{
    if (dir->failure) {
        g_propagate_error(error, g_error_copy(dir->failure));
    } else if (!dir->index) {
        g_autofree char *key = index_key(dir);
        MemberTree *index = memo_get(&index_kind, key, dir, error), *none = NULL;
        if (index && !atomic_compare_exchange_strong(&dir->index, &none, index))
            member_tree_unref(index);
    }
    return dir->index;
}

static Listing *archive_list(Dir *self, GError **error)
{
    ArchiveDir *dir = (ArchiveDir *)self;
    const MemberTree *index = get_index(dir, error);
    return index ? member_tree_list(index, dir->path) : NULL;
}

static bool archive_check(Dir *self, GError **error)
{
    ArchiveDir *dir = (ArchiveDir *)self;
    const MemberTree *index = get_index(dir, error);
    if (index && !member_tree_scan(index)->whole)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: the archive lacks its end; let the copy finish or copy it again",
                    dir->file->name);
    return index != NULL;
}

static bool archive_get_undecoded(Dir *self, Blob **archive, GError **error)
{
    ArchiveDir *dir = (ArchiveDir *)self;
    if (dir->index || !dir->file || dir->file->size <= MAX_DECODED_TO_CHECK)
        return true;
    g_autofree char *key = index_key(dir);
    if (memo_has(&index_kind, key) || member_cache_has(dir->file, dir->cache))
        return true;
    Content content;
    if (!archive_detect(dir->file, &content, error))
        return false;
    if (content.codec && ABS(g_get_real_time() - dir->written) < QUIET_TIME)
        return fail(error, CKPT_ERROR_INCOMPLETE, "%s: may still be growing; let the copy finish",
                    dir->file->name);
    if (content.codec && dir->file->size % ROUND_SIZE != 0)
        *archive = blob_ref(dir->file);
    return true;
}

static Dir *archive_open_dir(Dir *self, const Entry *entry)
{
    ArchiveDir *dir = (ArchiveDir *)self;
    ArchiveDir *child = dir_new_child(sizeof *child, self, entry->name);
    child->file = blob_ref(dir->file);
    child->cache = dir->cache;
    child->index = member_tree_ref(dir->index);
    child->path = member_tree_descend(dir->index, dir->path, entry);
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
    const Member *member = member_tree_member(dir->index, entry);
    g_autofree char *name = g_strconcat(self->name, "/", entry->name, NULL);
    const MemberList *list = member_tree_scan(dir->index);
    g_autofree char *id = g_strconcat(dir->file->id, "#", entry->version, NULL);
    if (list->zip)
        return zip_members_open(list->zip, member->offset, name, id, dir->cache, error);
    if (list->codec && list->decoded_size == 0)
        return fail_null(error, CKPT_ERROR_INCOMPLETE,
                         "%s: the archive is cut short before its checksum; let the copy finish or "
                         "copy it again",
                         name);
    g_autoptr(Blob) data = list->codec
                               ? decoded_new(dir->file, list->codec, list->decoded_size, dir->cache)
                               : blob_ref(dir->file);
    return member->extents ? open_sparse(data, member, name, id, error)
                           : blob_member(data, member->offset, member->size, name);
}

static void archive_destroy(Dir *self)
{
    ArchiveDir *dir = (ArchiveDir *)self;
    blob_unref(dir->file);
    g_clear_error(&dir->failure);
    if (dir->index)
        member_tree_unref(dir->index);
    g_free(dir->folder_name);
    g_free(dir->path);
}

Dir *archive_open(Dir *parent, const Entry *entry, Cache *cache)
{
    static const DirOps ops = {.list = archive_list,
                               .open_dir = archive_open_dir,
                               .open_blob = archive_open_blob,
                               .check = archive_check,
                               .find_packed = archive_get_undecoded,
                               .destroy = archive_destroy};
    GError *failure = NULL;
    Blob *file = dir_open_blob(parent, entry, &failure);
    ArchiveDir *dir =
        dir_new(sizeof *dir, &ops, file ? file->name : entry->name, file ? file->id : entry->name);
    dir->file = file;
    dir->failure = failure;
    dir->owner = access_of_entry(entry);
    dir->cache = cache;
    dir->written = parent->local ? entry->mtime / 1000 : 0;
    dir->folder_name = g_strndup(entry->name, archive_stem_length(entry->name));
    dir->path = g_strdup("");
    return &dir->base;
}
