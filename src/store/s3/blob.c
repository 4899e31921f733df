#include "store/s3/blob.h"

#include "base/time.h"
#include "store/remote_blob.h"
#include "store/s3/version.h"

#include <inttypes.h>

#define REDIRECT_LIMIT 5

typedef struct {
    RemoteBlob base;
    S3Bucket *bucket;
    char *key;
    char *version;
    GMutex lock;
    char *alias; /* Guarded by the lock: what a CDN calls this version, or NULL. */
} S3Blob;

/* What is left of a ranged read. */
typedef struct {
    S3Blob *blob;
    const Sink *sink;
    uint64_t len, offset;
    Attempt *attempt;
    char *location;  /* Where the store has redirected this attempt, or NULL. */
    char *new_alias; /* What the reply from there called the object, if that was unknown. */
} RangeRead;

static bool check_version(const S3Blob *blob, const HttpReply *reply, GError **error)
{
    bool by_etag = s3_version_is_etag(blob->version);
    g_autofree char *version = s3_reply_version(reply, by_etag);
    if (!version || by_etag != s3_version_is_etag(version))
        return fail(error, CKPT_ERROR_IO, "the server's reply has no %s",
                    by_etag ? "ETag" : "Last-Modified");
    return g_str_equal(version, blob->version) ||
           fail(error, CKPT_ERROR_STALE, "was replaced after it was listed; open it again");
}

/* A CDN may have ETags of its own, or none. */
static bool check_alias(RangeRead *read, const HttpReply *reply, GError **error)
{
    const char *etag = http_header(reply, "etag");
    g_autofree char *alias =
        etag ? g_strdup(etag) : g_strndup(read->location, strcspn(read->location, "?"));
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&read->blob->lock);
    if (g_strcmp0(alias, read->blob->alias) == 0 || check_version(read->blob, reply, NULL))
        return true;
    read->new_alias = g_steal_pointer(&alias);
    return fail(error, CKPT_ERROR_IO, "the store redirects to an object of an unknown version");
}

/* If-Match is not relied on alone: a gateway may ignore it. */
static bool accept_range(void *data, const HttpReply *reply, GError **error)
{
    RangeRead *read = data;
    return (read->location ? check_alias(read, reply, error)
                           : check_version(read->blob, reply, error)) &&
           http_check_range(reply, read->len, read->offset, read->blob->base.base.size, error);
}

static bool write_range(void *data, const void *bytes, size_t len)
{
    RangeRead *read = data;
    size_t count = MIN(len, read->len);
    if (count > 0) {
        read->sink->write(read->sink->data, bytes, count);
        read->offset += count;
        read->len -= count;
        read->attempt->progressed = g_get_monotonic_time();
    }
    return count == len;
}

/* Sends no signature and no token. Any refusal is IO, since the store can give a fresh address. */
static bool follow(RangeRead *read, char *range, const HttpStream *stream, GError **error)
{
    g_autoptr(GPtrArray) headers = g_ptr_array_new();
    g_ptr_array_add(headers, range);
    for (int hops = 0;; hops++) {
        HttpRequest request = {.method = "GET",
                               .url = read->location,
                               .headers = headers,
                               .stream = stream,
                               .ca_bundle = read->blob->bucket->ca_bundle};
        g_autoptr(HttpReply) reply = aws_send(&request, read->attempt, error);
        if (!reply || reply->status / 100 == 2)
            return reply != NULL;
        if (!http_is_redirect(reply) || hops == REDIRECT_LIMIT)
            return fail(error, CKPT_ERROR_IO,
                        "the address to which the store redirects answered HTTP %ld",
                        reply->status);
        g_autofree char *from = read->location;
        read->location = http_redirect(reply, from, error);
        if (!read->location)
            return false;
    }
}

/* If the store still has the version after the CDN has answered, that answer was of this version.
 */
static bool confirm_alias(RangeRead *read, GError **error)
{
    S3Blob *blob = read->blob;
    g_autofree char *alias = g_steal_pointer(&read->new_alias);
    S3Request request = {.method = "HEAD", .key = blob->key};
    g_autoptr(HttpReply) reply = s3_send(blob->bucket, &request, read->attempt, error);
    if (!reply || !check_version(blob, reply, error))
        return false;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&blob->lock);
    g_free(blob->alias);
    blob->alias = g_steal_pointer(&alias);
    return true;
}

static bool read_rest(Attempt *attempt, void *data, GError **error)
{
    RangeRead *read = data;
    const S3Blob *blob = read->blob;
    read->attempt = attempt;
    g_autofree char *match = g_strdup_printf("if-match: \"%s\"", blob->version);
    g_autofree char *range = g_strdup_printf("range: bytes=%" PRIu64 "-%" PRIu64, read->offset,
                                             read->offset + read->len - 1);
    const char *headers[] = {range, s3_version_is_etag(blob->version) ? match : NULL, NULL};
    HttpStream stream = {accept_range, write_range, read};
    S3Request request = {.method = "GET",
                         .key = blob->key,
                         .headers = headers,
                         .stream = &stream,
                         .location = &read->location};
    g_autoptr(GError) failure = NULL;
    g_autoptr(HttpReply) reply = s3_send(blob->bucket, &request, attempt, &failure);
    if (read->location && !follow(read, range, &stream, &failure) && read->new_alias) {
        g_clear_error(&failure);
        if (confirm_alias(read, &failure))
            follow(read, range, &stream, &failure);
    }
    g_clear_pointer(&read->location, g_free);
    g_clear_pointer(&read->new_alias, g_free);
    if (read->len == 0)
        return true;
    return failure ? error_propagate(error, &failure)
                   : fail(error, CKPT_ERROR_IO, "the server's reply ended early");
}

static bool s3_stream(Blob *self, const Sink *sink, uint64_t len, uint64_t offset, GError **error)
{
    RangeRead read = {.blob = (S3Blob *)self, .sink = sink, .len = len, .offset = offset};
    RetryPolicy policy = {read.blob->bucket->timeout, sink->since, sink->cancel};
    return retry_run(self->name, &policy, read_rest, &read, error);
}

static void s3_blob_destroy(Blob *self)
{
    S3Blob *blob = (S3Blob *)self;
    s3_bucket_unref(blob->bucket);
    g_free(blob->key);
    g_free(blob->version);
    g_free(blob->alias);
    g_mutex_clear(&blob->lock);
}

/* The time is in the id because a gateway may keep an ETag when the file beneath it is replaced. */
Blob *s3_blob_new(S3Bucket *bucket, const Dir *dir, const char *prefix, const Entry *entry)
{
    static const RemoteOps ops = {.stream = s3_stream, .destroy = s3_blob_destroy};
    bool by_etag = s3_version_is_etag(entry->version);
    g_autofree char *name = g_strconcat(dir->name, "/", entry->name, NULL);
    g_autofree char *undated =
        g_strdup_printf("%s/%s\n%s\n%" PRIu64, dir->id, entry->name, entry->version, entry->size);
    g_autofree char *id =
        g_strdup_printf("%s\n%" PRId64, undated, by_etag ? entry->mtime / NANO : entry->mtime);
    S3Blob *blob = remote_new(sizeof *blob, &ops, entry->size, name, id);
    blob->base.former_id = by_etag ? g_steal_pointer(&undated) : NULL;
    blob->bucket = s3_bucket_ref(bucket);
    blob->key = g_strconcat(prefix, entry->name, NULL);
    blob->version = g_strdup(entry->version);
    g_mutex_init(&blob->lock);
    return &blob->base.base;
}
