#include "write/copy_up.h"

#include "base/path.h"
#include "base/request.h"
#include "base/time.h"
#include "store/local/blob.h"
#include "store/local/dir.h"
#include "tree/run_names.h"
#include "write/local_op.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define CHUNK ((size_t)4 << 20)
#define CHUNKS_AHEAD 16

static bool check_inside(Tree *tree, const char *path, GError **error)
{
    const LocalLayer *local = tree_local_layer(tree);
    if (!local)
        return fail_errno(error, EROFS, "%s: the mount is read-only; mount with --writable", path);
    return local_layer_relative(local, path) ||
           fail_errno(error, EROFS, "%s: is outside %s/, the source that is written to", path,
                      local->prefix);
}

static bool fail_virtual(const char *path, GError **error)
{
    return fail_errno(error, EROFS, "%s: virtual names cannot be changed; write elsewhere", path);
}

Node *editable_find(Tree *tree, const char *path, GError **error)
{
    g_autoptr(Node) node =
        check_inside(tree, path, error) ? tree_lookup_lenient(tree, path, error) : NULL;
    if (node && node->is_virtual) {
        fail_virtual(path, error);
        return NULL;
    }
    return g_steal_pointer(&node);
}

/* Missing folders are otherwise made for everyone, which would open up a private one. */
static bool make_private_folders_above(Tree *tree, const char *path, GError **error)
{
    LocalLayer *local = tree_local_layer(tree);
    for (const char *end = path; (end = strchr(end + 1, '/'));) {
        g_autofree char *above = g_strndup(path, (size_t)(end - path));
        struct stat status;
        if (!local_layer_relative(local, above) || local_layer_stat(local, above, &status))
            continue;
        g_autoptr(Node) folder = editable_find(tree, above, error);
        if (!folder)
            return false;
        if (access_is_public(access_readers(node_access(folder), ENTRY_DIR)))
            continue;
        Owner owner = {folder->uid, folder->gid};
        g_auto(LocalOp) op = {0};
        if (!local_op_begin(&op, local, above, &owner, error))
            return false;
        if (mkdirat(op.parent, op.name, folder->mode | S_IRWXU) == 0)
            local_op_give(&op, &owner);
        else if (errno != EEXIST)
            return local_op_fail(&op, error);
    }
    return true;
}

bool editable_check_new(Tree *tree, const char *path, GError **error)
{
    /* A stored name would win, and so take the only spelling that is left. */
    if (virtual_is_reserved(path_base_name(path)))
        return fail_virtual(path, error);
    g_autofree char *above = path_parent(path);
    g_autoptr(Node) parent = editable_find(tree, above, error);
    return parent && make_private_folders_above(tree, path, error);
}

static bool fill(const LocalOp *op, int fd, Blob *blob, uint64_t len, GError **error)
{
    g_autofree char *buf = g_malloc(CHUNK);
    for (uint64_t at = 0; at < len;) {
        size_t size = MIN(CHUNK, len - at);
        blob_prefetch(blob, MIN(CHUNK * CHUNKS_AHEAD, len - at), at);
        if (!blob_read(blob, buf, size, at, error))
            return false;
        ssize_t count = pwrite(fd, buf, size, (off_t)at);
        if (count < 0)
            return local_op_fail(op, error);
        at += (uint64_t)count;
    }
    /* It is about to cover a copy that is known to be complete. */
    return fdatasync(fd) == 0 || local_op_fail(op, error);
}

static Blob *open_content(const Node *node)
{
    if (node->blob)
        return blob_ref(node->blob);
    struct stat status = {0};
    char version[LOCAL_VERSION_SIZE];
    Entry entry = {.name = node->name, .version = version};
    stat(node->local_path, &status);
    local_describe(&status, &entry);
    local_version(&status, version);
    return local_blob_new(node->local_path, &entry);
}

/* Nameless where the disk allows it, so that a crash leaves nothing behind. */
static int open_temporary(const LocalOp *op, char **name)
{
    int fd = openat(op->parent, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (fd >= 0)
        return fd;
    *name = g_strdup_printf("/proc/self/fd/%d/.tmpXXXXXX", op->parent);
    return g_mkstemp_full(*name, O_WRONLY | O_CLOEXEC, 0600);
}

static bool copy_file(LocalOp *op, const Node *node, uint64_t len, GError **error)
{
    g_autofree char *temporary = NULL;
    int fd = open_temporary(op, &temporary);
    if (fd < 0)
        return local_op_fail(op, error);
    g_autoptr(Blob) blob = open_content(node);
    g_rw_lock_reader_unlock(&op->local->lock);
    bool ok = len == 0 || fill(op, fd, blob, len, error);
    g_rw_lock_reader_lock(&op->local->lock);

    g_autofree char *nameless = g_strdup_printf("/proc/self/fd/%d", fd);
    if (ok && (fchmod(fd, node->mode | S_IWUSR) != 0 ||
               linkat(AT_FDCWD, temporary ? temporary : nameless, op->parent, op->name,
                      AT_SYMLINK_FOLLOW) != 0))
        ok = errno == EEXIST || local_op_fail(op, error);
    if (temporary)
        unlink(temporary);
    close(fd);
    return ok;
}

static bool copy_name(LocalOp *op, const Node *node, uint64_t len, GError **error)
{
    if (node->kind == ENTRY_FILE)
        return copy_file(op, node, len, error);
    int result = node->target ? symlinkat(node->target, op->parent, op->name)
                              : mkdirat(op->parent, op->name, node->mode | S_IRWXU);
    return result == 0 || errno == EEXIST || local_op_fail(op, error);
}

bool copy_up(Tree *tree, const char *path, const Node *node, uint64_t len, const Owner *owner,
             GError **error)
{
    LocalLayer *local = tree_local_layer(tree);
    struct stat status;
    if (local_layer_stat(local, path, &status))
        return true;
    len = node->kind == ENTRY_FILE ? MIN(len, node->size) : 0;
    g_auto(LocalOp) op = {0};
    if ((len && !context_may_wait(error)) || !make_private_folders_above(tree, path, error) ||
        !local_op_begin(&op, local, path, owner, error))
        return false;
    local_op_mark(&op, node->kind == ENTRY_DIR);
    if (!copy_name(&op, node, len, error))
        return false;
    /* Renaming a private file must not make it one's own. */
    bool is_public = access_is_public(access_readers(node_access(node), node->kind));
    local_op_give(&op, is_public ? owner : &(Owner){node->uid, node->gid});
    const struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, time_to_timespec(node->mtime)};
    if (node->mtime > 0)
        utimensat(op.parent, op.name, times, AT_SYMLINK_NOFOLLOW);
    return true;
}
