#include "cli/commands/get_staging.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#define OPEN_FOLDERS 16

struct Staging {
    char *destination, *parent;
    char *work; /* A private folder, named so that no run takes it for a checkpoint. */
    char *path; /* In it. */
    bool is_folder, replaces;
};

bool staging_fail(const Staging *staging, GError **error)
{
    return fail(error, errno == EACCES || errno == EPERM ? CKPT_ERROR_DENIED : CKPT_ERROR_IO,
                "%s: cannot be written (%s); choose an --output in a folder that you can write and "
                "that has room",
                staging->destination, g_strerror(errno));
}

static bool is_empty(const char *folder)
{
    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    return dir && !g_dir_read_name(dir);
}

static bool check_free(const Staging *staging, GError **error)
{
    struct stat there, above;
    const char *path = staging->destination;
    if (lstat(path, &there) != 0)
        return true;
    if (!staging->is_folder && !S_ISDIR(there.st_mode)) {
        if (!S_ISREG(there.st_mode) && !S_ISLNK(there.st_mode))
            return fail(error, CKPT_ERROR_USAGE, "%s: is a special file; choose another --output",
                        path);
        return staging->replaces ||
               fail(error, CKPT_ERROR_USAGE, "%s: exists; choose another --output, or add --force",
                    path);
    }
    bool is_mountpoint = stat(staging->parent, &above) == 0 && above.st_dev != there.st_dev;
    if (staging->is_folder && S_ISDIR(there.st_mode) && !is_mountpoint && is_empty(path))
        return true;
    return fail(error, CKPT_ERROR_USAGE,
                "%s: exists; give the name that the copy is to have, not the folder to put it in",
                path);
}

Staging *staging_new(const char *destination, bool is_folder, bool replaces, GError **error)
{
    g_autoptr(Staging) staging = g_new(Staging, 1);
    *staging = (Staging){.destination = g_strdup(destination),
                         .parent = g_path_get_dirname(destination),
                         .is_folder = is_folder,
                         .replaces = replaces && !is_folder};
    if (!check_free(staging, error))
        return NULL;
    g_autofree char *work = g_build_filename(staging->parent, ".tmp-ckptfs-XXXXXX", NULL);
    if (g_mkdir_with_parents(staging->parent, 0777) != 0 || !g_mkdtemp(work)) {
        staging_fail(staging, error);
        return NULL;
    }
    staging->work = g_steal_pointer(&work);
    staging->path = g_build_filename(staging->work, "part", NULL);
    return g_steal_pointer(&staging);
}

static int remove_one(const char *path, G_GNUC_UNUSED const struct stat *status,
                      G_GNUC_UNUSED int kind, G_GNUC_UNUSED struct FTW *place)
{
    remove(path);
    return 0;
}

void staging_free(Staging *staging)
{
    if (staging->work)
        nftw(staging->work, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    g_free(staging->destination);
    g_free(staging->parent);
    g_free(staging->work);
    g_free(staging->path);
    g_free(staging);
}

const char *staging_path(const Staging *staging)
{
    return staging->path;
}

bool staging_commit(Staging *staging, GError **error)
{
    const char *from = staging->path, *to = staging->destination;
    /* A folder replaces only an empty one in any case. */
    unsigned flags = staging->is_folder || staging->replaces ? 0 : RENAME_NOREPLACE;
    int status = renameat2(AT_FDCWD, from, AT_FDCWD, to, flags);
    if (status != 0 && errno == EINVAL && flags) /* NFS has no such flag. */
        status = link(from, to);
    if (status != 0 && (errno == EEXIST || errno == ENOTEMPTY))
        return fail(error, CKPT_ERROR_USAGE,
                    "%s: appeared meanwhile; use it, or choose another --output", to);
    if (status != 0)
        return staging_fail(staging, error);
    int parent = open(staging->parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent >= 0) {
        fsync(parent);
        close(parent);
    }
    return true;
}
