/* "sync", and the uploads in "status". */
#include "control/dispatch.h"
#include "control/status.h"

#define LISTED_LIMIT 1000

static const char *state_of(const UploadEntry *entry)
{
    if (!entry->problem)
        return entry->is_sending ? "uploading" : "waiting";
    return error_is(entry->problem, CKPT_ERROR_IO)            ? "retrying"
           : error_is(entry->problem, CKPT_ERROR_UNSUPPORTED) ? "conflict"
           : error_is(entry->problem, CKPT_ERROR_INCOMPLETE)  ? "incomplete"
                                                              : "failed";
}

static json_object *describe(const UploadReport *report, json_object *object)
{
    json_object *pending = json_object_new_array();
    uint64_t failing = 0;
    for (guint i = 0; i < report->pending->len; i++) {
        const UploadEntry *entry = &g_array_index(report->pending, UploadEntry, i);
        failing += entry->problem != NULL;
        if (i >= LISTED_LIMIT && (!entry->problem || failing > LISTED_LIMIT))
            continue;
        json_object *item = json_object_new_object();
        json_set_path(item, "path", entry->path);
        json_set_text(item, "state", state_of(entry));
        json_set_count(item, "bytes", entry->bytes);
        json_set_text(item, "error", entry->problem ? entry->problem->message : NULL);
        json_object_array_add(pending, item);
    }
    json_set_text(object, "target", report->target);
    json_set_count(object, "uploaded_bytes", report->uploaded_bytes);
    json_set_count(object, "pending_count", report->pending->len);
    json_set_count(object, "pending_bytes", report->pending_bytes);
    json_set_count(object, "failing_count", failing);
    json_object_object_add(object, "pending", pending);
    json_object *unfinished = json_object_new_array();
    for (guint i = 0; i < MIN(report->unfinished->len, LISTED_LIMIT); i++) {
        const UploadEntry *entry = &g_array_index(report->unfinished, UploadEntry, i);
        json_object *item = json_object_new_object();
        json_set_path(item, "path", entry->path);
        json_set_text(item, "reason", entry->problem->message);
        json_object_array_add(unfinished, item);
    }
    json_object_object_add(object, "unfinished", unfinished);
    return object;
}

json_object *status_of_uploads(Uploader *uploader)
{
    if (!uploader)
        return NULL;
    g_auto(UploadReport) report = uploader_report(uploader);
    return describe(&report, json_object_new_object());
}

json_object *handle_sync(Call *call, GError **error)
{
    g_autofree char *path = call_path(call, error);
    if (!path)
        return NULL;
    if (!call->uploader)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "this mount uploads nothing; mount with --upload=SOURCE");
    SyncRequest request = {
        .path = path, .cancel = call->cancel, .done = &call->done, .total = &call->total};
    json_number(call->request, "timeout", &request.timeout);
    g_auto(UploadReport) report = uploader_sync(call->uploader, &request);
    if (!context_may_wait(error))
        return NULL;
    g_autoptr(GError) failure = NULL;
    if (!report.is_known && report.pending->len == 0)
        node_free(tree_lookup(call->tree, path, &failure));
    if (error_is(failure, CKPT_ERROR_ABSENT))
        return fail_null(error, CKPT_ERROR_ABSENT,
                         "%s: is not in the mount, so nothing of it is stored; check the path",
                         path);
    json_object *answer = answer_new();
    json_set_count(answer, "local_only_count", report.local_only);
    return describe(&report, answer);
}
