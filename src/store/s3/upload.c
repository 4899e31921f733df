/*
 * The store checks each body against its Content-MD5, and the request that makes the object appear
 * carries If-None-Match or If-Match. The owner tag is the object's x-amz-meta-ckptfs.
 *
 * The upload id is S3's, or BEGUN while the store has not yet told it.
 */
#include "store/s3/upload.h"

#include "base/parallel.h"
#include "base/time.h"
#include "http/xml.h"
#include "store/s3/dir.h"
#include "store/s3/listing.h"

#include <inttypes.h>

#define MIB ((uint64_t)1 << 20)
#define SMALLEST_PART (8 * MIB)
/* Larger parts save no time, and each failure would cost more. */
#define ROOMY_PART (64 * MIB)
#define ROOMY_COUNT 256
#define LARGEST_PART (5120 * MIB)
#define MOST_PAGES 1000
#define MOST_PARTS 10000
#define HASHED_PIECE ((size_t)256 << 10)
#define OWNER_HEADER "x-amz-meta-ckptfs"
#define OCTETS "content-type: application/octet-stream"
#define BEGUN "?"

typedef struct {
    Target base;
    S3Bucket *bucket;
    const char *prefix;
} S3Target;

typedef struct {
    S3Target *target;
    S3Request request;
    const char *wanted; /* An element that a good reply has. May be NULL. */
    HttpReply *reply;
} Query;

static bool query_step(Attempt *attempt, void *data, GError **error)
{
    Query *query = data;
    if (query->request.content || query->request.body)
        target_extend_timeout(&query->target->base, attempt);
    g_autoptr(HttpReply) reply = s3_send(query->target->bucket, &query->request, attempt, error);
    if (!reply)
        return false;
    g_autofree char *wanted =
        query->wanted ? xml_find(reply->body->str, reply->body->len, query->wanted) : NULL;
    /* A completion that takes long is answered with 200 before it is known to have worked. */
    if (query->wanted && (!wanted || !*wanted)) {
        g_autofree char *code = aws_reply_word(reply, "Error/Code");
        bool is_overtaken = code && (strstr(code, "Precondition") || strstr(code, "Conflict"));
        return fail(error, is_overtaken ? CKPT_ERROR_STALE : CKPT_ERROR_IO, "the store answered %s",
                    code ? code : "with other XML than expected");
    }
    if ((query->request.content || g_str_equal(query->request.method, "HEAD")) &&
        !http_header(reply, "etag"))
        return fail(error, CKPT_ERROR_IO, "the server's reply has no ETag");
    if (g_str_equal(query->request.method, "GET"))
        target_note_date(&query->target->base, reply);
    query->reply = g_steal_pointer(&reply);
    return true;
}

/* Asks about the object at `path`; or about the bucket, if the request's key is "". */
static HttpReply *ask(S3Target *target, const char *path, S3Request request, const char *wanted,
                      GError **error)
{
    g_autofree char *key = g_strconcat(target->prefix, path, NULL);
    Query query = {.target = target, .request = request, .wanted = wanted};
    query.request.key = request.key ? NULL : key;
    target_retry(&target->base, path, query_step, &query, error);
    return query.reply;
}

static bool s3_stat(Target *self, const char *path, ObjectInfo *stored, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(HttpReply) reply =
        ask((S3Target *)self, path, (S3Request){.method = "HEAD"}, NULL, &failure);
    if (!reply)
        return error_is(failure, CKPT_ERROR_STALE) || error_propagate(error, &failure);
    const char *length = http_header(reply, "content-length");
    *stored = (ObjectInfo){.version = s3_bare_etag(http_header(reply, "etag")),
                           .size = length ? g_ascii_strtoull(length, NULL, 10) : 0,
                           .mtime = time_from_seconds(http_header_time(reply, "last-modified")),
                           .owner_tag = g_strdup(http_header(reply, OWNER_HEADER))};
    return true;
}

static char *md5_header(Blob *content, GError **error)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_MD5);
    g_autofree guchar *piece = g_malloc(HASHED_PIECE);
    for (uint64_t offset = 0; offset < content->size; offset += HASHED_PIECE) {
        size_t len = MIN(HASHED_PIECE, content->size - offset);
        if (!context_may_wait(error) || !blob_read(content, piece, len, offset, error))
            return NULL;
        g_checksum_update(checksum, piece, (gssize)len);
    }
    guint8 digest[16];
    gsize len = sizeof digest;
    g_checksum_get_digest(checksum, digest, &len);
    g_autofree char *encoded = g_base64_encode(digest, len);
    return g_strconcat("content-md5: ", encoded, NULL);
}

/* One file on its way. */
typedef struct {
    S3Target *target;
    const Put *put;
    const char *owner_tag, *condition; /* Headers. */
    /* In parts. */
    uint64_t part_size;
    const char *id; /* Encoded. */
    char **etags;
    const char *source; /* The header that names the object to copy; NULL if content is sent. */
} Sending;

/* Sends a part if there is a `query`, or else the whole object. Returns the ETag. */
static char *send_content(const Sending *sending, Blob *content, const char *query, GError **error)
{
    target_begin_transfer(&sending->target->base);
    g_autofree char *md5 = md5_header(content, error);
    /* That the upload was begun shows that its parts are welcome, so they do not wait to hear it.
     */
    const char *part[] = {md5, "expect:", NULL};
    const char *whole[] = {md5, OCTETS, sending->owner_tag, sending->condition, NULL};
    S3Request request = {.method = "PUT",
                         .query = query,
                         .headers = query ? part : whole,
                         .content = &(HttpContent){content, sending->put->sent}};
    g_autoptr(HttpReply) reply =
        md5 ? ask(sending->target, sending->put->path, request, NULL, error) : NULL;
    target_end_transfer(&sending->target->base);
    return reply ? s3_bare_etag(http_header(reply, "etag")) : NULL;
}

static char *ask_for_text(const Sending *sending, S3Request request, const char *element,
                          GError **error)
{
    g_autoptr(HttpReply) reply = ask(sending->target, sending->put->path, request, element, error);
    return reply ? xml_find(reply->body->str, reply->body->len, element) : NULL;
}

/* As send_content(), from the object that is being copied. */
static char *copy_content(const Sending *sending, uint64_t start, uint64_t len, const char *query,
                          GError **error)
{
    g_autofree char *range = g_strdup_printf("x-amz-copy-source-range: bytes=%" PRIu64 "-%" PRIu64,
                                             start, start + len - 1);
    const char *headers[] = {sending->source, query ? range : NULL, NULL};
    g_autoptr(GBytes) nothing = g_bytes_new(NULL, 0);
    S3Request request = {.method = "PUT", .query = query, .headers = headers, .body = nothing};
    g_autofree char *etag = ask_for_text(
        sending, request, query ? "CopyPartResult/ETag" : "CopyObjectResult/ETag", error);
    return etag ? s3_bare_etag(etag) : NULL;
}

static bool send_part(size_t index, void *data, GError **error)
{
    const Sending *sending = data;
    Blob *content = sending->put->content;
    uint64_t start = index * sending->part_size;
    g_autoptr(Blob) part =
        blob_slice(content, start, MIN(sending->part_size, content->size - start));
    g_autofree char *query = g_strdup_printf("partNumber=%zu&uploadId=%s", index + 1, sending->id);
    sending->etags[index] = sending->source ? copy_content(sending, start, part->size, query, error)
                                            : send_content(sending, part, query, error);
    return sending->etags[index] != NULL;
}

static char *begin_upload(const Sending *sending, GError **error)
{
    const Put *put = sending->put;
    if (!put->keep_upload_id(BEGUN, put->data, error))
        return NULL;
    g_autoptr(GBytes) nothing = g_bytes_new(NULL, 0);
    const char *headers[] = {OCTETS, sending->owner_tag, NULL};
    S3Request request = {
        .method = "POST", .query = "uploads=", .headers = headers, .body = nothing};
    g_autofree char *id =
        ask_for_text(sending, request, "InitiateMultipartUploadResult/UploadId", error);
    return id && put->keep_upload_id(id, put->data, error) ? http_escape(id, NULL) : NULL;
}

static char *complete_upload(const Sending *sending, GError **error)
{
    GString *xml = g_string_new("<CompleteMultipartUpload>");
    for (size_t i = 0; sending->etags[i]; i++) {
        g_autofree char *etag = g_markup_escape_text(sending->etags[i], -1);
        g_string_append_printf(xml, "<Part><PartNumber>%zu</PartNumber><ETag>\"%s\"</ETag></Part>",
                               i + 1, etag);
    }
    g_autoptr(GBytes) body =
        g_string_free_to_bytes(g_string_append(xml, "</CompleteMultipartUpload>"));
    g_autofree char *query = g_strconcat("uploadId=", sending->id, NULL);
    const char *headers[] = {"content-type: application/xml", sending->condition, NULL};
    S3Request request = {.method = "POST", .query = query, .headers = headers, .body = body};
    g_autofree char *etag =
        ask_for_text(sending, request, "CompleteMultipartUploadResult/ETag", error);
    return etag ? s3_bare_etag(etag) : NULL;
}

static char *send_in_parts(Sending *sending, GError **error)
{
    Blob *content = sending->put->content;
    if (sending->part_size > LARGEST_PART)
        return fail_null(error, CKPT_ERROR_LIMIT, "%s: is too large for S3; save it in shards",
                         content->name);
    g_autofree char *id = begin_upload(sending, error);
    if (!id)
        return NULL;
    size_t count = (content->size + sending->part_size - 1) / sending->part_size;
    sending->id = id;
    sending->etags = g_new0(char *, count + 1);
    char *etag = parallel_for_dedicated(count, TARGET_TRANSFERS, send_part, sending, error)
                     ? complete_upload(sending, error)
                     : NULL;
    for (size_t i = 0; i < count; i++)
        g_free(sending->etags[i]);
    g_free((void *)sending->etags);
    return etag;
}

uint64_t s3_part_size(uint64_t file_size)
{
    uint64_t size = CLAMP(file_size / ROOMY_COUNT, SMALLEST_PART, ROOMY_PART);
    size = MAX(size, (file_size + MOST_PARTS - 1) / MOST_PARTS);
    return (size + MIB - 1) / MIB * MIB;
}

static bool s3_put(Target *self, const Put *put, ObjectInfo *stored, GError **error)
{
    g_autofree char *owner_tag = g_strconcat(OWNER_HEADER ": ", put->owner_tag, NULL);
    g_autofree char *condition = put->replaces ? g_strdup_printf("if-match: \"%s\"", put->replaces)
                                               : g_strdup("if-none-match: *");
    Sending sending = {.target = (S3Target *)self,
                       .put = put,
                       .owner_tag = owner_tag,
                       .condition = condition,
                       .part_size = s3_part_size(put->content->size)};
    stored->size = put->content->size;
    stored->version = stored->size <= sending.part_size
                          ? send_content(&sending, put->content, NULL, error)
                          : send_in_parts(&sending, error);
    return stored->version != NULL;
}

/* Sets *reply to NULL if the upload is gone. */
static bool ask_of_upload(S3Target *target, const char *method, const char *path, const char *id,
                          HttpReply **reply, GError **error)
{
    g_autofree char *encoded = http_escape(id, NULL);
    g_autofree char *query = g_strconcat("uploadId=", encoded, NULL);
    g_autoptr(GError) failure = NULL;
    *reply = ask(target, path, (S3Request){.method = method, .query = query}, NULL, &failure);
    return *reply || error_is(failure, CKPT_ERROR_STALE) || error_propagate(error, &failure);
}

static bool abort_upload(S3Target *target, const char *path, const char *id, GError **error)
{
    g_autoptr(HttpReply) reply = NULL;
    return ask_of_upload(target, "DELETE", path, id, &reply, error);
}

typedef struct {
    const char *key;
    bool matches;
    char *id;
    GPtrArray *ids;
} Uploads;

static void note_upload(const char *path, const char *text, void *data)
{
    Uploads *uploads = data;
    if (g_str_has_suffix(path, "/Upload/Key"))
        uploads->matches = g_str_equal(text, uploads->key);
    if (g_str_has_suffix(path, "/Upload/UploadId") && !uploads->id)
        uploads->id = g_strdup(text);
    if (g_str_has_suffix(path, "/Upload") && uploads->matches && uploads->id)
        g_ptr_array_add(uploads->ids, g_steal_pointer(&uploads->id));
    if (g_str_has_suffix(path, "/Upload"))
        g_clear_pointer(&uploads->id, g_free);
}

/* An upload whose id never reached us has no parts, which tells it from someone else's. */
static bool abort_empty_uploads(S3Target *target, const char *path, GError **error)
{
    g_autofree char *key = g_strconcat(target->prefix, path, NULL);
    g_autofree char *encoded = http_escape(key, NULL);
    g_autofree char *query = g_strconcat("prefix=", encoded, "&uploads=", NULL);
    g_autoptr(HttpReply) reply =
        ask(target, path, (S3Request){.method = "GET", .key = "", .query = query}, NULL, error);
    if (!reply)
        return false;
    g_autoptr(GPtrArray) ids = g_ptr_array_new_with_free_func(g_free);
    Uploads uploads = {.key = key, .ids = ids};
    xml_walk(reply->body->str, reply->body->len, note_upload, &uploads, NULL);
    g_free(uploads.id);
    for (guint i = 0; i < ids->len; i++) {
        g_autoptr(HttpReply) parts = NULL;
        if (!ask_of_upload(target, "GET", path, ids->pdata[i], &parts, error) ||
            (parts && !strstr(parts->body->str, "<Part>") &&
             !abort_upload(target, path, ids->pdata[i], error)))
            return false;
    }
    return true;
}

static bool s3_abort(Target *self, const char *path, const char *upload_id, GError **error)
{
    return g_str_equal(upload_id, BEGUN) ? abort_empty_uploads((S3Target *)self, path, error)
                                         : abort_upload((S3Target *)self, path, upload_id, error);
}

static bool s3_copy(Target *self, const char *from, const Put *to, GError **error)
{
    S3Target *target = (S3Target *)self;
    g_autofree char *key = g_strconcat(target->bucket->name, "/", target->prefix, from, NULL);
    g_autofree char *encoded = http_escape(key, "/");
    g_autofree char *source = g_strconcat("x-amz-copy-source: /", encoded, NULL);
    uint64_t size = to->content->size;
    Sending sending = {.target = target,
                       .put = to,
                       .part_size = MAX(s3_part_size(size), ROOMY_PART),
                       .source = source};
    g_autofree char *etag = size <= sending.part_size ? copy_content(&sending, 0, size, NULL, error)
                                                      : send_in_parts(&sending, error);
    return etag != NULL;
}

static bool s3_remove(Target *self, const char *path, GError **error)
{
    g_autoptr(HttpReply) reply =
        ask((S3Target *)self, path, (S3Request){.method = "DELETE"}, NULL, error);
    return reply != NULL;
}

static Listing *s3_list_start(Target *self, const char *folder, const char *start, GError **error)
{
    S3Target *target = (S3Target *)self;
    g_autofree char *above = g_strconcat(target->prefix, folder, *folder ? "/" : "", NULL);
    g_autofree char *key = g_strconcat(above, start, NULL);
    g_autofree char *token = NULL;
    g_autoptr(Listing) listing = listing_new();
    for (int page = 0; page < MOST_PAGES; page++) {
        g_autofree char *last = g_steal_pointer(&token);
        g_autofree char *query = s3_listing_query(key, last, S3_PAGE_KEYS);
        g_autoptr(HttpReply) reply = ask(
            target, folder, (S3Request){.method = "GET", .key = "", .query = query}, NULL, error);
        if (!reply ||
            !s3_listing_parse(reply->body->str, reply->body->len, above, listing, &token, error))
            return NULL;
        if (!token)
            return listing_finish(g_steal_pointer(&listing));
    }
    return fail_null(error, CKPT_ERROR_IO, "%s/%s: lists more than %d pages; split it up",
                     self->top->name, folder, MOST_PAGES);
}

Target *s3_target_new(Dir *top)
{
    static const TargetOps ops = {.stat = s3_stat,
                                  .put = s3_put,
                                  .abort = s3_abort,
                                  .list = s3_list_start,
                                  .copy = s3_copy,
                                  .remove = s3_remove};
    const char *prefix;
    S3Bucket *bucket = s3_locate(top, &prefix);
    S3Target *target = target_new(sizeof *target, &ops, top, bucket->timeout);
    target->bucket = bucket;
    target->prefix = prefix;
    return &target->base;
}
