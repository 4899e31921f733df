#include "fuse/mount.h"

#include "base/log.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define FUSE_DEVICE makedev(10, 229)

bool mountpoint_is_descriptor(const char *mountpoint)
{
    return g_str_has_prefix(mountpoint, "/dev/fd/");
}

bool mountpoint_check(const char *mountpoint, GError **error)
{
    struct stat status;
    if (mountpoint_is_descriptor(mountpoint))
        return (stat(mountpoint, &status) == 0 &&
                (status.st_rdev == FUSE_DEVICE || S_ISSOCK(status.st_mode))) ||
               fail(error, CKPT_ERROR_IO,
                    "%s: is not an open /dev/fuse; pass on the descriptor that was mounted",
                    mountpoint);
    if (access("/dev/fuse", F_OK) != 0)
        return fail(error, CKPT_ERROR_IO,
                    "/dev/fuse is missing; run 'modprobe fuse', or start the container with "
                    "'--device /dev/fuse --cap-add SYS_ADMIN'");
    g_autofree char *helper = g_find_program_in_path("fusermount3");
    if (geteuid() != 0 && !helper)
        return fail(error, CKPT_ERROR_IO, "fusermount3 is missing; install the package fuse3");
    return true;
}

/* Before the mount, what libfuse says is collected along with what fusermount3 says. */
static bool is_mounted;

G_GNUC_PRINTF(2, 0)
static void on_log(enum fuse_log_level level, const char *format, va_list args)
{
    g_autofree char *message = g_strchomp(g_strdup_vprintf(format, args));
    if (!is_mounted)
        fprintf(stderr, "%s\n", message);
    else if (level <= FUSE_LOG_WARNING)
        log_warning("%s", message);
}

/*
 * Standard output and error go to a file in memory while fusermount3 is started. With auto_unmount
 * it lives as long as the mount, and would keep a caller that reads our output waiting.
 */
typedef struct {
    int file, out, err;
} Capture;

static Capture begin_capture(void)
{
    Capture capture = {memfd_create("fusermount3", MFD_CLOEXEC),
                       fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1),
                       fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
    if (capture.file >= 0 && capture.out >= 0 && capture.err >= 0) {
        dup2(capture.file, STDOUT_FILENO);
        dup2(capture.file, STDERR_FILENO);
    }
    return capture;
}

static void restore(int copy, int fd)
{
    if (copy < 0)
        return;
    dup2(copy, fd);
    close(copy);
}

/* Returns what was written meanwhile. */
static char *end_capture(const Capture *capture)
{
    restore(capture->out, STDOUT_FILENO);
    restore(capture->err, STDERR_FILENO);
    char text[4096];
    ssize_t len = capture->file < 0 ? 0 : pread(capture->file, text, sizeof text, 0);
    if (capture->file >= 0)
        close(capture->file);
    return g_strndup(text, (size_t)MAX(len, 0));
}

struct fuse_session *mountpoint_attach(struct fuse_args *args, const struct fuse_lowlevel_ops *ops,
                                       Server *server, const char *mountpoint, GError **error)
{
    fuse_set_log_func(on_log);
    Capture capture = begin_capture();
    struct fuse_session *session = fuse_session_new(args, ops, sizeof *ops, server);
    is_mounted = session && fuse_set_signal_handlers(session) == 0 &&
                 fuse_session_mount(session, mountpoint) == 0;
    g_autofree char *said = end_capture(&capture);
    if (is_mounted) {
        fputs(said, stderr);
        return session;
    }
    if (session)
        fuse_session_destroy(session);
    return fail_null(error, CKPT_ERROR_IO,
                     "%s: cannot be mounted (%s); check that you own it and may use /dev/fuse",
                     mountpoint,
                     *said ? g_strdelimit(g_strchomp(said), "\n", ' ') : "fusermount3 failed");
}

static void send_descriptor(int socket, int fd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof fd)];
    } control = {.bytes = {0}};
    control.header = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof control};
    sendmsg(socket, &message, MSG_DONTWAIT);
}

/*
 * fusermount3 looks at the mount once, when the socket that libfuse shares with it closes, and
 * unmounts only if /dev/fuse has been closed by then. A dying process closes the two in no useful
 * order, but a descriptor that waits in a socket's queue goes after all the others. libfuse does
 * not say which descriptor it is, so each socket that this process has paired is queued.
 */
void mountpoint_delay_auto_unmount(void)
{
    int queue[2];
    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, queue) != 0)
        return;
    for (int fd = 0; fd < FD_SETSIZE; fd++) {
        struct ucred peer;
        if (fd != queue[0] && fd != queue[1] &&
            getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
            peer.pid == getpid())
            send_descriptor(queue[0], fd);
    }
}
