#include "write/local_op.h"

#include "archive/archive.h"
#include "base/log.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

bool change_fail(const Change *change, GError **error)
{
    int number = errno == ENOENT ? ESTALE : errno;
    return fail_errno(error, number, "%s/%s: %s", change->writer->folder, change->relative,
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

void change_give(const Change *change, const Owner *owner)
{
    give(change->parent, change->name, owner);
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

static bool reach(Change *change, const char *path, const Owner *maker, GError **error)
{
    change->path = path;
    change->relative = writer_relative(change->writer, path);
    change->name = *change->relative ? path_base_name(path) : ".";
    if (maker)
        change_mark_above(change);
    g_auto(GStrv) names = g_strsplit(change->relative, "/", -1);
    change->parent = fcntl(change->writer->folder_fd, F_DUPFD_CLOEXEC, 0);
    for (char **name = names; change->parent >= 0 && *name && name[1]; name++)
        change->parent = descend(change->parent, *name, maker);
    return change->parent >= 0 || change_fail(change, error);
}

bool change_begin(Change *change, Writer *writer, const char *path, const Owner *maker,
                  GError **error)
{
    g_rw_lock_reader_lock(&writer->lock);
    *change = (Change){.writer = writer, .holds_lock = true};
    return reach(change, path, maker, error);
}

bool change_begin_also(Change *change, const Change *first, const char *path, const Owner *maker,
                       GError **error)
{
    *change = (Change){.writer = first->writer};
    return reach(change, path, maker, error);
}

void change_end(Change *change)
{
    Writer *writer = change->writer;
    if (!writer)
        return;
    listing_cache_expire(writer->watch);
    if (change->parent >= 0)
        close(change->parent);
    if (change->holds_lock)
        g_rw_lock_reader_unlock(&writer->lock);
}

/* A full disk must not keep anyone from making room, so a mark that is not stored is only logged.
 */
static void mark(Writer *writer, const char *path)
{
    g_autoptr(GError) failure = NULL;
    if (!path_flags_change(writer->marks, path, MARK_WRITTEN, 0, &failure))
        log_warning("%s", failure->message);
}

void change_mark_above(const Change *change)
{
    g_autofree char *above = g_strdup(change->path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        if (writer_is_contested(change->writer, above, true))
            mark(change->writer, above);
    }
}

void change_mark(const Change *change, bool is_folder)
{
    if (is_folder || archive_stem_length(change->name) ||
        writer_is_contested(change->writer, change->path, false))
        mark(change->writer, change->path);
}

Node *change_result(const Change *change, GError **error)
{
    struct stat status;
    if (fstatat(change->parent, change->name, &status, AT_SYMLINK_NOFOLLOW) != 0) {
        change_fail(change, error);
        return NULL;
    }
    g_autofree char *absolute = g_build_filename(change->writer->folder, change->relative, NULL);
    if (!S_ISLNK(status.st_mode))
        return node_new_local(absolute, &status);
    g_autofree char *target = g_file_read_link(absolute, error);
    return target ? node_new_link(change->name, target, 0) : NULL;
}
