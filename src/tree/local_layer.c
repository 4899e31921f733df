#include "tree/local_layer_private.h"

#include "base/path.h"
#include "base/text.h"
#include "checkpoint/name.h"
#include "store/local/dir.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

/* A daemon holds its lock for a moment after it has been unmounted; longer if it was uploading. */
#define LOCK_TIMEOUT (5 * G_TIME_SPAN_SECOND)
#define TAKEOVER_TIMEOUT (2 * G_TIME_SPAN_MINUTE)

/* The one byte of the lock file. */
typedef enum { STATE_IN_USE = 'u', STATE_OFFERED = 'o', STATE_WANTED = 'w' } LockState;

static LockState read_state(const LocalLayer *local)
{
    char byte;
    return pread(local->lock_fd, &byte, 1, 0) == 1 ? (LockState)byte : STATE_IN_USE;
}

static void write_state(const LocalLayer *local, LockState state)
{
    if (pwrite(local->lock_fd, &(char){(char)state}, 1, 0) != 1)
        g_debug("%s: %s", local->state_folder, g_strerror(errno));
}

void local_layer_offer_state(LocalLayer *local)
{
    write_state(local, STATE_OFFERED);
}

bool local_layer_state_is_wanted(const LocalLayer *local)
{
    return read_state(local) == STATE_WANTED;
}

unsigned local_layer_changes(const LocalLayer *local)
{
    return local->changes;
}

void local_layer_end_vacancies(LocalLayer *local)
{
    vacancies_end(local->vacancies, NULL);
}

const char *local_layer_folder(const LocalLayer *local)
{
    return local->folder;
}

const char *local_layer_prefix(const LocalLayer *local)
{
    return local->prefix;
}

const char *local_layer_state_folder(const LocalLayer *local)
{
    return local->state_folder;
}

const RunOptions *local_layer_options_for(const LocalLayer *local, const char *path)
{
    g_autofree char *folder = path_parent(path);
    return known_settings_in(local->settings, folder);
}

char *local_layer_choose_state(const char *given, const char *folder)
{
    if (given)
        return g_canonicalize_filename(given, NULL);
    g_autofree char *digest = text_digest(folder, strlen(folder));
    return g_build_filename(g_get_user_state_dir(), "ckptfs", digest, NULL);
}

static bool lock_state_folder(LocalLayer *local, GError **error)
{
    const char *state = local->state_folder;
    if (local_is_excluded(state))
        return fail(error, CKPT_ERROR_USAGE, "%s: lies in the mount; choose another --state-dir",
                    state);
    g_autofree char *path = g_build_filename(state, "lock", NULL);
    if (g_mkdir_with_parents(state, 0700) == 0)
        local->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (local->lock_fd < 0)
        return fail(error, CKPT_ERROR_USAGE, "%s: %s; give --state-dir a folder that you can write",
                    state, g_strerror(errno));
    gint64 end = g_get_monotonic_time() + LOCK_TIMEOUT;
    while (flock(local->lock_fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (read_state(local) == STATE_OFFERED) {
            write_state(local, STATE_WANTED);
            end = g_get_monotonic_time() + TAKEOVER_TIMEOUT;
        }
        if (g_get_monotonic_time() > end)
            return fail(error, CKPT_ERROR_USAGE,
                        "%s: another writable mount uses it; unmount that, or choose another "
                        "--state-dir",
                        state);
        g_usleep(20 * G_TIME_SPAN_MILLISECOND);
    }
    write_state(local, STATE_IN_USE);
    return true;
}

const char *local_layer_relative(const LocalLayer *local, const char *path)
{
    if (*local->prefix && !path_is_within(path, local->prefix))
        return NULL;
    path += strlen(local->prefix);
    return path + (*path == '/');
}

bool local_layer_stat(const LocalLayer *local, const char *path, struct stat *status)
{
    const char *relative = local_layer_relative(local, path);
    return relative &&
           fstatat(local->folder_fd, relative, status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
}

static bool is_local(const char *path, void *local)
{
    struct stat status;
    return local_layer_stat(local, path, &status);
}

LocalLayer *local_layer_open(const Source *source, const TreeOptions *options, GError **error)
{
    const char *folder = source->store->name;
    if (!source->store->local)
        return fail_null(
            error, CKPT_ERROR_USAGE,
            "%s: --writable writes to the first source; put a local folder before this one",
            folder);
    g_autoptr(LocalLayer) local = g_new(LocalLayer, 1);
    *local = (LocalLayer){.folder = folder,
                          .prefix = source->name,
                          .state_folder = local_layer_choose_state(options->state_dir, folder),
                          .lock_fd = -1,
                          .source = source,
                          .vacancies = vacancies_new(),
                          .open_files = open_files_new()};
    g_rw_lock_init(&local->lock);
    local->folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (local->folder_fd < 0 || access(folder, W_OK) != 0)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s: %s; with --writable the first source must be a folder that you can "
                         "write",
                         folder, g_strerror(errno));
    if (!lock_state_folder(local, error))
        return NULL;
    g_autofree char *settings = g_build_filename(local->state_folder, "settings", NULL);
    if (!(local->settings = known_settings_open(settings, &options->run, error)))
        return NULL;
    g_autofree char *file = g_build_filename(local->state_folder, "marks", NULL);
    local->marks = path_flags_open(file, is_local, local, error);
    return local->marks ? g_steal_pointer(&local) : NULL;
}

void local_layer_close(LocalLayer *local)
{
    g_clear_pointer(&local->settings, known_settings_free);
    g_clear_pointer(&local->marks, path_flags_free);
    open_files_free(local->open_files);
    vacancies_free(local->vacancies);
    g_rw_lock_clear(&local->lock);
    if (local->folder_fd >= 0)
        close(local->folder_fd);
    if (local->lock_fd >= 0)
        close(local->lock_fd);
    g_free(local->state_folder);
    g_free(local);
}

bool local_layer_is_contested(const LocalLayer *local, const char *path, bool is_folder)
{
    g_auto(Name) name;
    name_parse(path_base_name(path), is_folder, local_layer_options_for(local, path)->pattern,
               &name);
    return name.role != ROLE_NONE;
}

static bool is_settled(LocalLayer *local, const char *path, bool is_folder)
{
    return path_flags_get(local->marks, path) & MARK_WRITTEN ||
           !local_layer_is_contested(local, path, is_folder);
}

Node *local_layer_find(LocalLayer *local, const char *path)
{
    const char *relative = local_layer_relative(local, path);
    g_autofree char *absolute = g_build_filename(local->folder, relative, NULL);
    struct stat status;
    if (!relative || local_is_excluded(absolute) || !local_layer_stat(local, path, &status) ||
        !(S_ISDIR(status.st_mode) || (S_ISREG(status.st_mode) && is_settled(local, path, false))))
        return NULL;
    g_autofree char *above = g_strdup(path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        if (!is_settled(local, above, true))
            return NULL;
    }
    return node_new_local(absolute, &status);
}

bool local_layer_is_open(LocalLayer *local, const char *path)
{
    g_autofree char *full = g_build_filename(local->prefix, path, NULL);
    return open_files_cover(local->open_files, full);
}

void local_layer_set_hooks(LocalLayer *local, const LocalLayerHooks *hooks)
{
    local_layer_pause(local);
    local->hooks = hooks ? *hooks : (LocalLayerHooks){0};
    local_layer_resume(local);
}

void local_layer_pause(LocalLayer *local)
{
    g_rw_lock_writer_lock(&local->lock);
    local->generation++;
}

void local_layer_resume(LocalLayer *local)
{
    source_expire(local->source);
    local->generation++;
    g_rw_lock_writer_unlock(&local->lock);
}

unsigned local_layer_generation(LocalLayer *local)
{
    unsigned generation = local->generation;
    if (generation % 2 == 0)
        return generation;
    /* During a pause the caller cannot be holding the lock. */
    g_autoptr(GRWLockReaderLocker) locker = g_rw_lock_reader_locker_new(&local->lock);
    return local->generation;
}

bool local_layer_mark_written(LocalLayer *local, const char *path, GError **error)
{
    g_autofree char *full = path_join(local->prefix, path);
    return path_flags_change(local->marks, full, MARK_WRITTEN, 0, error);
}

bool local_layer_before_lookup(LocalLayer *local, const char *path, LookupUse use,
                               const LookupPlan *plan, GError **error)
{
    const char *relative = local ? local_layer_relative(local, path) : NULL;
    return !relative || !local->hooks.before_lookup ||
           local->hooks.before_lookup(relative, use, plan, local->hooks.data, error);
}

bool local_layer_uncover(LocalLayer *local, const char *path, GError **error)
{
    g_autofree char *full = g_build_filename(local->prefix, path, NULL);
    PathFlags *marks = local->marks;
    return path_flags_clear_below(marks, full, MARK_WRITTEN | MARK_WHITEOUT, error) &&
           path_flags_change(marks, full, 0, MARK_WRITTEN | MARK_WHITEOUT, error) &&
           (!path_flags_hide(marks, full) || path_flags_change(marks, full, MARK_SHOWN, 0, error));
}
