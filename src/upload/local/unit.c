#include "upload/local/unit.h"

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

int64_t upload_file_mtime(const UploadFile *member)
{
    return nanoseconds(&member->status.st_mtim);
}

int64_t upload_file_ctime(const UploadFile *member)
{
    return nanoseconds(&member->status.st_ctim);
}

static void member_free(void *data)
{
    UploadFile *member = data;
    g_free(member->path);
    g_free(member->file);
    g_free(member);
}

static void note(char **field, const char *path)
{
    if (!*field)
        *field = g_strdup(path);
}

static bool add_file(UploadUnit *unit, const char *path, Dir *parent, const Entry *entry,
                     const char *bounds, GError **error)
{
    g_autofree char *file = g_build_filename(parent->name, entry->name, NULL);
    char real[PATH_MAX];
    if (entry->link &&
        (entry->kind != ENTRY_FILE || !realpath(file, real) || !path_is_within(real, bounds))) {
        note(&unit->stray, path);
        return true;
    }
    UploadFile member = {0};
    if (stat(file, &member.status) != 0 && errno != ENOENT) {
        error_set_errno(error, errno, file);
        return false;
    }
    if (!S_ISREG(member.status.st_mode))
        return true;
    member.path = g_strdup(path);
    member.file = g_strdup(entry->link ? real : file);
    local_content_version(&member.status, member.stamp);
    g_ptr_array_add(unit->files, g_memdup2(&member, sizeof member));
    return true;
}

static bool add_entry(UploadUnit *unit, const char *path, Dir *parent, const Entry *entry,
                      const char *bounds, GError **error)
{
    if (pattern_matches(&temporary_name, entry->name)) {
        note(&unit->unfinished, path);
        return true;
    }
    if (entry->kind != ENTRY_DIR || entry->link)
        return add_file(unit, path, parent, entry, bounds, error);
    g_autoptr(Dir) dir = dir_open_dir(parent, entry);
    g_autoptr(Listing) listing = dir_list(dir, error);
    for (size_t i = 0; listing && i < listing->count; i++) {
        g_autofree char *child = g_strconcat(path, "/", listing->entries[i].name, NULL);
        if (!add_entry(unit, child, dir, &listing->entries[i], bounds, error))
            return false;
    }
    return listing != NULL;
}

UploadUnit *unit_new(UnitKind kind, const char *path, Dir *parent, const Listing *siblings,
                     const Entry *entry, const char *bounds, GError **error)
{
    g_autoptr(UploadUnit) unit = g_new(UploadUnit, 1);
    *unit = (UploadUnit){.kind = kind,
                         .path = g_strdup(path),
                         .parent = dir_ref(parent),
                         .mtime = entry->mtime,
                         .files = g_ptr_array_new_with_free_func(member_free)};
    g_autofree char *stem = file_stem(path);
    for (const char *const *marker = unfinished_markers; *marker; marker++) {
        g_autofree char *sibling = g_strconcat(stem, *marker, NULL);
        if (listing_find(siblings, path_base_name(sibling)))
            note(&unit->unfinished, sibling);
    }
    return add_entry(unit, path, parent, entry, bounds, error) ? g_steal_pointer(&unit) : NULL;
}

void unit_free(UploadUnit *unit)
{
    g_ptr_array_unref(unit->files);
    dir_unref(unit->parent);
    g_free(unit->path);
    g_free(unit->unfinished);
    g_free(unit->stray);
    g_free(unit);
}

const UploadFile *unit_file(const UploadUnit *unit, guint index)
{
    return unit->files->pdata[index];
}

const UploadFile *unit_find(const UploadUnit *unit, const char *path)
{
    for (guint i = 0; i < unit->files->len; i++)
        if (g_str_equal(unit_file(unit, i)->path, path))
            return unit_file(unit, i);
    return NULL;
}

bool unit_equal(const UploadUnit *one, const UploadUnit *other)
{
    bool same = one->files->len == other->files->len;
    for (guint i = 0; same && i < one->files->len; i++)
        same = g_str_equal(unit_file(one, i)->path, unit_file(other, i)->path) &&
               g_str_equal(unit_file(one, i)->stamp, unit_file(other, i)->stamp);
    return same;
}

Blob *unit_pack(const UploadUnit *unit, GError **error)
{
    size_t start = (size_t)(path_base_name(unit->path) - unit->path);
    g_autoptr(GPtrArray) contents = blob_array_new();
    g_autofree PackMember *members = g_new(PackMember, unit->files->len);
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *member = unit_file(unit, i);
        Blob *content = upload_file_open(member, error);
        if (!content)
            return NULL;
        g_ptr_array_add(contents, content);
        members[i] = (PackMember){member->path + start, content, member->status.st_mode & 0777,
                                  upload_file_mtime(member)};
    }
    return tar_write(members, unit->files->len, unit->path, error);
}

Blob *upload_file_open(const UploadFile *member, GError **error)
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
bool upload_file_is_written(const UploadFile *member)
{
    int fd = open(member->file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool is_written = has_plain_leases(fd) && fcntl(fd, F_SETSIG, SIGURG) == 0 &&
                      fcntl(fd, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
    close(fd);
    return is_written;
}
