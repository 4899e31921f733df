#include "store/local/dir.h"

#include "base/access.h"
#include "base/path.h"
#include "base/time.h"
#include "store/local/blob.h"
#include "store/local/own_changes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

typedef struct {
    Dir base;  /* Its name is the path. */
    int depth; /* Below the source's top folder. */
} LocalDir;

static char *mountpoint_path;

void local_exclude_mountpoint(const char *mountpoint)
{
    g_free(mountpoint_path);
    mountpoint_path = g_strdup(mountpoint);
}

void local_describe(const struct stat *status, Entry *entry)
{
    entry->kind = S_ISDIR(status->st_mode)   ? ENTRY_DIR
                  : S_ISREG(status->st_mode) ? ENTRY_FILE
                                             : ENTRY_LINK;
    entry_set_access(entry, (Access){status->st_uid, status->st_gid, status->st_mode & 0777});
    entry->size = (uint64_t)status->st_size;
    entry->mtime = nanoseconds(&status->st_mtim);
}

void local_content_version(const struct stat *status, char version[LOCAL_VERSION_SIZE])
{
    g_snprintf(version, LOCAL_VERSION_SIZE, "%" PRIu64 ":%" PRIu64 ":%" PRId64,
               (uint64_t)status->st_ino, (uint64_t)status->st_size, nanoseconds(&status->st_mtim));
}

void local_version(const struct stat *status, char version[LOCAL_VERSION_SIZE])
{
    local_content_version(status, version);
    size_t len = strlen(version);
    g_snprintf(version + len, LOCAL_VERSION_SIZE - len, ":%" PRId64, local_change_time(status));
}

bool local_is_excluded(const char *path)
{
    return mountpoint_path && path_is_within(path, mountpoint_path);
}

static bool is_excluded(const LocalDir *dir, const char *path)
{
    if (!mountpoint_path)
        return false;
    g_autofree char *absolute = g_canonicalize_filename(path, dir->base.name);
    return path_is_within(absolute, mountpoint_path);
}

/* A relative link that leaves the source would lead elsewhere from the mount: make it absolute. */
static char *read_link(const LocalDir *dir, int fd, const char *name)
{
    char target[PATH_MAX];
    ssize_t len = readlinkat(fd, name, target, sizeof target - 1);
    if (len < 0)
        return NULL;
    target[len] = '\0';
    g_auto(GStrv) parts = g_strsplit(target, "/", -1);
    int depth = dir->depth;
    for (char **part = parts; *part && depth >= 0; part++)
        depth += g_str_equal(*part, "..") ? -1 : **part && !g_str_equal(*part, ".");
    if (depth < 0 && *target != '/')
        return g_build_filename(dir->base.name, target, NULL);
    return g_strdup(target);
}

/* What is derived from a link's target is for those who can reach that by its own path. */
static void limit_to_reach(const LocalDir *dir, Entry *entry)
{
    g_autofree char *path = path_join(dir->base.name, entry->name);
    entry_set_access(entry,
                     access_within_path(access_of_entry(entry), entry->kind, path, dir->base.name));
}

/* Leaves out devices, sockets and pipes. False, with errno set, if the name cannot be examined. */
static bool add_entry(const LocalDir *dir, int fd, const char *name, Listing *listing)
{
    struct stat status, target;
    if (fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    g_autofree char *link = NULL;
    if (S_ISLNK(status.st_mode)) {
        link = read_link(dir, fd, name);
        if (!link)
            return false;
        if (!is_excluded(dir, link) && fstatat(fd, name, &target, 0) == 0)
            status = target;
    }
    char version[LOCAL_VERSION_SIZE];
    local_version(&status, version);
    Entry entry = {.name = name, .link = link, .version = S_ISREG(status.st_mode) ? version : NULL};
    local_describe(&status, &entry);
    if (link && entry.kind != ENTRY_LINK && !is_excluded(dir, link))
        limit_to_reach(dir, &entry);
    if (entry.kind != ENTRY_LINK || link)
        listing_add(listing, &entry);
    return true;
}

static Listing *local_list(Dir *self, GError **error)
{
    const LocalDir *dir = (LocalDir *)self;
    bool holds_mountpoint = mountpoint_path && path_is_within(mountpoint_path, self->name);
    g_autoptr(Listing) listing = listing_new();
    g_autoptr(DIR) stream = opendir(self->name);
    while (stream) {
        errno = 0;
        const struct dirent *found = readdir(stream);
        if (!found && errno == 0)
            return listing_finish(g_steal_pointer(&listing));
        if (!found)
            break;
        const char *name = found->d_name;
        if (g_str_equal(name, ".") || g_str_equal(name, "..") ||
            (dir->depth == 0 && g_str_equal(name, LOCAL_PRIVATE_NAME)) ||
            (holds_mountpoint && is_excluded(dir, name)))
            continue;
        if (!add_entry(dir, dirfd(stream), name, listing) && errno != ENOENT)
            break;
    }
    error_set_errno(error, errno, self->name);
    return NULL;
}

static Dir *local_open_dir(Dir *self, const Entry *entry)
{
    LocalDir *child = dir_new_child(sizeof *child, self, entry->name);
    child->depth = ((LocalDir *)self)->depth + 1;
    return &child->base;
}

static Blob *local_open_blob(Dir *self, const Entry *entry, G_GNUC_UNUSED GError **error)
{
    g_autofree char *path = g_build_filename(self->name, entry->name, NULL);
    return local_blob_new(path, entry);
}

Dir *local_open(const char *path, GError **error)
{
    static const DirOps ops = {
        .list = local_list, .open_dir = local_open_dir, .open_blob = local_open_blob};
    char absolute[PATH_MAX];
    g_autoptr(DIR) stream = realpath(path, absolute) ? opendir(absolute) : NULL;
    if (!stream)
        return fail_null(error, errno == EACCES ? CKPT_ERROR_DENIED : CKPT_ERROR_USAGE,
                         "%s: %s; a local source must be a folder that you can read", path,
                         g_strerror(errno));
    if (local_is_excluded(absolute))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s: the mount on %s would cover this source; choose another mountpoint",
                         path, mountpoint_path);
    Dir *dir = dir_new(sizeof(LocalDir), &ops, absolute, absolute);
    dir->local = true;
    return dir;
}
