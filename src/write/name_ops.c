/* The edits that make, move and remove names. */
#include "base/path.h"
#include "write/copy_up.h"
#include "write/local_op.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static Node *finish_new(const Change *change, int result, const Owner *owner, GError **error)
{
    if (result != 0) {
        change_fail(change, error);
        return NULL;
    }
    if (owner)
        change_give(change, owner);
    return change_result(change, error);
}

static bool begin_new(Change *change, Tree *tree, const char *path, const Owner *owner,
                      GError **error)
{
    return editable_check_new(tree, path, error) &&
           change_begin(change, tree_writer(tree), path, owner, error);
}

Node *edit_make_folder(Tree *tree, const char *path, mode_t mode, const Owner *owner,
                       GError **error)
{
    g_auto(Change) change = {0};
    if (!begin_new(&change, tree, path, owner, error))
        return NULL;
    change_mark(&change, true);
    int result = mkdirat(change.parent, change.name, mode);
    /* The kernel has applied the caller's umask, and the daemon's own must not count. */
    struct stat status;
    if (result == 0 && writer_stat(change.writer, path, &status) && mode & ~status.st_mode & 0777 &&
        fchmodat(change.parent, change.name, status.st_mode | mode, AT_SYMLINK_NOFOLLOW) != 0)
        g_debug("%s: keeps the daemon's umask: %s", path, g_strerror(errno));
    return finish_new(&change, result, owner, error);
}

Node *edit_make_symlink(Tree *tree, const char *path, const char *target, const Owner *owner,
                        GError **error)
{
    g_auto(Change) change = {0};
    if (!begin_new(&change, tree, path, owner, error))
        return NULL;
    change_mark(&change, false);
    return finish_new(&change, symlinkat(target, change.parent, change.name), owner, error);
}

Node *edit_link(Tree *tree, const char *from, const char *to, const Owner *owner, GError **error)
{
    g_autoptr(Node) node = editable_find(tree, from, error);
    g_auto(Change) old = {0}, new = {0};
    if (!node || !editable_check_new(tree, to, error) ||
        !editable_copy(tree, from, node, UINT64_MAX, owner, error) ||
        !change_begin(&old, tree_writer(tree), from, NULL, error) ||
        !change_begin_also(&new, &old, to, owner, error))
        return NULL;
    change_mark(&new, false);
    return finish_new(&new, linkat(old.parent, old.name, new.parent, new.name, 0), NULL, error);
}

static bool is_local(Tree *tree, const char *path)
{
    struct stat status;
    return writer_stat(tree_writer(tree), path, &status);
}

static bool hide(Tree *tree, const char *path, GError **error)
{
    PathFlags *marks = tree_writer(tree)->marks;
    return path_flags_change(marks, path, MARK_HIDDEN, MARK_SHOWN, error) &&
           path_flags_clear_below(marks, path, MARK_HIDDEN | MARK_SHOWN, error);
}

static void announce_removal(const Change *change)
{
    const WriterHooks *hooks = &change->writer->hooks;
    if (hooks->before_remove)
        hooks->before_remove(change->relative, hooks->data);
}

/* Stale marks do no harm, and the next mount drops them. */
static void forget(const Change *change)
{
    PathFlags *marks = change->writer->marks;
    path_flags_clear_below(marks, change->path, MARK_WRITTEN | MARK_EMPTIED | MARK_VACATED, NULL);
    path_flags_change(marks, change->path, 0, MARK_WRITTEN | MARK_EMPTIED, NULL);
    g_autofree char *parent = path_parent(change->path);
    path_flags_change(marks, parent, MARK_EMPTIED, 0, NULL);
}

/* Its remover believes that the name is free, although a remote folder may now show there. */
static void vacate(Writer *writer, const char *path)
{
    path_flags_change(writer->marks, path, MARK_VACATED, 0, NULL);
}

static bool remove_local(Tree *tree, const char *path, int flags, GError **error)
{
    g_auto(Change) change = {0};
    if (!change_begin(&change, tree_writer(tree), path, NULL, error))
        return false;
    change_mark_above(&change);
    if (flags != AT_REMOVEDIR)
        announce_removal(&change);
    if (unlinkat(change.parent, change.name, flags) != 0)
        return change_fail(&change, error);
    open_files_move(change.writer->leases, path, NULL);
    forget(&change);
    return true;
}

bool edit_unlink(Tree *tree, const char *path, GError **error)
{
    g_autoptr(Node) node = editable_find(tree, path, error);
    if (!node)
        return false;
    return is_local(tree, path) ? remove_local(tree, path, 0, error) : hide(tree, path, error);
}

static bool fail_not_empty(const char *path, GError **error)
{
    return fail_errno(error, ENOTEMPTY, "%s: is not empty", path);
}

/*
 * Whoever has removed a folder's local files may remove the folder too, although that has uncovered
 * remote ones: or `rm -r` of an uploaded checkpoint would fail.
 */
bool edit_remove_folder(Tree *tree, const char *path, GError **error)
{
    g_autoptr(Node) node = editable_find(tree, path, error);
    g_autoptr(GPtrArray) entries = node ? tree_list_known(tree, path, error) : NULL;
    if (!entries)
        return false;
    Writer *writer = tree_writer(tree);
    if (!*writer_relative(writer, path))
        return fail_errno(error, EBUSY, "%s: is the source that is written to", path);
    if (!is_local(tree, path))
        return entries->len ? fail_not_empty(path, error) : hide(tree, path, error);
    if (entries->len && !(path_flags_get(writer->marks, path) & MARK_EMPTIED))
        return fail_not_empty(path, error);
    if (!remove_local(tree, path, AT_REMOVEDIR, error))
        return false;
    /* A checkpoint is uncovered whole, with the files that other nodes had added to it. */
    if (entries->len) {
        vacate(writer, path);
        return !writer_is_contested(writer, path, true) ||
               path_flags_clear_below(writer->marks, path, MARK_HIDDEN, error);
    }
    g_autoptr(Node) uncovered = tree_lookup(tree, path, NULL);
    return !uncovered || hide(tree, path, error);
}

static bool check_all_local(Tree *tree, const char *path, GError **error)
{
    if (!is_local(tree, path))
        return fail_errno(error, EXDEV, "%s: is not local, so it can be copied but not moved",
                          path);
    struct stat status;
    if (!writer_stat(tree_writer(tree), path, &status) || !S_ISDIR(status.st_mode))
        return true;
    g_autoptr(GPtrArray) entries = tree_list_known(tree, path, error);
    for (guint i = 0; entries && i < entries->len; i++) {
        const Node *entry = entries->pdata[i];
        g_autofree char *child = g_build_filename(path, entry->name, NULL);
        if (!entry->is_virtual && !check_all_local(tree, child, error))
            return false;
    }
    return entries != NULL;
}

static bool check_target(Tree *tree, const char *path, bool is_folder, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Node) node = editable_find(tree, path, &failure);
    if (!node)
        return error_is(failure, CKPT_ERROR_ABSENT) ? editable_check_new(tree, path, error)
                                                    : error_propagate(error, &failure);
    /* The local disk itself refuses if there is more to a vacated folder than remote files. */
    if (!is_folder || (path_flags_get(tree_writer(tree)->marks, path) & MARK_VACATED))
        return true;
    g_autoptr(GPtrArray) entries = tree_list_known(tree, path, error);
    return entries && (entries->len == 0 || fail_not_empty(path, error));
}

static void move_marks(const Change *old, const Change *new)
{
    PathFlags *marks = old->writer->marks;
    g_autoptr(GPtrArray) written = path_flags_find(marks, old->path, MARK_WRITTEN);
    for (guint i = 0; i < written->len; i++) {
        const char *rest = (const char *)written->pdata[i] + strlen(old->path);
        g_autofree char *path = g_strconcat(new->path, rest, NULL);
        if (*rest)
            path_flags_change(marks, path, MARK_WRITTEN, 0, NULL);
    }
    forget(old);
}

static bool rename_local(const Change *old, const Change *new, unsigned flags, bool is_folder,
                         GError **error)
{
    Writer *writer = old->writer;
    change_mark_above(old);
    change_mark(new, is_folder);
    struct stat status;
    if (!is_folder && writer_stat(writer, new->path, &status))
        announce_removal(new);
    if (writer->hooks.before_rename)
        writer->hooks.before_rename(old->relative, writer->hooks.data);
    if (renameat2(old->parent, old->name, new->parent, new->name, flags) != 0)
        return change_fail(new, error);
    open_files_move(writer->leases, new->path, NULL);
    open_files_move(writer->leases, old->path, new->path);
    move_marks(old, new);
    path_flags_change(writer->marks, new->path, 0, MARK_VACATED, NULL);
    if (is_folder && writer_is_contested(writer, old->path, true))
        vacate(writer, old->path);
    return true;
}

bool edit_rename(Tree *tree, const char *from, const char *to, unsigned flags, const Owner *owner,
                 GError **error)
{
    if (flags & ~RENAME_NOREPLACE)
        return fail_errno(error, EINVAL, "%s: cannot be exchanged; rename it in two steps", from);
    g_autoptr(Node) node = editable_find(tree, from, error);
    if (!node)
        return false;
    bool is_folder = node->kind == ENTRY_DIR, was_local = is_local(tree, from);
    g_auto(Change) old = {0}, new = {0};
    return check_target(tree, to, is_folder, error) &&
           (is_folder ? check_all_local(tree, from, error)
                      : editable_copy(tree, from, node, UINT64_MAX, owner, error)) &&
           change_begin(&old, tree_writer(tree), from, NULL, error) &&
           change_begin_also(&new, &old, to, owner, error) &&
           rename_local(&old, &new, flags, is_folder, error) &&
           (was_local || hide(tree, from, error));
}

int edit_sync_folder(Tree *tree, const char *path)
{
    const Writer *writer = tree_writer(tree);
    const char *relative = writer ? writer_relative(writer, path) : NULL;
    if (!relative)
        return 0;
    int fd =
        openat(writer->folder_fd, *relative ? relative : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : errno;
    int failure = fsync(fd) == 0 ? 0 : errno;
    close(fd);
    return failure;
}

GPtrArray *edit_find_hidden(Tree *tree, const char *path)
{
    PathFlags *marks = tree_writer(tree)->marks;
    GPtrArray *paths = path_flags_find(marks, path, MARK_HIDDEN);
    if (path_flags_hide(marks, path) && !(path_flags_get(marks, path) & MARK_HIDDEN))
        g_ptr_array_insert(paths, 0, g_strdup(path));
    return paths;
}

bool edit_unhide(Tree *tree, const char *path, GError **error)
{
    PathFlags *marks = tree_writer(tree)->marks;
    return path_flags_clear_below(marks, path, MARK_HIDDEN | MARK_SHOWN, error) &&
           path_flags_change(marks, path, 0, MARK_HIDDEN, error) &&
           (!path_flags_hide(marks, path) || path_flags_change(marks, path, MARK_SHOWN, 0, error));
}
