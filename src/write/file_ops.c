/* The edits that reach a file's content and attributes. */
#include "checkpoint/name.h"
#include "write/copy_up.h"
#include "write/local_op.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* The mount is nosuid, but the local folder may not be. */
#define FILE_MODES 01777

/* The kernel has applied the caller's umask, and the daemon's own must not count. */
static int open_for_writing(const LocalOp *op, int flags, mode_t mode, const Owner *owner,
                            bool *is_new)
{
    /* Pages of a shared mapping are written back by offset, so only a pure writer may append. */
    int kept = O_ACCMODE | O_TRUNC | O_SYNC | ((flags & O_ACCMODE) == O_WRONLY ? O_APPEND : 0);
    int own = (flags & kept) | O_NOFOLLOW | O_CLOEXEC;
    if (flags & O_CREAT) {
        int fd = openat(op->parent, op->name, own | O_CREAT | O_EXCL, mode & 0777);
        *is_new = fd >= 0;
        if (fd >= 0) {
            fchmod(fd, mode & FILE_MODES);
            local_op_give(op, owner);
        }
        if (fd >= 0 || errno != EEXIST || flags & O_EXCL)
            return fd;
    }
    return openat(op->parent, op->name, own);
}

static bool prepare(Tree *tree, const char *path, uint64_t len, const Owner *owner, GError **error)
{
    g_autoptr(Node) node = editable_find(tree, path, error);
    return node && copy_up(tree, path, node, len, owner, error);
}

/* What stays of a checkpoint's file has to be current, as for a reader. A log need not be. */
static bool check_kept_content(Tree *tree, const char *path, int flags, GError **error)
{
    if (flags & O_TRUNC || (flags & O_ACCMODE) != O_RDWR || !name_holds_state(path))
        return true;
    g_autoptr(Node) node = tree_lookup_content(tree, path, error);
    return node != NULL;
}

Node *edit_open(Tree *tree, const char *path, int flags, mode_t mode, const Owner *owner,
                WriteHandle *handle, GError **error)
{
    LocalLayer *local = tree_local_layer(tree);
    bool may_open = flags & O_CREAT
                        ? editable_check_new(tree, path, error)
                        : check_kept_content(tree, path, flags, error) &&
                              prepare(tree, path, flags & O_TRUNC ? 0 : UINT64_MAX, owner, error);
    g_auto(LocalOp) op = {0};
    if (!may_open || !local_op_begin(&op, local, path, owner, error))
        return NULL;
    local_op_mark(&op, false);
    handle->writer = open_files_take(local->open_files, path);
    bool is_new = false;
    handle->fd = open_for_writing(&op, flags, mode, owner, &is_new);
    Node *node = handle->fd >= 0 || local_op_fail(&op, error) ? local_op_result(&op, error) : NULL;
    if (!node && handle->fd >= 0)
        close(handle->fd);
    if (!node)
        open_files_end(local->open_files, handle->writer);
    else
        local_op_report(&op, is_new || flags & O_TRUNC ? WRITE_ANEW : WRITE_MODIFY);
    return node;
}

void edit_flush(Tree *tree, const WriteHandle *handle)
{
    open_files_flush(tree_local_layer(tree)->open_files, handle->writer);
}

void edit_close(Tree *tree, const WriteHandle *handle)
{
    LocalLayer *local = tree_local_layer(tree);
    source_expire(local->source);
    local->changes++;
    open_files_end(local->open_files, handle->writer);
    close(handle->fd);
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
    g_auto(LocalOp) op = {0};
    if (!prepare(tree, path, len, caller, error) ||
        !local_op_begin(&op, tree_local_layer(tree), path, NULL, error))
        return NULL;
    if (attributes->has_size) {
        local_op_mark_above(&op);
        local_op_mark(&op, false);
    }
    int fd = openat(op.parent, op.name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    int failure = fd < 0 ? errno : edit_set_open(fd, attributes);
    if (fd >= 0)
        close(fd);
    bool sets_access = attributes->has_mode || attributes->owner.uid != (uid_t)-1 ||
                       attributes->owner.gid != (gid_t)-1;
    if (!failure && attributes->has_size)
        local_op_report(&op, attributes->size ? WRITE_MODIFY : WRITE_ANEW);
    else if (!failure)
        local_op_report(&op, sets_access ? WRITE_ACCESS : WRITE_ATTRIBUTES);
    errno = failure;
    return !failure || local_op_fail(&op, error) ? local_op_result(&op, error) : NULL;
}
