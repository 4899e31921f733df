/*
 * WebHDFS has no conditional read, so two things keep other versions out:
 * - The file is read by its inode's number, which no replacement under the same name shares.
 * - An inode can still be truncated and written again, and not every server resolves the numbers.
 *   So what arrives is held back until a status that was asked for afterwards shows no change.
 *   The transfers of a blob share those requests.
 *
 * Any datanode serves any range, so the namenode's redirect is kept and used for nearby ranges.
 */
#include "store/hdfs/blob.h"

#include "store/hdfs/reply.h"
#include "store/remote_blob.h"

#include <inttypes.h>

#define HOLD_BYTES ((size_t)2 << 20)
#define HOLD_TIME (250 * G_TIME_SPAN_MILLISECOND)
/* HDFS's usual block, all of which is on the datanode that the namenode names. */
#define BLOCK_SIZE ((uint64_t)128 << 20)
#define ROUTES 16
/* A datanode is given up after failing this many times in a row. */
#define DATANODE_TRIES 2
#define FAILURES_PER_CHECK 3

typedef struct {
    const char *path;
    uint64_t block;
    char *url; /* Without offset and length. NULL if the slot is free. */
} Route;

typedef struct {
    RemoteBlob base;
    Cluster *cluster;
    char *path;
    char *inode_path; /* NULL if the file can only be read by name. */
    uint64_t inode;
    int64_t mtime;
    GMutex lock; /* Guards the fields below. Never held during a request. */
    GCond asked;
    bool asking;
    gint64 confirmed;           /* When the last status that showed this version was asked for, */
    const char *confirmed_path; /* and by which path. */
    Route routes[ROUTES];
} HdfsBlob;

typedef struct {
    HdfsBlob *blob;
    const char *path; /* One of the blob's two. */
    const Sink *sink;
    uint64_t len, offset; /* What has not arrived yet. */
    char *held;
    size_t held_len;
    gint64 held_since;
    unsigned tries;    /* Of the present datanode, since the last progress. */
    char *excluded;    /* From datanode_exclusion(), or NULL. */
    unsigned failures; /* Answers that brought nothing. */
    Attempt *attempt;
    GError *failure; /* Why the stream ended the exchange. */
} HdfsDownload;

static bool check_version(HdfsBlob *blob, const char *path, Attempt *attempt, GError **error)
{
    NamenodeRequest request = {.method = "GET", .path = path, .query = "op=GETFILESTATUS"};
    g_autoptr(json_object) answer = cluster_ask(blob->cluster, &request, attempt, error);
    FileStatus now;
    if (!answer ||
        !webhdfs_parse_status(json_member(answer, "FileStatus", json_type_object), &now, error))
        return false;
    /* While its writer has it open, a file grows and keeps its time. */
    uint64_t size = blob->base.base.size;
    bool has_bytes = blob->inode ? now.entry.size >= size : now.entry.size == size;
    if (now.entry.kind != ENTRY_FILE || now.inode != blob->inode ||
        now.entry.mtime != blob->mtime || !has_bytes)
        return fail(error, CKPT_ERROR_STALE, "was changed after it was listed; open it again");
    return true;
}

static bool is_confirmed(const HdfsDownload *download, gint64 after)
{
    return download->blob->confirmed > after && download->blob->confirmed_path == download->path;
}

/* Succeeds if the file was still of the blob's version at some time after the call began. */
static bool confirm(const HdfsDownload *download, GError **error)
{
    HdfsBlob *blob = download->blob;
    gint64 arrived = g_get_monotonic_time();
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&blob->lock);
    while (blob->asking && !is_confirmed(download, arrived)) {
        if (!g_cond_wait_until(&blob->asked, &blob->lock,
                               arrived + download->attempt->stall_timeout)) {
            download->attempt->stalled = true;
            return fail(error, CKPT_ERROR_IO, "the namenode does not answer");
        }
    }
    if (is_confirmed(download, arrived))
        return true;
    blob->asking = true;
    g_mutex_unlock(&blob->lock);
    gint64 began = g_get_monotonic_time();
    bool same = check_version(blob, download->path, download->attempt, error);
    g_mutex_lock(&blob->lock);
    blob->asking = false;
    if (same) {
        blob->confirmed = began;
        blob->confirmed_path = download->path;
    }
    g_cond_broadcast(&blob->asked);
    return same;
}

static bool release(HdfsDownload *download, GError **error)
{
    if (download->held_len == 0)
        return true;
    if (!confirm(download, error))
        return false;
    download->sink->write(download->sink->data, download->held, download->held_len);
    download->held_len = 0;
    download->attempt->progressed = g_get_monotonic_time();
    return true;
}

/* HttpFS states no length. */
static bool download_accept(void *data, const HttpReply *reply, GError **error)
{
    const HdfsDownload *download = data;
    const char *length = http_header(reply, "content-length");
    const char *type = http_header(reply, "content-type");
    if (reply->status != 200 || (type && g_str_has_prefix(type, "text/html")) ||
        (length && g_ascii_strtoull(length, NULL, 10) != download->len))
        return fail(error, CKPT_ERROR_IO, "the server's reply is not the range asked for");
    return true;
}

static void drop_held(HdfsDownload *download)
{
    download->offset -= download->held_len;
    download->len += download->held_len;
    download->held_len = 0;
}

static bool download_write(void *data, const void *bytes, size_t len)
{
    G_STATIC_ASSERT(HTTP_PIECE_LIMIT <= HOLD_BYTES);
    HdfsDownload *download = data;
    if (len > download->len) {
        drop_held(download);
        return fail(&download->failure, CKPT_ERROR_IO, "the server sent more than was asked for");
    }
    gint64 now = g_get_monotonic_time();
    bool is_due = download->held_len + len > HOLD_BYTES || now - download->held_since > HOLD_TIME;
    if (is_due && !release(download, &download->failure))
        return false;
    if (download->held_len == 0)
        download->held_since = g_get_monotonic_time();
    memcpy(download->held + download->held_len, bytes, len);
    download->held_len += len;
    download->offset += len;
    download->len -= len;
    return true;
}

/* `url` less the range; NULL if that is not there to be changed, as when a gateway encrypts it. */
static char *without_range(const char *url)
{
    const char *query = strchr(url, '?');
    if (!query)
        return NULL;
    GString *rest = g_string_new_len(url, query + 1 - url);
    g_auto(GStrv) parameters = g_strsplit(query + 1, "&", -1);
    unsigned found = 0;
    for (char **each = parameters; *each; each++) {
        if (g_str_has_prefix(*each, "offset=") || g_str_has_prefix(*each, "length="))
            found++;
        else
            g_string_append_printf(rest, "%s&", *each);
    }
    return g_string_free(rest, found != 2);
}

static char *with_range(const char *start, const HdfsDownload *download)
{
    return g_strdup_printf("%soffset=%" PRIu64 "&length=%" PRIu64, start, download->offset,
                           download->len);
}

/* Takes `url`, which is NULL to forget the route. */
static void set_route(const HdfsDownload *download, uint64_t offset, char *url)
{
    HdfsBlob *blob = download->blob;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&blob->lock);
    Route *route = &blob->routes[offset / BLOCK_SIZE % ROUTES];
    g_free(route->url);
    *route = (Route){download->path, offset / BLOCK_SIZE, url};
}

static char *find_route(const HdfsDownload *download)
{
    HdfsBlob *blob = download->blob;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&blob->lock);
    const Route *route = &blob->routes[download->offset / BLOCK_SIZE % ROUTES];
    bool fits = route->url && route->path == download->path &&
                route->block == download->offset / BLOCK_SIZE;
    return fits ? with_range(route->url, download) : NULL;
}

/* A gateway sends the bytes itself, and leaves *url NULL. */
static bool ask_namenode(HdfsDownload *download, const HttpStream *stream, char **url,
                         GError **error)
{
    g_autofree char *excluded = g_steal_pointer(&download->excluded);
    g_autofree char *start = g_strconcat("op=OPEN", excluded ? excluded : "", "&", NULL);
    g_autofree char *query = with_range(start, download);
    NamenodeRequest request = {"GET", download->path, query, stream, url};
    g_autoptr(HttpReply) reply =
        cluster_send(download->blob->cluster, &request, download->attempt, error);
    if (reply && *url) {
        set_route(download, download->offset, without_range(*url));
        download->tries = 0;
    }
    return reply != NULL;
}

static bool fetch(HdfsDownload *download, GError **error)
{
    HttpStream stream = {download_accept, download_write, download};
    Attempt *attempt = download->attempt;
    uint64_t offset = download->offset;
    g_autofree char *url = download->excluded ? NULL : find_route(download);
    bool is_reused = url != NULL;
    if (!url && !ask_namenode(download, &stream, &url, error))
        return false;
    g_autoptr(GError) failure = NULL;
    HttpRequest request = {.method = "GET", .url = url, .stream = &stream};
    if (!url || datanode_send(download->blob->cluster, &request, attempt, &failure))
        return true;

    bool is_down = download->offset == offset && (attempt->unreachable || attempt->stalled);
    bool is_refusal = !error_is(failure, CKPT_ERROR_IO);
    download->tries = download->offset == offset ? download->tries + 1 : 0;
    if (is_down || is_refusal || download->tries >= DATANODE_TRIES)
        set_route(download, offset, NULL);
    if (is_down)
        download->excluded = datanode_exclusion(url);
    /* The token in an old address may have expired; the namenode has the last word. */
    if (is_refusal && is_reused)
        failure->code = CKPT_ERROR_IO;
    return error_propagate(error, &failure);
}

/* A file that has shrunk makes the servers fail in ways that look transient. */
static bool blame(HdfsDownload *download, GError **failure, GError **error)
{
    const Attempt *attempt = download->attempt;
    bool is_fruitless = error_is(*failure, CKPT_ERROR_IO) && !attempt->progressed &&
                        !attempt->stalled && !attempt->unreachable;
    g_autoptr(GError) change = NULL;
    if (is_fruitless && download->failures++ % FAILURES_PER_CHECK == 0)
        confirm(download, &change);
    return error_propagate(error, error_is(change, CKPT_ERROR_STALE) ? &change : failure);
}

static bool download_rest(HdfsDownload *download, GError **error)
{
    if (!release(download, error))
        return false;
    if (download->len == 0)
        return true;
    g_autoptr(GError) failure = NULL;
    fetch(download, &failure);
    if (download->failure)
        return error_propagate(error, &download->failure);
    if (!release(download, error))
        return false;
    if (download->len == 0)
        return true;
    if (!failure)
        g_set_error(&failure, CKPT_ERROR, CKPT_ERROR_IO, "the server's reply ended early");
    return blame(download, &failure, error);
}

/* If the number fails while the name still leads to this version, the numbers are at fault. */
static bool download_step(Attempt *attempt, void *data, GError **error)
{
    HdfsDownload *download = data;
    HdfsBlob *blob = download->blob;
    download->attempt = attempt;
    g_autoptr(GError) failure = NULL;
    if (download_rest(download, &failure))
        return true;
    if (download->path == blob->path || error_is(failure, CKPT_ERROR_IO))
        return error_propagate(error, &failure);
    drop_held(download);
    if (!check_version(blob, blob->path, attempt, error))
        return false;
    download->path = blob->path;
    if (!download_rest(download, error))
        return false;
    blob->cluster->lacks_inode_paths = true;
    return true;
}

static bool hdfs_stream(Blob *self, const Sink *sink, uint64_t len, uint64_t offset, GError **error)
{
    HdfsBlob *blob = (HdfsBlob *)self;
    bool by_number = blob->inode_path && !blob->cluster->lacks_inode_paths;
    g_autofree char *held = g_malloc(MIN(len, HOLD_BYTES));
    HdfsDownload download = {.blob = blob,
                             .path = by_number ? blob->inode_path : blob->path,
                             .sink = sink,
                             .len = len,
                             .offset = offset,
                             .held = held};
    RetryPolicy policy = {blob->cluster->timeout, sink->since, sink->cancel};
    bool whole = retry_run(self->name, &policy, download_step, &download, error);
    g_free(download.excluded);
    return whole;
}

static void hdfs_blob_destroy(Blob *self)
{
    HdfsBlob *blob = (HdfsBlob *)self;
    cluster_unref(blob->cluster);
    g_free(blob->path);
    g_free(blob->inode_path);
    for (size_t i = 0; i < ROUTES; i++)
        g_free(blob->routes[i].url);
    g_cond_clear(&blob->asked);
    g_mutex_clear(&blob->lock);
}

Blob *webhdfs_blob_new(Cluster *cluster, const Dir *dir, const char *path, const Entry *entry)
{
    static const RemoteOps ops = {.stream = hdfs_stream, .destroy = hdfs_blob_destroy};
    g_autofree char *name = g_build_path("/", dir->name, entry->name, NULL);
    g_autofree char *id = g_strconcat(dir->id, "/", entry->name, "\n", entry->version, NULL);
    HdfsBlob *blob = remote_new(sizeof *blob, &ops, entry->size, name, id);
    blob->cluster = cluster_ref(cluster);
    blob->path = g_strdup(path);
    blob->inode = webhdfs_inode(entry);
    blob->mtime = entry->mtime;
    /* In a snapshot the number is that of the live file, and under /.reserved/raw of the decrypted.
     */
    if (blob->inode && !strstr(path, "/.snapshot/") && !g_str_has_prefix(path, "/.reserved/"))
        blob->inode_path = g_strdup_printf("/.reserved/.inodes/%" PRIu64, blob->inode);
    g_mutex_init(&blob->lock);
    g_cond_init(&blob->asked);
    return &blob->base.base;
}
