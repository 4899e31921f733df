#include "fuse/session.h"

#include "base/context.h"
#include "base/log.h"
#include "fuse/parallel_lookups.h"
#include "fuse/server.h"

#include <errno.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define FUSE_THREADS 16
/* Reads that wait for a stalled store count against this, and must leave room for the others. */
#define MAX_BACKGROUND 1024
#define READ_AHEAD_KB "4096"

typedef struct fuse_session Session;
typedef struct fuse_args Arguments;
typedef struct fuse_loop_config LoopConfig;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Session, fuse_session_destroy)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LoopConfig, fuse_loop_cfg_destroy)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Arguments, fuse_opt_free_args)

static bool is_descriptor(const char *mountpoint)
{
    return g_str_has_prefix(mountpoint, "/dev/fd/");
}

bool session_check(const char *mountpoint, GError **error)
{
    if (is_descriptor(mountpoint))
        return true;
    if (access("/dev/fuse", F_OK) != 0)
        return fail(error, CKPT_ERROR_IO,
                    "/dev/fuse is missing; run 'modprobe fuse', or start the container with "
                    "'--device /dev/fuse --cap-add SYS_ADMIN'");
    g_autofree char *helper = g_find_program_in_path("fusermount3");
    if (geteuid() != 0 && !helper)
        return fail(error, CKPT_ERROR_IO, "fusermount3 is missing; install the package fuse3");
    return true;
}

static void on_init(G_GNUC_UNUSED void *data, struct fuse_conn_info *connection)
{
    connection->max_background = MAX_BACKGROUND;
    connection->congestion_threshold = MAX_BACKGROUND * 3 / 4;
    parallel_lookups_ask(connection);
#if FUSE_MINOR_VERSION >= 17
    fuse_unset_feature_flag(connection, FUSE_CAP_READDIRPLUS_AUTO);
#else
    connection->want &= ~FUSE_CAP_READDIRPLUS_AUTO;
#endif
}

/* What libfuse last said, which is the only account of why a mount failed. */
static char *complaint;
static bool is_mounted;

G_GNUC_PRINTF(2, 0)
static void on_log(enum fuse_log_level level, const char *format, va_list args)
{
    g_autofree char *message = g_strchomp(g_strdup_vprintf(format, args));
    if (!is_mounted) {
        g_free(complaint);
        complaint = g_steal_pointer(&message);
    } else if (level <= FUSE_LOG_WARNING) {
        log_warning("%s", message);
    }
}

/* Mapped files are otherwise read 128 KiB at a time. Only root may change that. */
static void raise_kernel_readahead(dev_t device)
{
    g_autofree char *path =
        g_strdup_printf("/sys/class/bdi/%u:%u/read_ahead_kb", major(device), minor(device));
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (write(fd, READ_AHEAD_KB, strlen(READ_AHEAD_KB)) < 0)
        log_info("%s: %s; mapped files will load more slowly", path, g_strerror(errno));
    close(fd);
}

static void *await_mount(void *data)
{
    const SessionOptions *options = data;
    struct stat status;
    if (!is_descriptor(options->mountpoint) && stat(options->mountpoint, &status) == 0 &&
        major(status.st_dev) == 0)
        raise_kernel_readahead(status.st_dev);
    if (options->ready)
        options->ready(options->data);
    return NULL;
}

static Session *mount_session(Server *server, const SessionOptions *options, GError **error)
{
    struct fuse_lowlevel_ops ops = {.init = on_init};
    names_register(&ops);
    files_register(&ops);
    ioctl_register(&ops);
    bool is_writable = tree_writer(server->tree) != NULL;
    if (is_writable) {
        drafts_register(&ops);
        edits_register(&ops);
    }
    g_auto(Arguments) args = FUSE_ARGS_INIT(0, NULL);
    fuse_opt_add_arg(&args, "ckptfs");
    fuse_opt_add_arg(&args, "-ofsname=ckptfs,subtype=ckptfs");
    for (guint i = 0; i < options->options->len; i++) {
        fuse_opt_add_arg(&args, "-o");
        fuse_opt_add_arg(&args, options->options->pdata[i]);
    }
    fuse_opt_add_arg(&args, is_writable ? "-onodev,nosuid" : "-oro,nodev,nosuid");

    fuse_set_log_func(on_log);
    g_autoptr(Session) session = fuse_session_new(&args, &ops, sizeof ops, server);
    if (!session || fuse_set_signal_handlers(session) != 0 ||
        fuse_session_mount(session, options->mountpoint) != 0)
        return fail_null(error, CKPT_ERROR_IO,
                         "%s: cannot be mounted (%s); check that you own it and may use /dev/fuse",
                         options->mountpoint, complaint ? complaint : "fusermount3 failed");
    is_mounted = true;
    server->session = session;
    parallel_lookups_prepare(session);
    return g_steal_pointer(&session);
}

static bool has_option(const SessionOptions *options, const char *name)
{
    return g_ptr_array_find_with_equal_func(options->options, name, g_str_equal, NULL);
}

bool session_run(Tree *tree, const SessionOptions *options, GError **error)
{
    /* Or every user could write whatever the daemon can. */
    if (tree_writer(tree) && has_option(options, "allow_other"))
        g_ptr_array_add(options->options, g_strdup("default_permissions"));
    Server *server = server_new(
        tree, control_new(tree, options->uploader, has_option(options, "default_permissions")));
    g_autoptr(Session) session = mount_session(server, options, error);
    if (!session) {
        server_free(server);
        return false;
    }
    GThread *waiter = g_thread_new("await-mount", await_mount, (void *)options);
    g_autoptr(LoopConfig) config = fuse_loop_cfg_create();
    fuse_loop_cfg_set_max_threads(config, FUSE_THREADS);
    int status = fuse_session_loop_mt(session, config);

    context_stop_all();
    server_free(server);
    fuse_session_unmount(session);
    fuse_remove_signal_handlers(session);
    g_thread_join(waiter);
    return status >= 0 || fail(error, CKPT_ERROR_IO, "%s: the connection to the kernel failed: %s",
                               options->mountpoint, g_strerror(-status));
}
