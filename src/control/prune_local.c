#include "control/prune_local.h"

#include "base/path.h"
#include "tree/local_layer.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#define OPEN_FOLDERS 16

/* A folder cannot be opened for writing, so a read lock on it is in nobody's way. */
int prune_local_forbid(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
    return fd;
}

static bool is_uploaded_from(const char *folder)
{
    struct flock lock = {.l_type = F_WRLCK};
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_locked = fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    if (fd >= 0)
        close(fd);
    g_autofree char *state = local_layer_choose_state(NULL, folder);
    g_autofree char *uploads = g_build_filename(state, "upload", NULL);
    return is_locked || g_file_test(uploads, G_FILE_TEST_IS_DIR);
}

bool prune_local_check(const char *run, GError **error)
{
    g_autofree char *folder = g_strdup(run);
    for (char *end = folder + strlen(folder); end > folder; end = strrchr(folder, '/')) {
        *end = '\0';
        if (is_uploaded_from(folder))
            return fail(error, CKPT_ERROR_USAGE,
                        "%s: is the local folder of a mount with --upload, and may hold saves that "
                        "the store lacks; prune through that mount, or use --keep-local",
                        folder);
    }
    return true;
}

static int remove_one(const char *path, G_GNUC_UNUSED const struct stat *status,
                      G_GNUC_UNUSED int kind, G_GNUC_UNUSED struct FTW *position)
{
    return remove(path);
}

static bool fail_to_delete(const char *path, int number, GError **error)
{
    return fail(error, number == EACCES || number == EPERM ? CKPT_ERROR_DENIED : CKPT_ERROR_IO,
                "%s: %s; see that you may delete all of it", path, g_strerror(number));
}

bool prune_remove_all(const char *path, GError **error)
{
    return nftw(path, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0 ||
           fail_to_delete(path, errno, error);
}

bool prune_local_delete(const char *path, GError **error)
{
    if (unlink(path) == 0)
        return true;
    if (errno != EISDIR)
        return fail_to_delete(path, errno, error);
    g_autofree char *run = path_parent(path);
    g_autofree char *aside = g_strconcat(run, "/.tmp-ckptfs-XXXXXX", NULL);
    if (!g_mkdtemp(aside))
        return fail_to_delete(path, errno, error);
    if (rename(path, aside) == 0)
        return prune_remove_all(aside, error);
    int number = errno;
    rmdir(aside);
    return fail_to_delete(path, number, error);
}
