#include "upload/parcel.h"

#include "archive/tar_write.h"
#include "base/path.h"
#include "base/text.h"
#include "base/time.h"
#include "checkpoint/name.h"
#include "store/local/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/vfs.h>
#include <unistd.h>

#define ZFS_MAGIC 0x2fc12fc1

int64_t member_mtime(const Member *member)
{
    return nanoseconds(&member->status.st_mtim);
}

int64_t member_ctime(const Member *member)
{
    return nanoseconds(&member->status.st_ctim);
}

static void member_free(void *data)
{
    Member *member = data;
    g_free(member->path);
    g_free(member->file);
    g_free(member);
}

static void note(char **field, const char *path)
{
    if (!*field)
        *field = g_strdup(path);
}

static bool add_file(Parcel *parcel, const char *path, Dir *parent, const Entry *entry,
                     const char *bounds, GError **error)
{
    g_autofree char *file = g_build_filename(parent->name, entry->name, NULL);
    char real[PATH_MAX];
    if (entry->link &&
        (entry->kind != ENTRY_FILE || !realpath(file, real) || !path_is_within(real, bounds))) {
        note(&parcel->stray, path);
        return true;
    }
    Member member = {0};
    if (stat(file, &member.status) != 0 && errno != ENOENT) {
        error_set_errno(error, errno, file);
        return false;
    }
    if (!S_ISREG(member.status.st_mode))
        return true;
    member.path = g_strdup(path);
    member.file = g_strdup(entry->link ? real : file);
    local_content_version(&member.status, member.stamp);
    g_ptr_array_add(parcel->members, g_memdup2(&member, sizeof member));
    return true;
}

static bool add_entry(Parcel *parcel, const char *path, Dir *parent, const Entry *entry,
                      const char *bounds, GError **error)
{
    if (pattern_matches(&temporary_name, entry->name)) {
        note(&parcel->unfinished, path);
        return true;
    }
    if (entry->kind != ENTRY_DIR || entry->link)
        return add_file(parcel, path, parent, entry, bounds, error);
    g_autoptr(Dir) dir = dir_open_dir(parent, entry);
    g_autoptr(Listing) listing = dir_list(dir, error);
    for (size_t i = 0; listing && i < listing->count; i++) {
        g_autofree char *child = g_strconcat(path, "/", listing->entries[i].name, NULL);
        if (!add_entry(parcel, child, dir, &listing->entries[i], bounds, error))
            return false;
    }
    return listing != NULL;
}

Parcel *parcel_new(ParcelKind kind, const char *path, Dir *parent, const Listing *siblings,
                   const Entry *entry, const char *bounds, GError **error)
{
    g_autoptr(Parcel) parcel = g_new(Parcel, 1);
    *parcel = (Parcel){.kind = kind,
                       .path = g_strdup(path),
                       .parent = dir_ref(parent),
                       .mtime = entry->mtime,
                       .members = g_ptr_array_new_with_free_func(member_free)};
    g_autofree char *stem = file_stem(path);
    for (const char *const *marker = unfinished_markers; *marker; marker++) {
        g_autofree char *sibling = g_strconcat(stem, *marker, NULL);
        if (listing_find(siblings, path_base_name(sibling)))
            note(&parcel->unfinished, sibling);
    }
    return add_entry(parcel, path, parent, entry, bounds, error) ? g_steal_pointer(&parcel) : NULL;
}

void parcel_free(Parcel *parcel)
{
    g_ptr_array_unref(parcel->members);
    dir_unref(parcel->parent);
    g_free(parcel->path);
    g_free(parcel->unfinished);
    g_free(parcel->stray);
    g_free(parcel);
}

const Member *parcel_member(const Parcel *parcel, guint index)
{
    return parcel->members->pdata[index];
}

const Member *parcel_find(const Parcel *parcel, const char *path)
{
    for (guint i = 0; i < parcel->members->len; i++)
        if (g_str_equal(parcel_member(parcel, i)->path, path))
            return parcel_member(parcel, i);
    return NULL;
}

bool parcel_equal(const Parcel *one, const Parcel *other)
{
    bool same = one->members->len == other->members->len;
    for (guint i = 0; same && i < one->members->len; i++)
        same = g_str_equal(parcel_member(one, i)->path, parcel_member(other, i)->path) &&
               g_str_equal(parcel_member(one, i)->stamp, parcel_member(other, i)->stamp);
    return same;
}

Blob *parcel_pack(const Parcel *parcel, GError **error)
{
    size_t start = (size_t)(path_base_name(parcel->path) - parcel->path);
    g_autoptr(GPtrArray) contents = blob_array_new();
    g_autofree PackMember *members = g_new(PackMember, parcel->members->len);
    for (guint i = 0; i < parcel->members->len; i++) {
        const Member *member = parcel_member(parcel, i);
        Blob *content = member_open(member, error);
        if (!content)
            return NULL;
        g_ptr_array_add(contents, content);
        members[i] = (PackMember){member->path + start, content, member->status.st_mode & 0777,
                                  member_mtime(member)};
    }
    return tar_write(members, parcel->members->len, parcel->path, error);
}

Blob *member_open(const Member *member, GError **error)
{
    return local_blob_open(member->file, member->path, &member->status, error);
}

/* A network filesystem refuses leases for reasons of its own. */
static bool has_plain_leases(int fd)
{
    static const uint32_t types[] = {
        EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC,
        F2FS_SUPER_MAGIC, TMPFS_MAGIC,     ZFS_MAGIC};
    struct statfs status = {0};
    fstatfs(fd, &status);
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if ((uint32_t)status.f_type == types[i])
            return true;
    return false;
}

/*
 * The kernel grants a read lease only on a file that has no writer. One that comes in the moment
 * before the close is announced by a signal, so that is made one which is ignored.
 */
bool member_is_written(const Member *member)
{
    int fd = open(member->file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool is_written = has_plain_leases(fd) && fcntl(fd, F_SETSIG, SIGURG) == 0 &&
                      fcntl(fd, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
    close(fd);
    return is_written;
}
