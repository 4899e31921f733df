/* Sends or copies an object, whole or in parts. The store checks each body against its Content-MD5.
 */
#include "store/s3/upload.h"

#include "base/parallel.h"
#include "http/xml.h"
#include "store/s3/target.h"
#include "store/s3/version.h"

#include <inttypes.h>

#define MIB ((uint64_t)1 << 20)
#define SMALLEST_PART (8 * MIB)
/* Larger parts save no time, and each failure would cost more. */
#define ROOMY_PART (64 * MIB)
#define ROOMY_COUNT 256
#define LARGEST_PART (5120 * MIB)
#define MOST_PARTS 10000
#define HASHED_PIECE ((size_t)256 << 10)

typedef struct {
    char *md5, *etag; /* NULL until the store has it. */
} UploadPart;

/* What the store has of a multipart upload. */
typedef struct {
    char *owner_header;
    size_t count;
    UploadPart each[];
} UploadParts;

/* One file on its way. */
typedef struct {
    S3Target *target;
    const Put *put;
    /* Headers, of which a copy has only the second. */
    const char *owner_header, *source_header;
    uint64_t part_size;
    char *id; /* Of the multipart upload. */
    UploadParts *parts;
} Sending;

void s3_parts_free(void *data)
{
    UploadParts *parts = data;
    for (size_t i = 0; i < parts->count; i++) {
        g_free(parts->each[i].md5);
        g_free(parts->each[i].etag);
    }
    g_free(parts->owner_header);
    g_free(parts);
}

uint64_t s3_part_size(uint64_t file_size)
{
    uint64_t size = CLAMP(file_size / ROOMY_COUNT, SMALLEST_PART, ROOMY_PART);
    size = MAX(size, (file_size + MOST_PARTS - 1) / MOST_PARTS);
    return (size + MIB - 1) / MIB * MIB;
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

static char *ask_for_text(const Sending *sending, S3Request request, const char *result,
                          const char *field, GError **error)
{
    const char *path = sending->put->path;
    g_autoptr(HttpReply) reply = s3_target_ask(sending->target, path, request, result, error);
    if (!reply)
        return NULL;
    g_autofree char *element = g_strconcat(result, "/", field, NULL);
    char *text = xml_find(reply->body->str, reply->body->len, element);
    return text ? text : g_strdup("");
}

/* Copies a part if there is a `query`, or else the whole object. Returns the ETag. */
static char *copy_content(const Sending *sending, uint64_t start, uint64_t len, const char *query,
                          GError **error)
{
    g_autofree char *range = g_strdup_printf("x-amz-copy-source-range: bytes=%" PRIu64 "-%" PRIu64,
                                             start, start + len - 1);
    const char *headers[] = {sending->source_header, query ? range : NULL, NULL};
    g_autoptr(GBytes) nothing = g_bytes_new(NULL, 0);
    S3Request request = {
        .method = "PUT", .query = query, .headers = headers, .body = nothing, .is_slow = true};
    return ask_for_text(sending, request, query ? "CopyPartResult" : "CopyObjectResult", "ETag",
                        error);
}

static bool send_part_content(const Sending *sending, UploadPart *part, Blob *content,
                              const char *query, GError **error)
{
    g_autofree char *md5 = md5_header(content, error);
    if (!md5)
        return false;
    if (g_strcmp0(md5, part->md5) == 0) {
        *sending->put->sent += content->size;
        return true;
    }
    g_clear_pointer(&part->md5, g_free);
    /* The upload was begun, so its parts are welcome and need not wait to hear it. */
    const char *headers[] = {md5, "expect:", NULL};
    S3Request request = {.method = "PUT",
                         .query = query,
                         .headers = headers,
                         .content = &(HttpContent){content, sending->put->sent}};
    g_autoptr(HttpReply) reply =
        s3_target_ask(sending->target, sending->put->path, request, NULL, error);
    if (!reply)
        return false;
    g_free(part->etag);
    *part = (UploadPart){g_steal_pointer(&md5), g_strdup(http_header(reply, "etag"))};
    return true;
}

static bool send_part(size_t index, void *data, GError **error)
{
    const Sending *sending = data;
    UploadPart *part = &sending->parts->each[index];
    Blob *whole = sending->put->content;
    uint64_t start = index * sending->part_size, len = MIN(sending->part_size, whole->size - start);
    g_autofree char *id = http_escape(sending->id, NULL);
    g_autofree char *query = g_strdup_printf("partNumber=%zu&uploadId=%s", index + 1, id);
    if (sending->source_header) {
        part->etag = copy_content(sending, start, len, query, error);
        return part->etag != NULL;
    }
    g_autoptr(Blob) content = blob_slice(whole, start, len);
    target_begin_transfer(&sending->target->base);
    bool ok = send_part_content(sending, part, content, query, error);
    target_end_transfer(&sending->target->base);
    return ok;
}

/* Takes up the put's earlier upload if its parts are remembered, or else aborts it. */
static bool resume_upload(Sending *sending, size_t count, GError **error)
{
    S3Target *target = sending->target;
    const char *id = sending->put->resumes;
    if (!id)
        return true;
    g_mutex_lock(&target->lock);
    const UploadParts *parts = g_hash_table_lookup(target->unfinished, id);
    if (parts && parts->count == count &&
        g_strcmp0(parts->owner_header, sending->owner_header) == 0)
        g_hash_table_steal_extended(target->unfinished, id, (void **)&sending->id,
                                    (void **)&sending->parts);
    g_mutex_unlock(&target->lock);
    return sending->id || target_abort_resumed(&target->base, sending->put, error);
}

static bool begin_upload(Sending *sending, size_t count, GError **error)
{
    const Put *put = sending->put;
    sending->parts = g_malloc0(sizeof(UploadParts) + count * sizeof(UploadPart));
    sending->parts->owner_header = g_strdup(sending->owner_header);
    sending->parts->count = count;
    if (!put->keep_upload_id(S3_BEGUN, put->data, error))
        return false;
    g_autoptr(GBytes) nothing = g_bytes_new(NULL, 0);
    const char *headers[] = {sending->owner_header, NULL};
    S3Request request = {
        .method = "POST", .query = "uploads=", .headers = headers, .body = nothing};
    sending->id =
        ask_for_text(sending, request, "InitiateMultipartUploadResult", "UploadId", error);
    if (sending->id && !*sending->id)
        return fail(error, CKPT_ERROR_IO, "%s: the store gave its upload no id", put->path);
    return sending->id && put->keep_upload_id(sending->id, put->data, error);
}

/* `stored` is NULL for a copy, which replaces whatever is there. */
static bool complete_upload(const Sending *sending, ObjectInfo *stored, GError **error)
{
    GString *xml = g_string_new("<CompleteMultipartUpload>");
    for (size_t i = 0; i < sending->parts->count; i++) {
        const char *given = sending->parts->each[i].etag;
        g_autofree char *bare = s3_bare_etag(given ? given : "");
        g_autofree char *etag = g_markup_escape_text(bare, -1);
        g_string_append_printf(xml, "<Part><PartNumber>%zu</PartNumber><ETag>\"%s\"</ETag></Part>",
                               i + 1, etag);
    }
    g_autoptr(GBytes) body =
        g_string_free_to_bytes(g_string_append(xml, "</CompleteMultipartUpload>"));
    g_autofree char *id = http_escape(sending->id, NULL);
    g_autofree char *query = g_strconcat("uploadId=", id, NULL);
    S3Request request = {.method = "POST", .query = query, .body = body, .is_slow = true};
    if (stored)
        return s3_commit(sending->target, sending->put, &request, stored, error);
    g_autofree char *etag =
        ask_for_text(sending, request, "CompleteMultipartUploadResult", "ETag", error);
    return etag != NULL;
}

static bool send_in_parts(Sending *sending, ObjectInfo *stored, GError **error)
{
    Blob *content = sending->put->content;
    if (sending->part_size > LARGEST_PART)
        return fail(error, CKPT_ERROR_LIMIT, "%s: is too large for S3; save it in shards",
                    content->name);
    size_t count = (content->size + sending->part_size - 1) / sending->part_size;
    if (!resume_upload(sending, count, error))
        return false;
    g_autoptr(GError) failure = NULL;
    bool is_begun = sending->id || begin_upload(sending, count, &failure);
    if (is_begun && parallel_for_dedicated(count, TARGET_TRANSFERS, send_part, sending, &failure))
        complete_upload(sending, stored, &failure);
    if (is_begun && stored && error_is(failure, CKPT_ERROR_IO)) {
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sending->target->lock);
        g_hash_table_replace(sending->target->unfinished, sending->id, sending->parts);
    } else {
        g_free(sending->id);
        s3_parts_free(sending->parts);
    }
    return !failure || error_propagate(error, &failure);
}

bool s3_put(Target *self, const Put *put, ObjectInfo *stored, GError **error)
{
    g_autofree char *owner = g_strconcat(S3_OWNER_HEADER ": ", put->owner_tag, NULL);
    Sending sending = {.target = (S3Target *)self,
                       .put = put,
                       .owner_header = owner,
                       .part_size = s3_part_size(put->content->size)};
    if (put->content->size > sending.part_size)
        return send_in_parts(&sending, stored, error);
    if (!target_abort_resumed(self, put, error))
        return false;
    target_begin_transfer(self);
    g_autofree char *md5 = md5_header(put->content, error);
    const char *headers[] = {md5, owner, NULL};
    S3Request request = {
        .method = "PUT", .headers = headers, .content = &(HttpContent){put->content, put->sent}};
    bool ok = md5 && s3_commit(sending.target, put, &request, stored, error);
    target_end_transfer(self);
    return ok;
}

bool s3_copy(Target *self, const char *from, const Put *to, GError **error)
{
    S3Target *target = (S3Target *)self;
    g_autofree char *key = g_strconcat(target->bucket->name, "/", target->prefix, from, NULL);
    g_autofree char *encoded = http_escape(key, "/");
    g_autofree char *source = g_strconcat("x-amz-copy-source: /", encoded, NULL);
    uint64_t size = to->content->size;
    Sending sending = {.target = target,
                       .put = to,
                       .source_header = source,
                       .part_size = MAX(s3_part_size(size), ROOMY_PART)};
    if (size > sending.part_size)
        return send_in_parts(&sending, NULL, error);
    g_autofree char *etag = copy_content(&sending, 0, size, NULL, error);
    return etag != NULL;
}
