#include "fuse/session.h"

#include "base/log.h"
#include "base/request.h"
#include "fuse/dispatch.h"
#include "fuse/kernel_features.h"
#include "fuse/mount.h"
#include "fuse/mount_table.h"
#include "fuse/shutdown.h"
#include "readahead/readahead.h"

#include <errno.h>
#include <unistd.h>

#define FUSE_THREADS 16
/* Reads that wait for a stalled store count against this, and must leave room for the others. */
#define MAX_BACKGROUND 1024
#define READ_AHEAD_KB G_STRINGIFY(KERNEL_READAHEAD_KIB)

typedef struct fuse_session Session;
typedef struct fuse_args Arguments;
typedef struct fuse_loop_config LoopConfig;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Session, fuse_session_destroy)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LoopConfig, fuse_loop_cfg_destroy)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Arguments, fuse_opt_free_args)

static void on_init(void *data, struct fuse_conn_info *connection)
{
    Server *server = data;
    /* Linux has both; a sandbox that lacks readdirplus may not retry either. */
    server->kernel_retries = connection->capable & FUSE_CAP_READDIRPLUS;
    connection->max_background = MAX_BACKGROUND;
    connection->congestion_threshold = MAX_BACKGROUND * 3 / 4;
    server->kernel_maps_direct = kernel_features_ask(connection);
#if FUSE_MINOR_VERSION >= 17
    fuse_unset_feature_flag(connection, FUSE_CAP_READDIRPLUS_AUTO);
#else
    connection->want &= ~FUSE_CAP_READDIRPLUS_AUTO;
#endif
}

/* Mapped files are otherwise read 128 KiB at a time. Only root may change that. */
static void raise_kernel_readahead(const char *mountpoint)
{
    g_autofree char *device = mountpoint_device(mountpoint);
    if (!device)
        return;
    g_autofree char *path = g_strdup_printf("/sys/class/bdi/%s/read_ahead_kb", device);
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (write(fd, READ_AHEAD_KB, strlen(READ_AHEAD_KB)) < 0)
        log_info("%s: %s; mapped files will load more slowly", path, g_strerror(errno));
    close(fd);
}

/*
 * Answers the kernel's first request, INIT. The daemon must never wait on its own mount instead: a
 * thread that does cannot be killed, and keeps the dead daemon's /dev/fuse open for ever.
 */
static void start_session(Session *session, const SessionOptions *options)
{
    struct fuse_buf request = {0};
    if (fuse_session_receive_buf(session, &request) > 0)
        fuse_session_process_buf(session, &request);
    free(request.mem);
    raise_kernel_readahead(options->mountpoint);
    if (options->ready)
        options->ready(options->data);
}

static bool has_option(const SessionOptions *options, const char *name)
{
    return g_ptr_array_find_with_equal_func(options->options, name, g_str_equal, NULL);
}

static Session *mount_session(Server *server, const SessionOptions *options, GError **error)
{
    struct fuse_lowlevel_ops ops = {.init = on_init};
    ops_lookup_register(&ops);
    ops_read_register(&ops);
    ioctl_register(&ops);
    bool is_writable = tree_local_layer(server->tree) != NULL;
    /* Whoever mounted a descriptor may have left out "ro"; the handlers then refuse instead. */
    if (is_writable || mountpoint_is_descriptor(options->mountpoint)) {
        ops_write_register(&ops);
        ops_namespace_register(&ops);
    }
    /* Otherwise the kernel keeps the locks by itself. */
    if (is_writable)
        ops_locks_register(&ops);
    g_auto(Arguments) args = FUSE_ARGS_INIT(0, NULL);
    fuse_opt_add_arg(&args, "ckptfs");
    g_autoptr(GString) name = g_string_new(options->name);
    g_string_replace(name, "\\", "\\\\", 0);
    g_string_replace(name, ",", "\\,", 0);
    fuse_opt_add_arg(&args, g_string_prepend(name, "-osubtype=ckptfs,fsname=")->str);
    for (guint i = 0; i < options->options->len; i++) {
        fuse_opt_add_arg(&args, "-o");
        fuse_opt_add_arg(&args, options->options->pdata[i]);
    }
    fuse_opt_add_arg(&args, is_writable ? "-onodev,nosuid" : "-oro,nodev,nosuid");

    Session *session = mountpoint_attach(&args, &ops, server, options->mountpoint, error);
    if (!session)
        return NULL;
    server->session = session;
    kernel_features_prepare(session);
    if (has_option(options, "auto_unmount"))
        mountpoint_delay_auto_unmount();
    return session;
}

bool session_run(Tree *tree, const SessionOptions *options, GError **error)
{
    bool is_descriptor = mountpoint_is_descriptor(options->mountpoint);
    bool is_checked = has_option(options, "default_permissions");
    /* Or every user could read and write whatever the daemon can. */
    if (has_option(options, "allow_other") && !is_checked) {
        if (is_descriptor && tree_local_layer(tree))
            return fail(error, CKPT_ERROR_USAGE,
                        "%s: was mounted with allow_other, so every user could write; unmount it, "
                        "and add default_permissions",
                        options->mountpoint);
        g_ptr_array_add(options->options, g_strdup("default_permissions"));
    }
    Server *server = server_new(tree, control_new(tree, options->uploader));
    server->checks_modes = is_descriptor && !is_checked && !tree_local_layer(tree);
    g_autoptr(Session) session = mount_session(server, options, error);
    if (!session) {
        server_free(server);
        return false;
    }
    shutdown_set_session(session);
    start_session(session, options);
    g_autoptr(LoopConfig) config = fuse_loop_cfg_create();
    fuse_loop_cfg_set_max_threads(config, FUSE_THREADS);
    int status = fuse_session_loop_mt(session, config);

    shutdown_set_session(NULL);
    if (!options->uploader)
        context_stop_all();
    server_free(server);
    fuse_session_unmount(session);
    return status >= 0 || fail(error, CKPT_ERROR_IO, "%s: the connection to the kernel failed: %s",
                               options->mountpoint, g_strerror(-status));
}
