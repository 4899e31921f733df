/* The edits that reach a file's content and attributes. */
#include "write/copy_up.h"
#include "write/local_op.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* The mount is nosuid, but the local folder may not be. */
#define FILE_MODES 01777

/* The kernel has applied the caller's umask, and the daemon's own must not count. */
static int open_draft(const Change *change, int flags, mode_t mode, const Owner *owner)
{
    /* Pages of a shared mapping are written back by offset, so only a pure writer may append. */
    int kept = O_ACCMODE | O_TRUNC | O_SYNC | ((flags & O_ACCMODE) == O_WRONLY ? O_APPEND : 0);
    int own = (flags & kept) | O_NOFOLLOW | O_CLOEXEC;
    if (flags & O_CREAT) {
        int fd = openat(change->parent, change->name, own | O_CREAT | O_EXCL, mode & 0777);
        if (fd >= 0) {
            fchmod(fd, mode & FILE_MODES);
            change_give(change, owner);
        }
        if (fd >= 0 || errno != EEXIST || flags & O_EXCL)
            return fd;
    }
    return openat(change->parent, change->name, own);
}

static bool prepare(Tree *tree, const char *path, uint64_t len, const Owner *owner, GError **error)
{
    g_autoptr(Node) node = editable_find(tree, path, error);
    return node && editable_copy(tree, path, node, len, owner, error);
}

Node *edit_open(Tree *tree, const char *path, int flags, mode_t mode, const Owner *owner,
                WriteHandle *draft, GError **error)
{
    Writer *writer = tree_writer(tree);
    bool may_open = flags & O_CREAT
                        ? editable_check_new(tree, path, error)
                        : prepare(tree, path, flags & O_TRUNC ? 0 : UINT64_MAX, owner, error);
    g_auto(Change) change = {0};
    if (!may_open || !change_begin(&change, writer, path, owner, error))
        return NULL;
    change_mark(&change, false);
    draft->lease = open_files_take(writer->leases, path);
    draft->fd = open_draft(&change, flags, mode, owner);
    Node *node =
        draft->fd >= 0 || change_fail(&change, error) ? change_result(&change, error) : NULL;
    if (!node && draft->fd >= 0)
        close(draft->fd);
    if (!node)
        open_files_end(writer->leases, draft->lease);
    return node;
}

void edit_flush(Tree *tree, const WriteHandle *draft)
{
    open_files_flush(tree_writer(tree)->leases, draft->lease);
}

void edit_close(Tree *tree, const WriteHandle *draft)
{
    Writer *writer = tree_writer(tree);
    listing_cache_expire(writer->watch);
    open_files_end(writer->leases, draft->lease);
    close(draft->fd);
}

/* The path in /proc names the very file, even one that was opened with O_PATH or has no name. */
int edit_set_open(int fd, const Attributes *attributes)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    const Owner *owner = &attributes->owner;
    struct stat status;
    if (fstat(fd, &status) != 0)
        return errno;
    mode_t mode = attributes->mode & (S_ISDIR(status.st_mode) ? 07777 : FILE_MODES);
    if (attributes->has_mode && chmod(path, mode) != 0)
        return errno;
    if ((owner->uid != (uid_t)-1 || owner->gid != (gid_t)-1) &&
        fchownat(fd, "", owner->uid, owner->gid, AT_EMPTY_PATH) != 0)
        return errno;
    if (attributes->has_size && ftruncate(fd, attributes->size) != 0 &&
        (errno != EBADF || truncate(path, attributes->size) != 0))
        return errno;
    return utimensat(AT_FDCWD, path, attributes->times, 0) == 0 ? 0 : errno;
}

Node *edit_set(Tree *tree, const char *path, const Attributes *attributes, const Owner *caller,
               GError **error)
{
    uint64_t len = attributes->has_size ? (uint64_t)attributes->size : UINT64_MAX;
    g_auto(Change) change = {0};
    if (!prepare(tree, path, len, caller, error) ||
        !change_begin(&change, tree_writer(tree), path, NULL, error))
        return NULL;
    if (attributes->has_size) {
        change_mark_above(&change);
        change_mark(&change, false);
    }
    int fd = openat(change.parent, change.name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    int failure = fd < 0 ? errno : edit_set_open(fd, attributes);
    if (fd >= 0)
        close(fd);
    errno = failure;
    return !failure || change_fail(&change, error) ? change_result(&change, error) : NULL;
}
