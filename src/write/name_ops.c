/* The edits that make, move and remove names. */
#include "base/path.h"
#include "write/copy_up.h"
#include "write/local_op.h"
#include "write/removal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static Node *finish_new(const LocalOp *op, int result, WriteKind kind, const Owner *owner,
                        GError **error)
{
    if (result != 0) {
        local_op_fail(op, error);
        return NULL;
    }
    if (owner)
        local_op_give(op, owner);
    local_op_report(op, kind);
    return local_op_result(op, error);
}

static bool begin_new(LocalOp *op, Tree *tree, const char *path, const Owner *owner, GError **error)
{
    return editable_check_new(tree, path, error) &&
           local_op_begin(op, tree_local_layer(tree), path, owner, error);
}

Node *edit_make_folder(Tree *tree, const char *path, mode_t mode, const Owner *owner,
                       GError **error)
{
    g_auto(LocalOp) op = {0};
    if (!begin_new(&op, tree, path, owner, error))
        return NULL;
    local_op_mark(&op, true);
    int result = mkdirat(op.parent, op.name, mode);
    /* The kernel has applied the caller's umask, and the daemon's own must not count. */
    struct stat status;
    if (result == 0 && local_layer_stat(op.local, path, &status) && mode & ~status.st_mode & 0777 &&
        fchmodat(op.parent, op.name, status.st_mode | mode, AT_SYMLINK_NOFOLLOW) != 0)
        g_debug("%s: keeps the daemon's umask: %s", path, g_strerror(errno));
    return finish_new(&op, result, WRITE_FOLDER, owner, error);
}

Node *edit_make_symlink(Tree *tree, const char *path, const char *target, const Owner *owner,
                        GError **error)
{
    g_auto(LocalOp) op = {0};
    if (!begin_new(&op, tree, path, owner, error))
        return NULL;
    local_op_mark(&op, false);
    return finish_new(&op, symlinkat(target, op.parent, op.name), WRITE_ANEW, owner, error);
}

Node *edit_link(Tree *tree, const char *from, const char *to, const Owner *owner, GError **error)
{
    g_autoptr(Node) node = editable_find(tree, from, error);
    g_auto(LocalOp) old = {0}, new = {0};
    if (!node || !editable_check_new(tree, to, error) ||
        !copy_up(tree, from, node, UINT64_MAX, owner, error) ||
        !local_op_begin(&old, tree_local_layer(tree), from, NULL, error) ||
        !local_op_begin_also(&new, &old, to, owner, error))
        return NULL;
    local_op_mark(&new, false);
    return finish_new(&new, linkat(old.parent, old.name, new.parent, new.name, 0), WRITE_ANEW, NULL,
                      error);
}

static bool is_local(Tree *tree, const char *path)
{
    struct stat status;
    return local_layer_stat(tree_local_layer(tree), path, &status);
}

static void announce_removal(const LocalOp *op)
{
    const LocalLayerHooks *hooks = &op->local->hooks;
    if (hooks->before_remove)
        hooks->before_remove(op->relative, hooks->data);
}

/* Stale marks do no harm, and the next mount drops them. */
static void forget(const LocalOp *op)
{
    PathFlags *marks = op->local->marks;
    unsigned own = MARK_WRITTEN | MARK_EMPTIED | MARK_CHECKPOINT;
    path_flags_clear_below(marks, op->path, own | MARK_VACATED | MARK_UNCOVERED, NULL);
    path_flags_change(marks, op->path, 0, own, NULL);
}

/* Its remover believes that the name is free, although a remote folder may now show there. */
static void mark_vacated(LocalLayer *local, const char *path)
{
    path_flags_change(local->marks, path, MARK_VACATED, 0, NULL);
}

static bool remove_local(Tree *tree, const char *path, int flags, GError **error)
{
    g_auto(LocalOp) op = {0};
    if (!local_op_begin(&op, tree_local_layer(tree), path, NULL, error))
        return false;
    local_op_mark_above(&op);
    if (flags != AT_REMOVEDIR)
        announce_removal(&op);
    if (unlinkat(op.parent, op.name, flags) != 0)
        return local_op_fail(&op, error);
    open_files_move(op.local->open_files, path, NULL);
    forget(&op);
    return true;
}

bool edit_unlink(Tree *tree, const char *path, bool is_recursive, GError **error)
{
    g_autoptr(Node) node = editable_find(tree, path, error);
    if (!node)
        return false;
    g_auto(Removal) removal = removal_new(tree, path);
    return removal_classify(&removal, tree, false, is_recursive, error) &&
           (!removal.was_local || remove_local(tree, path, 0, error)) &&
           removal_finish(&removal, error);
}

static bool fail_not_empty(const char *path, GError **error)
{
    return fail_errno(error, ENOTEMPTY, "%s: is not empty", path);
}

static bool were_all_removed(LocalLayer *local, const char *folder, const GPtrArray *entries)
{
    for (guint i = 0; i < entries->len; i++) {
        const Node *entry = entries->pdata[i];
        g_autofree char *path = path_join(folder, entry->name);
        if (!entry->is_virtual && !(path_flags_get(local->marks, path) & MARK_UNCOVERED))
            return false;
    }
    return true;
}

/* The local folder has gone, and the stored one shows in its place. */
static bool uncover_folder(Tree *tree, const char *path, bool has_entries, GError **error)
{
    LocalLayer *local = tree_local_layer(tree);
    if (!has_entries) {
        g_autoptr(Node) uncovered = tree_lookup_lenient(tree, path, NULL);
        return !uncovered || removal_hide(local, path, error);
    }
    mark_vacated(local, path);
    /* A checkpoint is uncovered with all its files, also those that other nodes had added. */
    return !local_layer_is_contested(local, path, true) ||
           path_flags_clear_below(local->marks, path, MARK_WHITEOUT, error);
}

/*
 * Whoever has removed a folder's local files may remove the folder too, although that has uncovered
 * remote ones: or `rm -r` of an uploaded checkpoint would fail. The stored folder can go with it
 * only if each of its names was removed.
 */
bool edit_remove_folder(Tree *tree, const char *path, bool is_recursive, GError **error)
{
    g_autoptr(Node) node = editable_find(tree, path, error);
    g_autoptr(GPtrArray) entries = node ? tree_list_known(tree, path, error) : NULL;
    if (!entries)
        return false;
    LocalLayer *local = tree_local_layer(tree);
    if (!*local_layer_relative(local, path))
        return fail_errno(error, EBUSY, "%s: is the source that is written to", path);
    g_auto(Removal) removal = removal_new(tree, path);
    bool is_empty = were_all_removed(local, path, entries);
    if (!is_empty && !(removal.was_local && path_flags_get(local->marks, path) & MARK_EMPTIED))
        return fail_not_empty(path, error);
    if ((is_empty && !removal_classify(&removal, tree, true, is_recursive, error)) ||
        (removal.was_local && !remove_local(tree, path, AT_REMOVEDIR, error)) ||
        !removal_finish(&removal, error))
        return false;
    return !removal.was_local || removal.kind == REMOVAL_SHARED ||
           uncover_folder(tree, path, entries->len > 0, error);
}

static bool check_all_local(Tree *tree, const char *path, GError **error)
{
    if (!is_local(tree, path))
        return fail_errno(error, EXDEV, "%s: is not local, so it can be copied but not moved",
                          path);
    struct stat status;
    if (!local_layer_stat(tree_local_layer(tree), path, &status) || !S_ISDIR(status.st_mode))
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
    if (!is_folder || (path_flags_get(tree_local_layer(tree)->marks, path) & MARK_VACATED))
        return true;
    g_autoptr(GPtrArray) entries = tree_list_known(tree, path, error);
    return entries && (entries->len == 0 || fail_not_empty(path, error));
}

static void move_marks(const LocalOp *old, const LocalOp *new)
{
    PathFlags *marks = old->local->marks;
    g_autoptr(GPtrArray) written = path_flags_find(marks, old->path, MARK_WRITTEN);
    for (guint i = 0; i < written->len; i++) {
        const char *rest = (const char *)written->pdata[i] + strlen(old->path);
        g_autofree char *path = g_strconcat(new->path, rest, NULL);
        if (*rest)
            path_flags_change(marks, path, MARK_WRITTEN, 0, NULL);
    }
    forget(old);
}

static bool rename_local(const LocalOp *old, const LocalOp *new, unsigned flags, bool is_folder,
                         GError **error)
{
    LocalLayer *local = old->local;
    local_op_mark_above(old);
    local_op_mark(new, is_folder);
    struct stat status;
    if (!is_folder && local_layer_stat(local, new->path, &status))
        announce_removal(new);
    if (local->hooks.before_rename)
        local->hooks.before_rename(old->relative, local->hooks.data);
    if (renameat2(old->parent, old->name, new->parent, new->name, flags) != 0)
        return local_op_fail(new, error);
    open_files_move(local->open_files, new->path, NULL);
    open_files_move(local->open_files, old->path, new->path);
    move_marks(old, new);
    removal_note_new(local, new->path);
    if (local->hooks.after_rename)
        local->hooks.after_rename(old->relative, new->relative, local->hooks.data);
    path_flags_change(local->marks, new->path, 0, MARK_VACATED, NULL);
    if (is_folder && local_layer_is_contested(local, old->path, true))
        mark_vacated(local, old->path);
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
    bool is_folder = node->kind == ENTRY_DIR;
    g_auto(Removal) removal = removal_new(tree, from);
    g_auto(LocalOp) old = {0}, new = {0};
    return check_target(tree, to, is_folder, error) &&
           removal_classify(&removal, tree, is_folder, false, error) &&
           (is_folder ? check_all_local(tree, from, error)
                      : copy_up(tree, from, node, UINT64_MAX, owner, error)) &&
           local_op_begin(&old, tree_local_layer(tree), from, NULL, error) &&
           local_op_begin_also(&new, &old, to, owner, error) &&
           rename_local(&old, &new, flags, is_folder, error) && removal_finish(&removal, error);
}

int edit_sync_folder(Tree *tree, const char *path)
{
    const LocalLayer *local = tree_local_layer(tree);
    const char *relative = local ? local_layer_relative(local, path) : NULL;
    if (!relative)
        return 0;
    int fd =
        openat(local->folder_fd, *relative ? relative : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : errno;
    int failure = fsync(fd) == 0 ? 0 : errno;
    close(fd);
    return failure;
}

GPtrArray *edit_find_hidden(Tree *tree, const char *path)
{
    PathFlags *marks = tree_local_layer(tree)->marks;
    GPtrArray *paths = path_flags_find(marks, path, MARK_WHITEOUT);
    if (path_flags_hide(marks, path) && !(path_flags_get(marks, path) & MARK_WHITEOUT))
        g_ptr_array_insert(paths, 0, g_strdup(path));
    return paths;
}

bool edit_unhide(Tree *tree, const char *path, GError **error)
{
    PathFlags *marks = tree_local_layer(tree)->marks;
    return path_flags_clear_below(marks, path, MARK_WHITEOUT | MARK_SHOWN | MARK_ROTATED, error) &&
           path_flags_change(marks, path, 0, MARK_WHITEOUT | MARK_ROTATED, error) &&
           (!path_flags_hide(marks, path) || path_flags_change(marks, path, MARK_SHOWN, 0, error));
}
