/*
 * A listing asks for the file's first byte, and the reply decides how the file is read:
 *   a validator, a size and a part   by ranges
 *   a validator and a size           from a temporary file, which one download fills
 *   less than that                   from a snapshot, whose version is the digest of its bytes
 */
#include "store/web/dir.h"

#include "base/path.h"
#include "store/web/download.h"

#include <inttypes.h>

/* Someone is watching the mount start, so it does not sit out an outage. */
#define PROBE_TIMEOUT 8.0
/* Some servers cache their Date for up to a second. */
#define AGING_TIME (1100 * G_TIME_SPAN_MILLISECOND)
/* A snapshot that nothing can validate is used for this many times as long as it took. */
#define SNAPSHOT_LIFE 20

/* One version of the file. */
typedef struct {
    RemoteBlob base;
    Resource *resource;
    RemoteFileInfo info;
    char *version;
    Download *download;
    _Atomic bool ranged;
    gint64 trusted_until; /* 0 unless it is a snapshot without a validator. */
} WebBlob;

typedef struct {
    Dir base;
    Resource *resource;
    GMutex lock;
    WebBlob *current; /* Guarded by the lock: the version last listed, or NULL. */
} WebDir;

/* What is left of a ranged read. */
typedef struct {
    WebBlob *blob;
    const Sink *sink;
    uint64_t len, offset;
    Attempt *attempt;
    bool whole_file; /* The server has ignored the range. */
} RangedRead;

static bool part_accept(void *data, const HttpReply *reply, const RemoteFileInfo *info,
                        GError **error)
{
    RangedRead *part = data;
    const RemoteFileInfo *listed = &part->blob->info;
    if (reply->status == 416)
        return fail(error, CKPT_ERROR_STALE, "has shrunk since it was listed; open it again");
    if (!remote_file_info_check(listed, info, error))
        return false;
    part->whole_file = !info->ranged && (part->offset > 0 || info->size != listed->size);
    if (part->whole_file)
        return true;
    /* A server may send less than was asked for. */
    const char *range = http_header(reply, "content-range");
    const char *dash = range ? strchr(range, '-') : NULL;
    uint64_t last = dash ? g_ascii_strtoull(dash + 1, NULL, 10) : UINT64_MAX;
    bool is_less = last >= part->offset && last - part->offset < part->len;
    return http_check_range(reply, is_less ? last - part->offset + 1 : part->len, part->offset,
                            listed->size, error);
}

static bool part_write(void *data, const void *bytes, size_t len)
{
    RangedRead *part = data;
    size_t count = part->whole_file ? 0 : MIN(len, part->len);
    if (count == 0)
        return false;
    part->sink->write(part->sink->data, bytes, count);
    part->attempt->progressed = g_get_monotonic_time();
    part->len -= count;
    part->offset += count;
    return count == len;
}

static bool get_part(Attempt *attempt, void *data, GError **error)
{
    RangedRead *part = data;
    part->attempt = attempt;
    Get get = {part->len, part->offset, true, part_accept, part_write, part};
    g_autoptr(GError) failure = NULL;
    resource_get(part->blob->resource, &get, attempt, &failure);
    if (part->len == 0 || part->whole_file)
        return true;
    return failure ? error_propagate(error, &failure)
                   : fail(error, CKPT_ERROR_IO, "the server's reply ended early");
}

static bool web_stream(Blob *self, const Sink *sink, uint64_t len, uint64_t offset, GError **error)
{
    WebBlob *blob = (WebBlob *)self;
    RangedRead part = {.blob = blob, .sink = sink, .len = len, .offset = offset};
    RetryPolicy policy = {blob->resource->timeout, sink->since, sink->cancel};
    if (blob->ranged && !retry_run(self->name, &policy, get_part, &part, error))
        return false;
    if (part.len == 0)
        return true;
    blob->ranged = false;
    return download_stream(blob->download, sink, part.len, part.offset, error);
}

static void web_blob_destroy(Blob *self)
{
    WebBlob *blob = (WebBlob *)self;
    download_free(blob->download);
    resource_unref(blob->resource);
    g_free(blob->version);
}

/* Takes `download`. */
static WebBlob *web_blob_new(Resource *resource, const RemoteFileInfo *info, const char *tag,
                             Download *download)
{
    static const RemoteOps ops = {.stream = web_stream, .destroy = web_blob_destroy};
    char *version = g_strdup_printf("%s-%" PRIu64, tag, info->size);
    g_autofree char *id = g_strconcat(resource->id, "\n", version, NULL);
    WebBlob *blob = remote_new(sizeof *blob, &ops, info->size, resource->name, id);
    blob->resource = resource_ref(resource);
    blob->info = *info;
    blob->version = version;
    blob->download = download;
    blob->ranged = info->ranged;
    return blob;
}

typedef struct {
    Resource *resource;
    bool is_first;
    RemoteFileInfo info;
} Probe;

static bool probe_accept(void *data, G_GNUC_UNUSED const HttpReply *reply,
                         const RemoteFileInfo *info, G_GNUC_UNUSED GError **error)
{
    ((Probe *)data)->info = *info;
    return true;
}

/* Taking the one byte keeps the connection. */
static bool probe_write(void *data, G_GNUC_UNUSED const void *bytes, size_t len)
{
    return ((Probe *)data)->info.ranged && len == 1;
}

/* A server that has never answered is more likely mistyped than down. */
static bool probe_step(Attempt *attempt, void *data, GError **error)
{
    Probe *probe = data;
    Get get = {.len = 1, .accept = probe_accept, .write = probe_write, .data = probe};
    bool got = resource_get(probe->resource, &get, attempt, error);
    if (!got && probe->is_first && attempt->unreachable) {
        attempt->permanent = true;
        g_prefix_error(error, "check the address and the network: cannot reach ");
    }
    return got;
}

static bool probe_file(Probe *probe, GError **error)
{
    const Resource *resource = probe->resource;
    RetryPolicy policy = {.timeout = probe->is_first ? MIN(resource->timeout, PROBE_TIMEOUT)
                                                     : resource->timeout};
    return retry_run(resource->name, &policy, probe_step, probe, error);
}

static bool is_valid(const RemoteFileInfo *info)
{
    return *info->validator && !info->too_fresh;
}

static bool is_current(const WebBlob *blob, const RemoteFileInfo *now)
{
    if (now->size != SIZE_UNKNOWN && now->size != blob->info.size)
        return false;
    if (blob->trusted_until)
        return !is_valid(now) && g_get_monotonic_time() < blob->trusted_until;
    return g_str_equal(now->validator, blob->info.validator);
}

static WebBlob *take_snapshot(Resource *resource, GError **error)
{
    gint64 start = g_get_monotonic_time();
    RemoteFileInfo info = {0};
    g_autofree char *digest = NULL;
    Download *download = download_snapshot(resource, &info, &digest, error);
    if (!download)
        return NULL;
    WebBlob *blob = web_blob_new(resource, &info, digest, download);
    gint64 end = g_get_monotonic_time();
    blob->trusted_until = is_valid(&info) ? 0 : end + (end - start) * SNAPSHOT_LIFE;
    return blob;
}

/* A new reference to the version on the server. `known` may be NULL. */
static Blob *find_version(Probe *probe, WebBlob *known, GError **error)
{
    if (!probe_file(probe, error))
        return NULL;
    /* A time becomes a validator once its second is over, unless it is always the present. */
    if (probe->info.too_fresh && !(known && known->trusted_until)) {
        context_sleep(AGING_TIME);
        if (!probe_file(probe, error))
            return NULL;
    }
    const RemoteFileInfo *info = &probe->info;
    if (known && is_current(known, info))
        return blob_ref((Blob *)known);
    if (!is_valid(info) || info->size == SIZE_UNKNOWN)
        return (Blob *)take_snapshot(probe->resource, error);
    return (Blob *)web_blob_new(probe->resource, info, info->validator,
                                download_new(probe->resource, info));
}

static Blob *current_version(WebDir *dir)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&dir->lock);
    return dir->current ? blob_ref((Blob *)dir->current) : NULL;
}

/* Returns a new reference. */
static Blob *refresh(WebDir *dir, bool is_first, GError **error)
{
    g_autoptr(Blob) known = current_version(dir);
    Probe probe = {.resource = dir->resource, .is_first = is_first};
    Blob *found = find_version(&probe, (WebBlob *)known, error);
    if (!found)
        return NULL;
    g_mutex_lock(&dir->lock);
    Blob *former = (Blob *)dir->current;
    dir->current = (WebBlob *)blob_ref(found);
    g_mutex_unlock(&dir->lock);
    blob_unref(former);
    return found;
}

static Listing *web_list(Dir *self, GError **error)
{
    WebDir *dir = (WebDir *)self;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Blob) found = refresh(dir, false, &failure);
    if (!found && !error_is(failure, CKPT_ERROR_STALE)) {
        error_propagate(error, &failure);
        return NULL;
    }
    Listing *listing = listing_new();
    const WebBlob *blob = (WebBlob *)found;
    if (blob)
        listing_add(listing, &(Entry){.name = dir->resource->file_name,
                                      .size = blob->info.size,
                                      .mtime = blob->trusted_until ? 0 : blob->info.mtime,
                                      .version = blob->version});
    return listing_finish(listing);
}

static Blob *web_open_blob(Dir *self, const Entry *entry, GError **error)
{
    WebDir *dir = (WebDir *)self;
    g_autoptr(Blob) blob = current_version(dir);
    if (!g_str_equal(((WebBlob *)blob)->version, entry->version))
        return fail_null(error, CKPT_ERROR_STALE,
                         "%s: was replaced after it was listed; open it again", blob->name);
    return g_steal_pointer(&blob);
}

static void web_dir_destroy(Dir *self)
{
    WebDir *dir = (WebDir *)self;
    blob_unref((Blob *)dir->current);
    resource_unref(dir->resource);
    g_mutex_clear(&dir->lock);
}

Dir *web_open(const char *scheme, const char *location, const StoreOptions *options, GError **error)
{
    /* It lists no folder, so none is ever opened. */
    static const DirOps ops = {
        .list = web_list, .open_blob = web_open_blob, .destroy = web_dir_destroy};
    g_autofree char *address = g_strconcat(scheme, "://", location, NULL);
    Resource *resource = resource_new(address, options->timeout, error);
    if (!resource)
        return NULL;
    g_autofree char *name = path_parent(resource->name);
    WebDir *dir = dir_new(sizeof *dir, &ops, name, resource->id);
    g_autoptr(Dir) owner = &dir->base;
    dir->resource = resource;
    g_mutex_init(&dir->lock);
    g_autoptr(Blob) found = refresh(dir, true, error);
    return found ? g_steal_pointer(&owner) : NULL;
}
