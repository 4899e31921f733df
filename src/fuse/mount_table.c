#include "fuse/mount_table.h"

#include <errno.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#define MAX_LINKS 40

char *mountpoint_locate(const char *given)
{
    char real[PATH_MAX];
    if (realpath(given, real))
        return g_strdup(real);
    char *path = g_canonicalize_filename(given, NULL);
    for (int links = 0;; links++) {
        g_autofree char *parent = g_path_get_dirname(path), *name = g_path_get_basename(path);
        if (links == MAX_LINKS || !realpath(parent, real))
            return path;
        g_autofree char *target = g_file_read_link(path, NULL);
        g_free(path);
        path = g_canonicalize_filename(target ? target : name, real);
        if (!target)
            return path;
    }
}

enum { FIELD_DEVICE = 2, FIELD_PATH = 4, FIELD_REST, FIELD_COUNT };

/* The fields of the topmost mount there, if that is a ckptfs. */
static char **find_row(const char *mountpoint)
{
    g_autofree char *table = NULL;
    g_file_get_contents("/proc/self/mountinfo", &table, NULL, NULL);
    g_auto(GStrv) rows = g_strsplit(table ? table : "", "\n", -1);
    for (guint i = g_strv_length(rows); i-- > 0;) {
        g_auto(GStrv) fields = g_strsplit(rows[i], " ", FIELD_COUNT);
        g_autofree char *path =
            g_strv_length(fields) == FIELD_COUNT ? g_strcompress(fields[FIELD_PATH]) : NULL;
        if (g_strcmp0(path, mountpoint) == 0)
            return strstr(fields[FIELD_REST], " - fuse.ckptfs ") ? g_steal_pointer(&fields) : NULL;
    }
    return NULL;
}

char *mountpoint_device(const char *mountpoint)
{
    g_auto(GStrv) fields = find_row(mountpoint);
    return fields ? g_strdup(fields[FIELD_DEVICE]) : NULL;
}

bool mountpoint_owner(const char *mountpoint, uid_t *uid, gid_t *gid)
{
    g_auto(GStrv) fields = find_row(mountpoint);
    const char *user = fields ? g_strrstr(fields[FIELD_REST], ",user_id=") : NULL;
    const char *group = fields ? g_strrstr(fields[FIELD_REST], ",group_id=") : NULL;
    if (!user || !group)
        return false;
    *uid = (uid_t)g_ascii_strtoull(strchr(user, '=') + 1, NULL, 10);
    *gid = (gid_t)g_ascii_strtoull(strchr(group, '=') + 1, NULL, 10);
    return true;
}

/* Unlike stat(), statfs() is never answered from the kernel's cache. */
bool mountpoint_is_dead(const char *mountpoint)
{
    return statfs(mountpoint, &(struct statfs){0}) != 0 &&
           (errno == ENOTCONN || errno == ECONNABORTED);
}

static bool fail_to_detach(const char *mountpoint, int number, const char *cause, GError **error)
{
    return fail_errno(error, number, "%s: cannot be unmounted: %s", mountpoint, cause);
}

bool mountpoint_detach(const char *mountpoint, bool is_lazy, GError **error)
{
    if (umount2(mountpoint, UMOUNT_NOFOLLOW | (is_lazy ? MNT_DETACH : 0)) == 0)
        return true;
    if (errno != EPERM)
        return fail_to_detach(mountpoint, errno, g_strerror(errno), error);
    const char *command[] = {"fusermount3", is_lazy ? "-uz" : "-u", "--", mountpoint, NULL};
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "LC_ALL", "C", TRUE);
    g_autofree char *said = NULL;
    int status = 0;
    if (!g_spawn_sync(NULL, (char **)command, environment, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL,
                      &said, &status, NULL))
        return fail_to_detach(mountpoint, ENOENT,
                              "fusermount3 is missing; install the package fuse3", error);
    /* Its status is 1 whatever the cause. */
    bool is_busy = g_str_has_suffix(g_strchomp(said), "busy");
    return status == 0 || fail_to_detach(mountpoint, is_busy ? EBUSY : EPERM, said, error);
}
