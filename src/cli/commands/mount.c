/* ckptfs [mount] [OPTION...] SOURCE... MOUNTPOINT */
#include "fuse/mount.h"
#include "cli/commands/mount.h"

#include "base/log.h"
#include "base/text.h"
#include "cli/daemonize.h"
#include "fuse/mount_table.h"
#include "fuse/session.h"
#include "fuse/shutdown.h"
#include "store/local/dir.h"
#include "store/s3/dir.h"

#include <errno.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/vfs.h>

static char *resolve_mountpoint(const char *given, GError **error)
{
    if (mountpoint_is_descriptor(given))
        return g_strdup(given);
    char path[PATH_MAX];
    struct stat status;
    int failure = !realpath(given, path) || stat(path, &status) != 0 ? errno
                  : S_ISDIR(status.st_mode)                          ? 0
                                                                     : ENOTDIR;
    struct statfs filesystem; /* Unlike stat(), this is never answered from the kernel's cache. */
    if (failure == ENOTCONN || (!failure && statfs(path, &filesystem) != 0 && errno == ENOTCONN))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s: a mount that has died is still there; run 'ckptfs unmount' on it",
                         given);
    g_autofree char *place = mountpoint_locate(given), *device = mountpoint_device(place);
    if (device)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s: is mounted already; run 'ckptfs unmount' on it first, or choose "
                         "another mountpoint",
                         given);
    if (failure)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s: %s; the mountpoint must be a folder, so make it with mkdir", given,
                         g_strerror(failure));
    return g_strdup(path);
}

/* The operands come before the sources that options name. In fstab, "none" stands for those. */
static char *take_operands(Options *options, GError **error)
{
    GPtrArray *operands = options->operands, *sources = options->tree.sources;
    bool is_none = operands->len == 2 && sources->len && g_str_equal(operands->pdata[0], "none");
    for (guint i = 0; !is_none && i + 1 < operands->len; i++)
        g_ptr_array_insert(sources, (gint)i, g_strdup(operands->pdata[i]));
    if (operands->len == 0 || sources->len == 0)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "give at least one source and a mountpoint; see 'ckptfs --help'");
    return options_imply_upload(options, error) ? g_strdup(operands->pdata[operands->len - 1])
                                                : NULL;
}

/* `mount -a` knows by this that a line of fstab is mounted already. Every user can read it. */
static const char *name_mount(const GPtrArray *operands)
{
    static Pattern secret = {
        .source = "://.*(?:[?#]|%40)|(?:^|^[^/]*=)https?://[^/]*@|hdfs://[^/]*:[^/]*@"};
    bool is_shown = operands->len == 2 && !pattern_matches(&secret, operands->pdata[0]);
    return is_shown ? operands->pdata[0] : "ckptfs";
}

static void prepare_process(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
#ifdef M_ARENA_MAX
    /* Memory freed in one arena is of no use to another, and by default there are 8 a core. */
    mallopt(M_ARENA_MAX, 4);
    /* Left to itself this rises, and large buffers then leave holes in the heap for good. */
    mallopt(M_MMAP_THRESHOLD, 512 << 10);
#endif
}

/* S3 cannot tell a mistyped prefix from a new one. Standard error is still the user's here. */
static void warn_of_empty_sources(const Tree *tree, Uploader *uploader, const Options *options)
{
    const GPtrArray *sources = tree_sources(tree);
    for (guint i = 0; i < sources->len; i++) {
        const Dir *store = ((const Source *)sources->pdata[i])->store;
        if (!s3_prefix_was_empty(store))
            continue;
        g_auto(UploadReport) uploads = uploader ? uploader_report(uploader) : (UploadReport){0};
        g_autofree char *name = text_printable(store->name);
        const char *advice =
            g_strcmp0(uploads.target, store->name) == 0
                ? "holds nothing yet, which is right for a first job; if you "
                  "meant to resume, check the prefix"
                : "holds nothing; check the prefix, unless it is yet to be written";
        log_warning("%s: %s", name, advice);
        if (options->log_file)
            fprintf(stderr, "ckptfs: warning: %s: %s\n", name, advice);
    }
}

static void detach(void *data)
{
    const Options *options = data;
    if (options->foreground)
        return;
    if (!options->log_file)
        log_to_syslog();
    daemonize_finish();
}

ExitCode mount_and_serve(Options *options, void (*on_ready)(void *options))
{
    g_autoptr(GError) error = NULL;
    if (options->read_only && options->tree.writable)
        return command_misused("-o ro contradicts --writable; leave one of them out");
    g_autofree char *given = take_operands(options, &error);
    if (!given || !uploader_check_options(&options->upload, &options->tree, &error) ||
        (options->log_file && !log_to_file(options->log_file, &error)))
        return command_fail(EXIT_USAGE, error);
    g_autofree char *mountpoint = resolve_mountpoint(given, &error);
    if (!mountpoint || !mountpoint_check(mountpoint, &error))
        return command_fail(EXIT_MOUNT, error);
    if (!options->foreground && !daemonize_begin(&error))
        return command_fail(EXIT_FAILED, error);

    prepare_process();
    local_exclude_mountpoint(mountpoint);
    options->tree.mounted_top = mountpoint;
    g_autoptr(Tree) tree = tree_open(&options->tree, &error);
    if (!tree)
        return command_fail(EXIT_SOURCE, error);
    g_autoptr(Uploader) uploader = NULL;
    if (options->upload.source &&
        !(uploader = uploader_open(tree, &options->tree, &options->upload, &error)))
        return command_fail(command_code(error), error);
    warn_of_empty_sources(tree, uploader, options);
    SessionOptions session = {
        mountpoint, name_mount(options->operands), options->mount_options, on_ready, options,
        uploader};
    if (!session_run(tree, &session, &error))
        return command_fail(EXIT_MOUNT, error);
    return uploader && shutdown_finish_uploads(uploader, tree_local_layer(tree)) > 0 ? EXIT_FAILED
                                                                                     : EXIT_OK;
}

static ExitCode run(Options *options)
{
    return mount_and_serve(options, detach);
}

const Command command_mount = {
    .name = "mount",
    .operands = "SOURCE... MOUNTPOINT",
    .most = G_MAXUINT,
    .summary = "Show the checkpoints in the sources as one tree, with latest, best and averages",
    .details =
        "A SOURCE is one of these, and NAME=SOURCE puts it under NAME/:\n"
        "  FOLDER                       a local folder\n"
        "  s3://BUCKET/PREFIX           S3, with the keys that AWS's tools would use\n"
        "  hdfs://[CLUSTER]/PATH        HDFS, as the settings in HADOOP_CONF_DIR describe it\n"
        "  [s]webhdfs://HOST:PORT/PATH  HDFS, by the HTTP port of a namenode or a gateway\n"
        "  http[s]://HOST/FILE          one file on a web server\n",
    .example = "  ckptfs ./runs s3://bucket/runs /mnt/ckpt\n"
               "  ls -l /mnt/ckpt/exp1/avg/last-3/\n"
               "  ckptfs unmount /mnt/ckpt\n",
    .opens_tree = true,
    .run = run,
};
