#include "upload/local/unit.h"

#include "base/path.h"
#include "base/text.h"
#include "base/time.h"
#include "checkpoint/name.h"
#include "saves/record_names.h"
#include "store/local/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/vfs.h>
#include <unistd.h>

#define ZFS_MAGIC 0x2fc12fc1

int64_t upload_file_mtime(const UploadFile *file)
{
    return nanoseconds(&file->status.st_mtim);
}

int64_t upload_file_ctime(const UploadFile *file)
{
    return nanoseconds(&file->status.st_ctim);
}

static void file_free(void *data)
{
    UploadFile *file = data;
    g_free(file->path);
    g_free(file->file);
    g_free(file);
}

static void note(char **field, const char *path)
{
    if (!*field)
        *field = g_strdup(path);
}

static bool add_file(UploadUnit *unit, const char *path, Dir *parent, const Entry *entry,
                     const char *bounds, GError **error)
{
    g_autofree char *file = g_build_filename(parent->name, entry->name, NULL);
    char real[PATH_MAX];
    if (entry->link &&
        (entry->kind != ENTRY_FILE || !realpath(file, real) || !path_is_within(real, bounds))) {
        note(&unit->stray, path);
        return true;
    }
    UploadFile found = {.is_link = entry->link != NULL};
    if (stat(file, &found.status) != 0 && errno != ENOENT) {
        error_set_errno(error, errno, file);
        return false;
    }
    if (!S_ISREG(found.status.st_mode))
        return true;
    found.path = g_strdup(path);
    found.file = g_strdup(entry->link ? real : file);
    local_content_version(&found.status, found.stamp);
    g_ptr_array_add(unit->files, g_memdup2(&found, sizeof found));
    return true;
}

bool path_is_excluded(const GPtrArray *globs, const char *path)
{
    g_autofree char *above = globs && globs->len ? g_strdup(path) : NULL;
    for (char *end = above ? above + strlen(above) : NULL; end; end = strrchr(above, '/')) {
        *end = '\0';
        for (guint i = 0; i < globs->len; i++) {
            const char *given = globs->pdata[i];
            g_autofree char *glob = g_strndup(given, strlen(given) - g_str_has_suffix(given, "/"));
            if (fnmatch(glob + (*glob == '/'), strchr(glob, '/') ? above : path_base_name(above),
                        FNM_PATHNAME) == 0)
                return true;
        }
    }
    return false;
}

bool paths_are_twins(const char *one, const char *other)
{
    for (;; one++, other++) {
        if (g_ascii_isdigit(*one) && g_ascii_isdigit(*other)) {
            one += strspn(one, "0123456789");
            other += strspn(other, "0123456789");
        }
        if (*one != *other || !*one)
            return *one == *other;
    }
}

static bool add_entry(UploadUnit *unit, const char *path, Dir *parent, const Entry *entry,
                      const char *bounds, const GPtrArray *excluded, GError **error)
{
    if (path_is_excluded(excluded, path) || g_str_has_prefix(entry->name, RECORDS_FOLDER)) {
        unit->has_excluded = true;
        return true;
    }
    if (file_role(entry->name) == FILE_TEMPORARY) {
        note(&unit->unfinished, path);
        return true;
    }
    if (entry->kind != ENTRY_DIR || entry->link)
        return add_file(unit, path, parent, entry, bounds, error);
    g_autoptr(Dir) dir = dir_open_dir(parent, entry);
    g_autoptr(Listing) listing = dir_list(dir, error);
    for (size_t i = 0; listing && i < listing->count; i++) {
        g_autofree char *child = g_strconcat(path, "/", listing->entries[i].name, NULL);
        if (!add_entry(unit, child, dir, &listing->entries[i], bounds, excluded, error))
            return false;
    }
    return listing != NULL;
}

UploadUnit *unit_new(UnitKind kind, const char *path, Dir *parent, const Entry *entry,
                     const char *bounds, const GPtrArray *excluded, GError **error)
{
    g_autoptr(UploadUnit) unit = g_new(UploadUnit, 1);
    *unit = (UploadUnit){.kind = kind,
                         .path = g_strdup(path),
                         .parent = dir_ref(parent),
                         .mtime = entry->mtime,
                         .files = g_ptr_array_new_with_free_func(file_free)};
    g_autofree char *stem = file_stem(path);
    for (const char *const *marker = unfinished_markers; *marker && kind != UNIT_LOOSE; marker++) {
        g_autofree char *sibling = g_strconcat(stem, *marker, NULL);
        g_autofree char *file = g_build_filename(parent->name, path_base_name(sibling), NULL);
        if (access(file, F_OK) == 0)
            note(&unit->unfinished, sibling);
    }
    return add_entry(unit, path, parent, entry, bounds, excluded, error) ? g_steal_pointer(&unit)
                                                                         : NULL;
}

void unit_free(UploadUnit *unit)
{
    g_ptr_array_unref(unit->files);
    dir_unref(unit->parent);
    g_free(unit->path);
    g_free(unit->unfinished);
    g_free(unit->stray);
    g_free(unit);
}

const UploadFile *unit_file(const UploadUnit *unit, guint index)
{
    return unit->files->pdata[index];
}

const UploadFile *unit_find(const UploadUnit *unit, const char *path)
{
    for (guint i = 0; i < unit->files->len; i++)
        if (g_str_equal(unit_file(unit, i)->path, path))
            return unit_file(unit, i);
    return NULL;
}

bool unit_equal(const UploadUnit *one, const UploadUnit *other)
{
    bool same = one->files->len == other->files->len;
    for (guint i = 0; same && i < one->files->len; i++)
        same = g_str_equal(unit_file(one, i)->path, unit_file(other, i)->path) &&
               g_str_equal(unit_file(one, i)->stamp, unit_file(other, i)->stamp);
    return same;
}

char *unit_tar_path(const char *path)
{
    return g_strconcat(path, ".tar", NULL);
}

const char *unit_relative(const UploadUnit *unit, const UploadFile *file)
{
    return path_within(file->path, unit->path);
}

typedef struct {
    Blob base;
    int fd;
} StartBlob;

static bool start_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    return pread(((StartBlob *)self)->fd, buf, len, (off_t)offset) == (ssize_t)len ||
           fail(error, CKPT_ERROR_STALE, "%s: changed during its upload, and goes again",
                self->name);
}

static void start_close(Blob *self)
{
    close(((StartBlob *)self)->fd);
}

Blob *upload_file_open_start(const UploadFile *file, GError **error)
{
    static const BlobOps ops = {.read = start_read, .destroy = start_close};
    int fd = open(file->file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        error_set_errno(error, errno, file->path);
        return NULL;
    }
    StartBlob *blob =
        blob_new(sizeof *blob, &ops, (uint64_t)file->status.st_size, file->path, NULL);
    blob->fd = fd;
    return &blob->base;
}

Blob *upload_file_open(const UploadFile *file, GError **error)
{
    return local_blob_open(file->file, file->path, &file->status, error);
}

/* A network filesystem refuses leases for reasons of its own. */
static bool has_plain_leases(int fd)
{
    static const uint32_t types[] = {
        EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC,
        F2FS_SUPER_MAGIC, TMPFS_MAGIC,     ZFS_MAGIC};
    struct statfs status = {0};
    fstatfs(fd, &status);
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if ((uint32_t)status.f_type == types[i])
            return true;
    return false;
}

/*
 * The kernel grants a read lease only on a file that has no writer. One that comes in the moment
 * before the close is announced by a signal, so that is made one which is ignored.
 */
bool upload_file_is_written(const UploadFile *file)
{
    int fd = open(file->file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool is_written = has_plain_leases(fd) && fcntl(fd, F_SETSIG, SIGURG) == 0 &&
                      fcntl(fd, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
    close(fd);
    return is_written;
}
