#include "store/store.h"

#include "base/log.h"
#include "base/secret.h"
#include "store/hdfs/dir.h"
#include "store/hdfs/upload.h"
#include "store/local/dir.h"
#include "store/s3/dir.h"
#include "store/s3/upload.h"
#include "store/web/dir.h"

#include <sys/stat.h>

/* Someone is watching the mount start, so it does not sit out an outage. */
#define PROBE_TIMEOUT 8.0
#define IDLE_PROBE_TIMEOUT 2.0

const StoreKind store_kinds[] = {
    {"s3", s3_open, s3_target_new, s3_options, NULL},
    {"hdfs", hdfs_open, hdfs_target_new, NULL, hdfs_top_mode},
    {"webhdfs", hdfs_open, hdfs_target_new, NULL, hdfs_top_mode},
    {"swebhdfs", hdfs_open, hdfs_target_new, NULL, hdfs_top_mode},
    {"http", web_open, NULL, NULL, NULL},
    {"https", web_open, NULL, NULL, NULL},
    {0},
};

static const StoreKind *find_kind(const char *scheme)
{
    const StoreKind *kind = store_kinds;
    while (kind->scheme && g_strcmp0(scheme, kind->scheme) != 0)
        kind++;
    return kind;
}

static Dir *open_local(const char *path, GError **error)
{
    g_autofree char *shown = g_strdup(path);
    secret_hide(shown);
    if (g_str_equal(shown, path) || g_file_test(path, G_FILE_TEST_EXISTS))
        return local_open(path, error);
    return fail_null(error, CKPT_ERROR_USAGE,
                     "%s: is no folder and no address; start an address as https:// does", shown);
}

Dir *store_open(const char *source, const StoreOptions *options, GError **error)
{
    const char *scheme = g_uri_peek_scheme(source);
    if (!scheme || !g_str_has_prefix(source + strlen(scheme), "://"))
        return open_local(source, error);
    const StoreKind *kind = find_kind(scheme);
    if (kind->open)
        return kind->open(scheme, source + strlen(scheme) + strlen("://"), options, error);

    g_autoptr(GString) known = g_string_new(NULL);
    for (kind = store_kinds; kind->scheme; kind++)
        g_string_append_printf(known, "%s %s://", kind[1].scheme ? "," : " or", kind->scheme);
    /* The rest of the address may hold a secret. */
    return fail_null(error, CKPT_ERROR_USAGE, "%s:// is not a kind of source; use a local folder%s",
                     scheme, known->str);
}

Access store_top_access(const Dir *top)
{
    struct stat status;
    if (top->local && stat(top->name, &status) == 0)
        return (Access){status.st_uid, status.st_gid, status.st_mode & 0777};
    const StoreKind *kind = find_kind(g_uri_peek_scheme(top->name));
    Access access = access_default(ENTRY_DIR);
    access.mode = kind->top_mode ? kind->top_mode(top) : access.mode;
    return access;
}

Target *store_open_target(Dir *top, GError **error)
{
    const StoreKind *kind = find_kind(g_uri_peek_scheme(top->name));
    if (!kind->open_target)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s: cannot be uploaded to; name a source on S3 or HDFS", top->name);
    return kind->open_target(top);
}

/* A store that has never answered is more likely mistyped than down. */
static bool probe_step(Attempt *attempt, void *data, GError **error)
{
    StoreProbe *probe = data;
    g_autoptr(GError) failure = NULL;
    if (probe->step(attempt, probe->data, &failure))
        return true;
    probe->is_outage =
        error_is(failure, CKPT_ERROR_IO) && (attempt->unreachable || !attempt->permanent);
    probe->unreachable = attempt->unreachable ? probe->unreachable + 1 : 0;
    if (error_is(failure, CKPT_ERROR_STALE))
        return fail(error, CKPT_ERROR_USAGE,
                    "no such folder; check the path, and for one file name its folder");
    if (probe->unreachable < probe->hosts)
        return error_propagate(error, &failure);
    attempt->permanent = true;
    return fail(error, CKPT_ERROR_IO, "cannot reach %s%s (%s); check %s and the network",
                probe->address, probe->hosts > 1 ? " or another namenode" : "", failure->message,
                probe->remedy);
}

bool store_probe(const Dir *top, const StoreOptions *options, StoreProbe *probe, GError **error)
{
    double limit = options->may_be_down ? IDLE_PROBE_TIMEOUT : PROBE_TIMEOUT;
    RetryPolicy policy = {.timeout = MIN(options->timeout, limit)};
    g_autoptr(GError) failure = NULL;
    if (retry_run(top->name, &policy, probe_step, probe, &failure))
        return true;
    if (!options->may_be_down || !probe->is_outage)
        return error_propagate(error, &failure);
    log_warning("%s. Mounting all the same, so that saves can go on", failure->message);
    return true;
}
