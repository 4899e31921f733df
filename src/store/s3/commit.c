/*
 * The request that makes an object appear carries If-None-Match or If-Match. Some stores ignore
 * these, some refuse them, and some want the ETag without quotes. So the name is checked just
 * before, which leaves one request for a race, and a refused condition is tried in the next style.
 */
#include "store/s3/target.h"

#include "base/log.h"
#include "http/xml.h"
#include "store/s3/version.h"

#include <stdatomic.h>

#define COMPLETED "CompleteMultipartUploadResult"
/* A check this recent is not repeated for a retry. */
#define CHECK_LIFE (G_TIME_SPAN_SECOND / 2)

typedef struct {
    S3Target *target;
    const Put *put;
    S3Request request;
    ConditionStyle style;
    gint64 checked;
    HttpReply *reply;
} Commit;

static bool check_name(Commit *commit, Attempt *attempt, GError **error)
{
    if (commit->checked && g_get_monotonic_time() - commit->checked < CHECK_LIFE)
        return true;
    g_auto(ObjectInfo) present = {0};
    if (!s3_target_head(commit->target, commit->request.key, &present, attempt, error))
        return false;
    commit->checked = g_get_monotonic_time();
    return g_strcmp0(present.version, commit->put->replaces) == 0 ||
           fail(error, CKPT_ERROR_STALE, S3_OVERTAKEN);
}

static char *condition_header(const Commit *commit)
{
    const char *replaces = commit->put->replaces;
    const char *quote = commit->style == CONDITION_QUOTED ? "\"" : "";
    if (commit->style == CONDITION_NONE || (replaces && !s3_version_is_etag(replaces)))
        return NULL;
    return replaces ? g_strconcat("if-match: ", quote, replaces, quote, NULL)
                    : g_strdup("if-none-match: *");
}

static bool commit_step(Attempt *attempt, void *data, GError **error)
{
    Commit *commit = data;
    while (check_name(commit, attempt, error)) {
        g_autofree char *condition = condition_header(commit);
        g_autoptr(GPtrArray) headers = g_ptr_array_new();
        for (const char *const *header = commit->request.headers; header && *header; header++)
            g_ptr_array_add(headers, (void *)*header);
        g_ptr_array_add(headers, condition);
        g_ptr_array_add(headers, NULL);
        long status = 0;
        S3Request request = commit->request;
        request.headers = (const char *const *)headers->pdata;
        request.status = &status;
        g_autoptr(GError) failure = NULL;
        commit->reply = s3_target_send(commit->target, &request, request.body ? COMPLETED : NULL,
                                       attempt, &failure);
        if (commit->reply)
            return true;
        if (condition && status == 501)
            commit->style = CONDITION_NONE;
        else if (condition && status == 412 && commit->put->replaces &&
                 commit->style == CONDITION_QUOTED)
            commit->style = CONDITION_BARE;
        else
            return error_propagate(error, &failure);
        attempt->permanent = false;
        commit->checked = 0;
    }
    return false;
}

/* A gateway may answer an upload with an ETag that it does not keep. */
static bool learn_version(const Commit *commit, ObjectInfo *stored, GError **error)
{
    const GString *body = commit->reply->body;
    g_autofree char *etag = commit->request.body ? xml_find(body->str, body->len, COMPLETED "/ETag")
                                                 : g_strdup(http_header(commit->reply, "etag"));
    uint64_t size = commit->put->content->size;
    *stored = (ObjectInfo){.version = s3_bare_etag(etag ? etag : ""), .size = size};
    bool has_etag = s3_version_is_etag(stored->version);
    if (has_etag && commit->target->keeps_etags)
        return true;
    g_auto(ObjectInfo) present = {0};
    if (!target_stat(&commit->target->base, commit->put->path, &present, error))
        return false;
    if (g_strcmp0(present.version, stored->version) == 0)
        commit->target->keeps_etags = true;
    if (has_etag && (!present.version || s3_version_is_etag(present.version)))
        return true;
    g_free(stored->version);
    stored->version = g_steal_pointer(&present.version);
    return (stored->version && present.size == size) ||
           fail(error, CKPT_ERROR_STALE, "%s/%s: " S3_OVERTAKEN, commit->target->base.top->name,
                commit->put->path);
}

bool s3_commit(S3Target *target, const Put *put, const S3Request *request, ObjectInfo *stored,
               GError **error)
{
    g_autofree char *key = g_strconcat(target->prefix, put->path, NULL);
    Commit commit = {.target = target, .put = put, .request = *request};
    commit.request.key = key;
    _Atomic ConditionStyle *learned = &target->styles[request->body != NULL][put->replaces != NULL];
    ConditionStyle first = commit.style = *learned;
    if (!target_retry(&target->base, put->path, commit_step, &commit, error))
        return false;
    if (commit.style != first)
        *learned = commit.style;
    if (commit.style == CONDITION_NONE && !atomic_exchange(&target->lacks_conditions, true))
        log_warning("%s: the store has no conditional writes, so each name is checked just before "
                    "it is written, and two jobs that write it at that very moment may overwrite "
                    "each other",
                    target->base.top->name);
    bool ok = learn_version(&commit, stored, error);
    http_reply_free(commit.reply);
    return ok;
}
