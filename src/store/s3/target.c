#include "store/s3/target.h"

#include "base/path.h"
#include "base/time.h"
#include "http/xml.h"
#include "store/s3/dir.h"
#include "store/s3/listing.h"
#include "store/s3/upload.h"
#include "store/s3/version.h"

#define MOST_PAGES 1000
/* A completion or a copy may be silent for this many times --timeout. */
#define SLOW_TIMEOUTS 5

/* A request that takes long is answered with 200 before it is known to have worked. */
static bool check_result(const HttpReply *reply, const char *result, GError **error)
{
    g_autofree char *found = xml_find(reply->body->str, reply->body->len, result);
    if (found)
        return true;
    g_autofree char *code = aws_reply_word(reply, "Error/Code");
    g_autofree char *said = aws_reply_quote(reply, "Error", NULL);
    bool is_overtaken = code && (strstr(code, "Precondition") || strstr(code, "Conflict"));
    return fail(error, is_overtaken ? CKPT_ERROR_STALE : CKPT_ERROR_IO, "the store answered %s",
                code ? said : "with other XML than expected");
}

HttpReply *s3_target_send(S3Target *target, const S3Request *request, const char *result,
                          Attempt *attempt, GError **error)
{
    gint64 usual = attempt->stall_timeout;
    if (request->content || request->body)
        target_extend_timeout(&target->base, attempt);
    if (request->is_slow)
        attempt->stall_timeout =
            (gint64)(MIN(target->bucket->timeout, G_MAXINT32) * SLOW_TIMEOUTS * G_TIME_SPAN_SECOND);
    g_autoptr(HttpReply) reply = s3_send(target->bucket, request, attempt, error);
    if (!attempt->stalled)
        attempt->stall_timeout = usual;
    if (!reply || (result && !check_result(reply, result, error)))
        return NULL;
    if (g_str_equal(request->method, "GET"))
        target_note_date(&target->base, reply);
    return g_steal_pointer(&reply);
}

typedef struct {
    S3Target *target;
    S3Request request;
    const char *result;
    HttpReply *reply;
    ObjectInfo *stored;
} Query;

static bool query_step(Attempt *attempt, void *data, GError **error)
{
    Query *query = data;
    query->reply = s3_target_send(query->target, &query->request, query->result, attempt, error);
    return query->reply != NULL;
}

HttpReply *s3_target_ask(S3Target *target, const char *path, S3Request request, const char *result,
                         GError **error)
{
    g_autofree char *key = g_strconcat(target->prefix, path, NULL);
    Query query = {.target = target, .request = request, .result = result};
    query.request.key = request.key ? NULL : key;
    target_retry(&target->base, path, query_step, &query, error);
    return query.reply;
}

/* Of the keys that begin with it, a key itself is listed first. */
static bool find_absence(S3Target *target, const char *key, bool *is_absent, Attempt *attempt,
                         GError **error)
{
    const char *name = path_base_name(key);
    g_autofree char *folder = g_strndup(key, (size_t)(name - key)), *next = NULL;
    g_autofree char *query = s3_listing_query(key, NULL, 1);
    S3Request request = {.method = "GET", .query = query};
    g_autoptr(HttpReply) reply = s3_send(target->bucket, &request, attempt, error);
    g_autoptr(Listing) listing = listing_new();
    if (!reply ||
        !s3_listing_parse(reply->body->str, reply->body->len, folder, listing, &next, error))
        return false;
    const Entry *entry = listing_find(listing_finish(listing), name);
    *is_absent = entry ? entry->kind == ENTRY_DIR : listing->count > 0 || !next;
    return true;
}

/* To a key that may list only one prefix, some stores deny that a name is missing. */
bool s3_target_head(S3Target *target, const char *key, ObjectInfo *stored, Attempt *attempt,
                    GError **error)
{
    bool lists_first = target->hides_absence, is_absent = false;
    if (lists_first && (!find_absence(target, key, &is_absent, attempt, error) || is_absent))
        return is_absent;
    long status = 0;
    S3Request request = {.method = "HEAD", .key = key, .status = &status};
    g_autoptr(GError) failure = NULL;
    g_autoptr(HttpReply) reply = s3_send(target->bucket, &request, attempt, &failure);
    bool is_permanent = attempt->permanent;
    attempt->permanent = false;
    if (status == 403 && !find_absence(target, key, &is_absent, attempt, error))
        return false;
    if (is_absent)
        target->hides_absence = true;
    if (is_absent || error_is(failure, CKPT_ERROR_STALE))
        return true;
    attempt->permanent = is_permanent;
    if (!reply)
        return error_propagate(error, &failure);
    *stored = (ObjectInfo){.version = s3_reply_version(reply, true),
                           .size = http_whole_size(reply),
                           .mtime = time_from_seconds(http_header_time(reply, "last-modified"))};
    if (!stored->version)
        return fail(error, CKPT_ERROR_IO, "the server's reply has no ETag and no Last-Modified");
    stored->owner_tag = g_strdup(http_header(reply, S3_OWNER_HEADER));
    return true;
}

static bool stat_step(Attempt *attempt, void *data, GError **error)
{
    const Query *query = data;
    return s3_target_head(query->target, query->request.key, query->stored, attempt, error);
}

static bool s3_stat(Target *self, const char *path, ObjectInfo *stored, GError **error)
{
    g_autofree char *key = g_strconcat(((S3Target *)self)->prefix, path, NULL);
    Query query = {.target = (S3Target *)self, .request.key = key, .stored = stored};
    return target_retry(self, path, stat_step, &query, error);
}

static bool s3_remove(Target *self, const char *path, GError **error)
{
    g_autoptr(HttpReply) reply =
        s3_target_ask((S3Target *)self, path, (S3Request){.method = "DELETE"}, NULL, error);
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
        g_autoptr(HttpReply) reply = s3_target_ask(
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

static void s3_target_destroy(Target *self)
{
    g_hash_table_unref(((S3Target *)self)->unfinished);
    g_mutex_clear(&((S3Target *)self)->lock);
}

Target *s3_target_new(Dir *top)
{
    static const TargetOps ops = {.stat = s3_stat,
                                  .put = s3_put,
                                  .abort = s3_abort,
                                  .list = s3_list_start,
                                  .copy = s3_copy,
                                  .remove = s3_remove,
                                  .destroy = s3_target_destroy};
    const char *prefix;
    S3Bucket *bucket = s3_locate(top, &prefix);
    S3Target *target = target_new(sizeof *target, &ops, top, bucket->timeout);
    target->bucket = bucket;
    target->prefix = prefix;
    g_mutex_init(&target->lock);
    target->unfinished = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, s3_parts_free);
    return &target->base;
}
