#include "store/web/download.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define PIECE ((size_t)256 << 10)
#define WAIT_SLICE (50 * G_TIME_SPAN_MILLISECOND)

struct Download {
    Resource *resource;
    RemoteFileInfo info;
    CancelToken *cancel; /* Cancelled to end the thread. */
    int fd;              /* Valid once `filled` is above 0. */
    GMutex lock;         /* Guards the fields below. Never held during I/O. */
    GCond changed;
    uint64_t filled;
    GThread *thread;
    bool running;
    gint64 since;    /* When the reader who started the thread began to wait. */
    GError *failure; /* Why the thread last ended early. */
};

/* One pass over the file. */
typedef struct {
    Download *download;
    GChecksum *checksum; /* Only for a snapshot. */
    uint64_t position;
    Attempt *attempt;
    GError *failure; /* Why the stream ended the exchange. */
} Pass;

/* Not /tmp, which is often memory. */
static const char *temporary_folder(void)
{
    const char *named = g_getenv("TMPDIR");
    return named && *named == '/' ? named : "/var/tmp";
}

static bool fail_disk(int number, GError **error)
{
    return fail(error, CKPT_ERROR_IO,
                "this server's file must be kept whole in %s, which failed (%s); "
                "name a folder with room in TMPDIR",
                temporary_folder(), g_strerror(number));
}

static bool store_bytes(Download *download, const char *bytes, size_t len, uint64_t offset,
                        GError **error)
{
    if (download->fd < 0) {
        g_autofree char *path = g_build_filename(temporary_folder(), "ckptfs-XXXXXX", NULL);
        download->fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
        if (download->fd < 0)
            return fail_disk(errno, error);
        unlink(path);
    }
    for (size_t done = 0; done < len;) {
        ssize_t count = pwrite(download->fd, bytes + done, len - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return fail_disk(errno, error);
        done += (size_t)MAX(count, 0);
    }
    return true;
}

static bool pass_accept(void *data, const HttpReply *reply, const RemoteFileInfo *info,
                        GError **error)
{
    Pass *pass = data;
    if (!pass->checksum)
        return remote_file_info_check(&pass->download->info, info, error);
    if (info->size == SIZE_UNKNOWN && !http_header(reply, "transfer-encoding"))
        return fail(error, CKPT_ERROR_USAGE,
                    "the server marks neither the file's length nor its end, so a broken download "
                    "would pass for a whole one; download the file and mount its folder");
    g_checksum_reset(pass->checksum);
    pass->download->info = *info;
    return true;
}

/* After a break the server starts over, and only what goes further than before is progress. */
static bool pass_write(void *data, const void *bytes, size_t len)
{
    Pass *pass = data;
    Download *download = pass->download;
    size_t known = MIN(len, download->filled - MIN(pass->position, download->filled));
    size_t skipped = pass->checksum ? 0 : known;
    if (!store_bytes(download, (const char *)bytes + skipped, len - skipped,
                     pass->position + skipped, &pass->failure)) {
        pass->attempt->permanent = true;
        return false;
    }
    if (pass->checksum)
        g_checksum_update(pass->checksum, bytes, (gssize)len);
    pass->position += len;
    if (known < len) {
        pass->attempt->progressed = g_get_monotonic_time();
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&download->lock);
        download->filled = pass->position;
        g_cond_broadcast(&download->changed);
    }
    return pass->position <= download->info.size;
}

static bool run_pass(Attempt *attempt, void *data, GError **error)
{
    Pass *pass = data;
    pass->attempt = attempt;
    pass->position = 0;
    Get get = {.accept = pass_accept, .write = pass_write, .data = pass};
    if (!resource_get(pass->download->resource, &get, attempt, error))
        return false;
    if (pass->failure)
        return error_propagate(error, &pass->failure);
    uint64_t size = pass->download->info.size;
    return size == SIZE_UNKNOWN || pass->position >= size ||
           fail(error, CKPT_ERROR_IO, "the server's reply ended early");
}

static void *fill_file(void *data)
{
    Download *download = data;
    RetryPolicy policy = {download->resource->timeout, download->since, download->cancel};
    GError *failure = NULL;
    retry_run(download->resource->name, &policy, run_pass, &(Pass){.download = download}, &failure);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&download->lock);
    download->failure = failure;
    download->running = false;
    g_cond_broadcast(&download->changed);
    return NULL;
}

static void start_download(Download *download, gint64 since)
{
    if (download->thread)
        g_thread_join(download->thread);
    g_clear_error(&download->failure);
    download->since = since;
    download->running = true;
    download->thread = g_thread_new("download", fill_file, download);
}

/* Waits until the byte at `offset` is there, and returns how many are from it on; or 0. */
static uint64_t await_byte(Download *download, const Sink *sink, uint64_t offset, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&download->lock);
    for (bool waited = false; download->filled <= offset; waited = true) {
        if (!context_may_wait(error) ||
            !attempt_is_wanted(&(Attempt){.cancel = sink->cancel}, error))
            return 0;
        if (waited && download->failure) {
            g_propagate_error(error, g_error_copy(download->failure));
            return 0;
        }
        if (!download->running)
            start_download(download, sink->since);
        g_cond_wait_until(&download->changed, &download->lock, g_get_monotonic_time() + WAIT_SLICE);
    }
    return download->filled - offset;
}

bool download_stream(Download *download, const Sink *sink, uint64_t len, uint64_t offset,
                     GError **error)
{
    g_autofree char *piece = g_malloc(PIECE);
    for (uint64_t end = offset + len; offset < end;) {
        uint64_t ready = await_byte(download, sink, offset, error);
        if (ready == 0)
            return false;
        size_t wanted = MIN(ready, end - offset);
        ssize_t count = pread(download->fd, piece, MIN(wanted, PIECE), (off_t)offset);
        if (count <= 0)
            return fail_disk(count < 0 ? errno : EIO, error);
        sink->write(sink->data, piece, (size_t)count);
        offset += (uint64_t)count;
    }
    return true;
}

Download *download_new(Resource *resource, const RemoteFileInfo *info)
{
    Download *download = g_new0(Download, 1);
    download->resource = resource_ref(resource);
    download->info = *info;
    download->cancel = cancel_token_new();
    download->fd = -1;
    g_mutex_init(&download->lock);
    g_cond_init(&download->changed);
    return download;
}

Download *download_snapshot(Resource *resource, RemoteFileInfo *info, char **digest, GError **error)
{
    g_autoptr(Download) download = download_new(resource, info);
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    Pass pass = {.download = download, .checksum = checksum};
    RetryPolicy policy = {.timeout = resource->timeout};
    if (!retry_run(resource->name, &policy, run_pass, &pass, error))
        return NULL;
    download->filled = download->info.size = pass.position;
    *info = download->info;
    *digest = g_strdup(g_checksum_get_string(checksum));
    return g_steal_pointer(&download);
}

void download_free(Download *download)
{
    cancel_token_cancel(download->cancel);
    if (download->thread)
        g_thread_join(download->thread);
    if (download->fd >= 0)
        close(download->fd);
    g_clear_error(&download->failure);
    g_cond_clear(&download->changed);
    g_mutex_clear(&download->lock);
    cancel_token_unref(download->cancel);
    resource_unref(download->resource);
    g_free(download);
}
