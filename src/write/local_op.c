#include "write/local_op.h"

#include "archive/archive.h"
#include "base/log.h"
#include "base/path.h"
#include "write/removal.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

bool local_op_fail(const LocalOp *op, GError **error)
{
    int number = errno == ENOENT ? ESTALE : errno;
    return fail_errno(error, number, "%s/%s: %s", op->local->folder, op->relative,
                      g_strerror(errno));
}

static void give(int parent, const char *name, const Owner *owner)
{
    struct stat above;
    if (geteuid() != 0 || fstat(parent, &above) != 0 || (!owner->uid && !owner->gid))
        return;
    gid_t gid = above.st_mode & S_ISGID ? above.st_gid : owner->gid;
    if (fchownat(parent, name, owner->uid, gid, AT_SYMLINK_NOFOLLOW) != 0)
        log_warning("%s: cannot be given to its maker: %s", name, g_strerror(errno));
}

void local_op_give(const LocalOp *op, const Owner *owner)
{
    give(op->parent, op->name, owner);
}

/* Closes `parent`. */
static int descend(int parent, const char *name, const Owner *maker)
{
    if (maker && mkdirat(parent, name, 0777) == 0)
        give(parent, name, maker);
    int failure = maker && errno != EEXIST ? errno : 0;
    int fd = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    failure = errno == ENOENT && failure ? failure : errno;
    close(parent);
    errno = failure;
    return fd;
}

static bool reach(LocalOp *op, const char *path, const Owner *maker, GError **error)
{
    op->path = path;
    op->relative = local_layer_relative(op->local, path);
    op->name = *op->relative ? path_base_name(path) : ".";
    op->is_on_settings = g_str_equal(op->name, SETTINGS_NAME);
    if (maker)
        local_op_mark_above(op);
    g_auto(GStrv) names = g_strsplit(op->relative, "/", -1);
    op->parent = fcntl(op->local->folder_fd, F_DUPFD_CLOEXEC, 0);
    for (char **name = names; op->parent >= 0 && *name && name[1]; name++)
        op->parent = descend(op->parent, *name, maker);
    return op->parent >= 0 || local_op_fail(op, error);
}

bool local_op_begin(LocalOp *op, LocalLayer *local, const char *path, const Owner *maker,
                    GError **error)
{
    g_rw_lock_reader_lock(&local->lock);
    *op = (LocalOp){.local = local, .holds_lock = true};
    return reach(op, path, maker, error);
}

bool local_op_begin_also(LocalOp *op, const LocalOp *first, const char *path, const Owner *maker,
                         GError **error)
{
    *op = (LocalOp){.local = first->local};
    return reach(op, path, maker, error);
}

void local_op_end(LocalOp *op)
{
    LocalLayer *local = op->local;
    if (!local)
        return;
    if (op->is_on_settings)
        local->settings_changed = g_get_monotonic_time();
    source_expire(local->source);
    local->changes++;
    if (op->parent >= 0)
        close(op->parent);
    if (op->holds_lock)
        g_rw_lock_reader_unlock(&local->lock);
}

/* A full disk must not keep anyone from making room, so a mark that is not stored is only logged.
 */
static void mark(LocalLayer *local, const char *path)
{
    g_autoptr(GError) failure = NULL;
    if (!path_flags_change(local->marks, path, MARK_WRITTEN, 0, &failure))
        log_warning("%s", failure->message);
}

void local_op_mark_above(const LocalOp *op)
{
    g_autofree char *above = g_strdup(op->path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        if (local_layer_is_contested(op->local, above, true))
            mark(op->local, above);
    }
}

void local_op_mark(const LocalOp *op, bool is_folder)
{
    if (is_folder || archive_stem_length(op->name) ||
        local_layer_is_contested(op->local, op->path, false))
        mark(op->local, op->path);
}

void local_op_report(const LocalOp *op, WriteKind kind)
{
    const LocalLayerHooks *hooks = &op->local->hooks;
    if (kind == WRITE_ANEW || kind == WRITE_FOLDER)
        removal_note_new(op->local, op->path);
    if (hooks->after_write)
        hooks->after_write(op->relative, kind, hooks->data);
}

Node *local_op_result(const LocalOp *op, GError **error)
{
    struct stat status;
    if (fstatat(op->parent, op->name, &status, AT_SYMLINK_NOFOLLOW) != 0) {
        local_op_fail(op, error);
        return NULL;
    }
    g_autofree char *absolute = g_build_filename(op->local->folder, op->relative, NULL);
    if (!S_ISLNK(status.st_mode))
        return node_new_local(absolute, &status);
    g_autofree char *target = g_file_read_link(absolute, error);
    return target ? node_new_link(op->name, target, 0) : NULL;
}
