#include "tree/local_layer_private.h"

#include "base/path.h"
#include "base/text.h"
#include "checkpoint/name.h"
#include "store/local/dir.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

/* A daemon holds its lock for a moment after it has been unmounted. */
#define LOCK_PATIENCE (5 * G_TIME_SPAN_SECOND)

const char *writer_folder(const Writer *writer)
{
    return writer->folder;
}

const char *writer_prefix(const Writer *writer)
{
    return writer->prefix;
}

const char *writer_state_folder(const Writer *writer)
{
    return writer->state_folder;
}

static char *choose_state_folder(const char *given, const char *folder)
{
    if (given)
        return g_canonicalize_filename(given, NULL);
    g_autofree char *digest = text_digest(folder, strlen(folder));
    return g_build_filename(g_get_user_state_dir(), "ckptfs", digest, NULL);
}

static bool lock_state_folder(Writer *writer, GError **error)
{
    const char *state = writer->state_folder;
    if (local_is_excluded(state))
        return fail(error, CKPT_ERROR_USAGE, "%s: lies in the mount; choose another --state-dir",
                    state);
    g_autofree char *path = g_build_filename(state, "lock", NULL);
    if (g_mkdir_with_parents(state, 0700) == 0)
        writer->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (writer->lock_fd < 0)
        return fail(error, CKPT_ERROR_USAGE, "%s: %s; give --state-dir a folder that you can write",
                    state, g_strerror(errno));
    gint64 end = g_get_monotonic_time() + LOCK_PATIENCE;
    while (flock(writer->lock_fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (g_get_monotonic_time() > end)
            return fail(error, CKPT_ERROR_USAGE,
                        "%s: another writable mount uses it; unmount that, or choose another "
                        "--state-dir",
                        state);
        g_usleep(20 * G_TIME_SPAN_MILLISECOND);
    }
    return true;
}

const char *writer_relative(const Writer *writer, const char *path)
{
    if (*writer->prefix && !path_is_within(path, writer->prefix))
        return NULL;
    path += strlen(writer->prefix);
    return path + (*path == '/');
}

bool writer_stat(const Writer *writer, const char *path, struct stat *status)
{
    const char *relative = writer_relative(writer, path);
    return relative &&
           fstatat(writer->folder_fd, relative, status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
}

static bool is_local(const char *path, void *writer)
{
    struct stat status;
    return writer_stat(writer, path, &status);
}

Writer *writer_open(const char *folder, const char *prefix, ListingCache *watch,
                    const TreeOptions *options, GError **error)
{
    g_autoptr(Writer) writer = g_new(Writer, 1);
    *writer = (Writer){.folder = g_strdup(folder),
                       .prefix = g_strdup(prefix),
                       .state_folder = choose_state_folder(options->state_dir, folder),
                       .lock_fd = -1,
                       .pattern = options->run.pattern,
                       .watch = watch,
                       .leases = open_files_new()};
    g_rw_lock_init(&writer->lock);
    writer->folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (writer->folder_fd < 0 || access(folder, W_OK) != 0)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s: %s; with --writable the first source must be a folder that you can "
                         "write",
                         folder, g_strerror(errno));
    if (!lock_state_folder(writer, error))
        return NULL;
    g_autofree char *file = g_build_filename(writer->state_folder, "marks", NULL);
    writer->marks = path_flags_open(file, is_local, writer, error);
    return writer->marks ? g_steal_pointer(&writer) : NULL;
}

void writer_close(Writer *writer)
{
    g_clear_pointer(&writer->marks, path_flags_free);
    open_files_free(writer->leases);
    g_rw_lock_clear(&writer->lock);
    if (writer->folder_fd >= 0)
        close(writer->folder_fd);
    if (writer->lock_fd >= 0)
        close(writer->lock_fd);
    g_free(writer->folder);
    g_free(writer->prefix);
    g_free(writer->state_folder);
    g_free(writer);
}

bool writer_is_contested(const Writer *writer, const char *path, bool is_folder)
{
    g_auto(Name) name;
    name_parse(path_base_name(path), is_folder, writer->pattern, &name);
    return name.role != ROLE_NONE;
}

static bool is_settled(Writer *writer, const char *path, bool is_folder)
{
    return path_flags_get(writer->marks, path) & MARK_WRITTEN ||
           !writer_is_contested(writer, path, is_folder);
}

Node *writer_find(Writer *writer, const char *path)
{
    const char *relative = writer_relative(writer, path);
    g_autofree char *absolute = g_build_filename(writer->folder, relative, NULL);
    struct stat status;
    if (!relative || local_is_excluded(absolute) || !writer_stat(writer, path, &status) ||
        !(S_ISDIR(status.st_mode) || (S_ISREG(status.st_mode) && is_settled(writer, path, false))))
        return NULL;
    g_autofree char *above = g_strdup(path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        if (!is_settled(writer, above, true))
            return NULL;
    }
    return node_new_local(absolute, &status);
}

bool writer_is_open(Writer *writer, const char *path)
{
    g_autofree char *full = g_build_filename(writer->prefix, path, NULL);
    return open_files_cover(writer->leases, full);
}

void writer_set_hooks(Writer *writer, const WriterHooks *hooks)
{
    writer_pause(writer);
    writer->hooks = hooks ? *hooks : (WriterHooks){0};
    writer_resume(writer);
}

void writer_pause(Writer *writer)
{
    g_rw_lock_writer_lock(&writer->lock);
    writer->era++;
}

void writer_resume(Writer *writer)
{
    listing_cache_expire(writer->watch);
    writer->era++;
    g_rw_lock_writer_unlock(&writer->lock);
}

unsigned writer_era(Writer *writer)
{
    unsigned era = writer->era;
    if (era % 2 == 0)
        return era;
    /* During a pause the caller cannot be holding the lock. */
    g_autoptr(GRWLockReaderLocker) locker = g_rw_lock_reader_locker_new(&writer->lock);
    return writer->era;
}

bool writer_uncover(Writer *writer, const char *path, GError **error)
{
    g_autofree char *full = g_build_filename(writer->prefix, path, NULL);
    PathFlags *marks = writer->marks;
    return path_flags_clear_below(marks, full, MARK_WRITTEN | MARK_HIDDEN, error) &&
           path_flags_change(marks, full, 0, MARK_WRITTEN | MARK_HIDDEN, error) &&
           (!path_flags_hide(marks, full) || path_flags_change(marks, full, MARK_SHOWN, 0, error));
}
