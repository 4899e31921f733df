/* Removes the parts of a multipart upload that failed or crashed. */
#include "store/s3/target.h"

#include "http/xml.h"

/* Sets *reply to NULL if the upload is gone. */
static bool ask_of_upload(S3Target *target, const char *method, const char *path, const char *id,
                          HttpReply **reply, GError **error)
{
    g_autofree char *encoded = http_escape(id, NULL);
    g_autofree char *query = g_strconcat("uploadId=", encoded, NULL);
    g_autoptr(GError) failure = NULL;
    *reply =
        s3_target_ask(target, path, (S3Request){.method = method, .query = query}, NULL, &failure);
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
    g_autoptr(HttpReply) reply = s3_target_ask(
        target, path, (S3Request){.method = "GET", .key = "", .query = query}, NULL, error);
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

bool s3_abort(Target *self, const char *path, const char *upload_id, GError **error)
{
    S3Target *target = (S3Target *)self;
    g_mutex_lock(&target->lock);
    g_hash_table_remove(target->unfinished, upload_id);
    g_mutex_unlock(&target->lock);
    return g_str_equal(upload_id, S3_BEGUN) ? abort_empty_uploads(target, path, error)
                                            : abort_upload(target, path, upload_id, error);
}
