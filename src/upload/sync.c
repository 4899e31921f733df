/* Tells what is pending, and waits for it. */
#include "upload/uploader_private.h"

#include "base/path.h"
#include "upload/copies/outdated.h"
#include "upload/removals.h"
#include "upload/send/modes.h"

#define LOOK_TIMEOUT (2 * G_TIME_SPAN_SECOND)
#define WAIT_STEP (100 * G_TIME_SPAN_MILLISECOND)
/* How often what a check has found missing is sent again within one sync. */
#define MOST_ROUNDS 4

static void entry_clear(void *data)
{
    UploadEntry *entry = data;
    g_free(entry->path);
    g_clear_error(&entry->problem);
}

void upload_report_clear(UploadReport *report)
{
    g_clear_pointer(&report->pending, g_array_unref);
    g_clear_pointer(&report->unfinished, g_array_unref);
}

static bool overlap(const char *one, const char *other)
{
    return path_within(one, other) || path_within(other, one);
}

static uint64_t bytes_left(const Pending *pending)
{
    return pending->bytes - MIN(pending->sent, pending->bytes);
}

/* Takes the entry's problem. */
static void add_entry(const Uploader *uploader, GArray *entries, const char *path,
                      UploadEntry entry)
{
    entry.path = path_join(local_layer_prefix(uploader->context.local), path);
    g_array_append_val(entries, entry);
}

static int by_path(const void *one, const void *other)
{
    return strcmp(((const UploadEntry *)one)->path, ((const UploadEntry *)other)->path);
}

static GArray *entry_array_new(void)
{
    GArray *entries = g_array_new(FALSE, FALSE, sizeof(UploadEntry));
    g_array_set_clear_func(entries, entry_clear);
    return entries;
}

static GError *problem_of(const Uploader *uploader, const Pending *pending)
{
    if (pending->problem)
        return g_error_copy(pending->problem);
    if (!uploader->outage || pending->is_sending)
        return NULL;
    return g_error_new(CKPT_ERROR, CKPT_ERROR_IO, "%s: waits for %s to answer again", pending->path,
                       uploader->context.target->top->name);
}

static bool is_unfinished(const JournalEntry *entry)
{
    return entry->unfinished && !entry->is_dirty;
}

static void add_unfinished(const Uploader *uploader, const char *path, UploadReport *report)
{
    const UploadContext *context = &uploader->context;
    g_autoptr(GPtrArray) paths = journal_find(context->journal, path, is_unfinished);
    for (guint i = 0; i < paths->len; i++) {
        g_auto(JournalEntry) name = journal_get(context->journal, paths->pdata[i]);
        struct stat status;
        if (name.unfinished && upload_stat(context, paths->pdata[i], &status))
            add_entry(uploader, report->unfinished, paths->pdata[i],
                      (UploadEntry){.problem = g_error_new_literal(
                                        CKPT_ERROR, CKPT_ERROR_INCOMPLETE, name.unfinished)});
    }
}

/* The removals at, above or below `path` that are meant, and that the store does not have. */
static GPtrArray *find_removals(const Uploader *uploader, const char *path, int64_t until)
{
    GPtrArray *paths = removals_find(&uploader->context, "");
    for (guint i = paths->len; i-- > 0;) {
        g_auto(JournalEntry) name = journal_get(uploader->context.journal, paths->pdata[i]);
        if (!path || !overlap(paths->pdata[i], path) ||
            (name.removed > until && !name.removal_is_due))
            g_ptr_array_remove_index(paths, i);
    }
    return paths;
}

static void add_removals(const Uploader *uploader, const char *path, int64_t until,
                         UploadReport *report)
{
    g_autoptr(GPtrArray) paths = find_removals(uploader, path, until);
    const GError *cause = uploader->removal_problem;
    for (guint i = 0; i < paths->len; i++) {
        GError *problem = cause ? g_error_new(cause->domain, cause->code,
                                              "%s: is not yet removed for other nodes: %s",
                                              (char *)paths->pdata[i], cause->message)
                                : NULL;
        add_entry(uploader, report->pending, paths->pdata[i], (UploadEntry){.problem = problem});
    }
}

static UploadReport make_report(Uploader *uploader, const char *path, gint64 until,
                                int64_t removed_until)
{
    UploadReport report = {.target = uploader->context.target->top->name,
                           .pending = entry_array_new(),
                           .unfinished = entry_array_new(),
                           .uploaded_bytes = uploader->uploaded};
    if (!path)
        return report;
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->queue.pending);
    for (void *value; g_hash_table_iter_next(&iter, NULL, &value);) {
        const Pending *pending = value;
        report.uploaded_bytes += pending->sent;
        if (pending->since > until || !overlap(pending->path, path))
            continue;
        report.pending_bytes += bytes_left(pending);
        add_entry(uploader, report.pending, pending->path,
                  (UploadEntry){.bytes = bytes_left(pending),
                                .is_sending = pending->is_sending,
                                .problem = problem_of(uploader, pending)});
    }
    g_hash_table_iter_init(&iter, uploader->troubles);
    for (void *troubled, *problem; g_hash_table_iter_next(&iter, &troubled, &problem);)
        if (overlap(troubled, path) && !g_hash_table_contains(uploader->queue.pending, troubled))
            add_entry(uploader, report.pending, troubled,
                      (UploadEntry){.problem = g_error_copy(problem)});
    add_removals(uploader, path, removed_until, &report);
    add_unfinished(uploader, path, &report);
    g_array_sort(report.pending, by_path);
    return report;
}

UploadReport report_make(Uploader *uploader, const char *path, gint64 until)
{
    return make_report(uploader, path, until, 0);
}

static void wait_a_step(Uploader *uploader)
{
    g_cond_wait_until(&uploader->queue.changed, &uploader->queue.lock,
                      g_get_monotonic_time() + WAIT_STEP);
}

static bool is_wanted(CancelToken *cancel)
{
    return !context_is_stopping() && !cancel_token_is_cancelled(cancel);
}

UploadReport uploader_report(Uploader *uploader)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    gint64 asked = g_get_monotonic_time();
    while (uploader->looked <= asked && g_get_monotonic_time() < asked + LOOK_TIMEOUT &&
           is_wanted(NULL)) {
        changes_wake(uploader->changes);
        wait_a_step(uploader);
    }
    return report_make(uploader, "", G_MAXINT64);
}

const char *uploader_relative(const Uploader *uploader, const char *path)
{
    const char *prefix = local_layer_prefix(uploader->context.local);
    return path_within(prefix, path) ? "" : path_within(path, prefix);
}

/* What one caller waits for. */
typedef struct {
    const char *path;
    gint64 began; /* Only tries since then count. */
    int64_t removed_until;
    uint64_t bytes;
    guint hopeful;   /* Units and removals that may yet go... */
    bool has_outage; /* ...though the store has failed one. */
} Wait;

static void take_stock(Uploader *uploader, Wait *wait)
{
    *wait = (Wait){wait->path, wait->began, .removed_until = wait->removed_until};
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->queue.pending);
    for (void *value; g_hash_table_iter_next(&iter, NULL, &value);) {
        const Pending *pending = value;
        bool is_outage = error_is(pending->problem, CKPT_ERROR_IO);
        bool has_failed = pending->problem && pending->tried >= wait->began;
        if (pending->since > wait->began || (has_failed && !is_outage) ||
            !overlap(pending->path, wait->path))
            continue;
        wait->bytes += bytes_left(pending);
        wait->hopeful++;
        wait->has_outage |= (is_outage && has_failed) || (uploader->outage && !pending->is_sending);
    }
    if (uploader->removals_due == G_MAXINT64 && !uploader->is_removing)
        return;
    const GError *failure =
        uploader->removals_tried >= wait->began ? uploader->removal_problem : NULL;
    g_autoptr(GPtrArray) removals = find_removals(uploader, wait->path, wait->removed_until);
    if (!failure || error_is(failure, CKPT_ERROR_IO) || error_is(failure, CKPT_ERROR_STALE))
        wait->hopeful += removals->len;
    wait->has_outage |= failure && removals->len;
}

static void try_all_now(Uploader *uploader, const Wait *wait)
{
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->queue.pending);
    for (void *value; g_hash_table_iter_next(&iter, NULL, &value);) {
        Pending *pending = value;
        if (!overlap(pending->path, wait->path))
            continue;
        pending->awaited = wait->began;
        pending->next_try = pending->pause = pending->changes = 0;
        if (error_is(pending->problem, CKPT_ERROR_IO))
            g_clear_error(&pending->problem);
    }
    g_clear_error(&uploader->outage);
    uploader->synced = wait->began;
    uploader->removals_due = 0;
    send_hasten_trims(uploader);
    g_cond_broadcast(&uploader->queue.changed);
}

/* False if it has given up. */
static bool await_uploads(Uploader *uploader, const SyncRequest *request, Wait *wait)
{
    double timeout = request->timeout ? request->timeout : uploader->context.target->policy.timeout;
    Wait best = {.bytes = G_MAXUINT64, .hopeful = G_MAXUINT};
    wait->began = g_get_monotonic_time();
    try_all_now(uploader, wait);
    for (gint64 progressed = wait->began; is_wanted(request->cancel); wait_a_step(uploader)) {
        take_stock(uploader, wait);
        *request->total = MAX(*request->total, wait->bytes);
        *request->done = *request->total - wait->bytes;
        gint64 now = g_get_monotonic_time();
        if (wait->bytes < best.bytes || wait->hopeful < best.hopeful)
            progressed = now;
        best.bytes = MIN(best.bytes, wait->bytes);
        best.hopeful = MIN(best.hopeful, wait->hopeful);
        if (wait->hopeful == 0 && !send_has_trims(uploader))
            return true;
        if ((double)(now - progressed) > timeout * G_TIME_SPAN_SECOND &&
            (wait->has_outage || request->timeout))
            return false;
    }
    return false;
}

static void add_audit(Uploader *uploader, const char *path, const GPtrArray *lost, GError *failure,
                      UploadReport *report)
{
    for (guint i = 0; i < lost->len; i++)
        add_entry(uploader, report->pending, lost->pdata[i],
                  (UploadEntry){
                      .problem = g_error_new(
                          CKPT_ERROR, CKPT_ERROR_ABSENT,
                          "%s: is no longer in %s, and its local copy had been freed; restore it "
                          "there if you can",
                          (char *)lost->pdata[i], report->target)});
    if (failure)
        add_entry(uploader, report->pending, path, (UploadEntry){.problem = failure});
}

/* A save that a later job has superseded is no conflict, even if no lookup has set it aside yet. */
static void set_aside_superseded(Uploader *uploader, const char *path)
{
    g_autoptr(GPtrArray) conflicts = g_ptr_array_new_with_free_func(g_free);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->queue.pending);
    for (void *value; g_hash_table_iter_next(&iter, NULL, &value);) {
        const Pending *pending = value;
        if (error_is(pending->problem, CKPT_ERROR_UNSUPPORTED) && overlap(pending->path, path))
            g_ptr_array_add(conflicts, g_strdup(pending->path));
    }
    if (conflicts->len == 0)
        return;
    g_mutex_unlock(&uploader->queue.lock);
    source_expire(uploader->context.source);
    LookupPlan plan = {.started = g_get_monotonic_time(), .fallback = FALLBACK_NEVER};
    g_autoptr(GError) failure = NULL;
    for (guint i = 0; i < conflicts->len && !error_is(failure, CKPT_ERROR_IO); i++) {
        g_autofree char *folder = path_parent(conflicts->pdata[i]);
        g_clear_error(&failure);
        if (outdated_check_folder(&uploader->queue, folder, path_base_name(conflicts->pdata[i]),
                                  &plan, &failure))
            changes_wake(uploader->changes);
    }
    g_mutex_lock(&uploader->queue.lock);
}

static UploadReport sync_source(Uploader *uploader, const SyncRequest *request, const char *path,
                                bool audits)
{
    g_autoptr(GPtrArray) uploaded = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) lost = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) known = journal_find(uploader->context.journal, path, NULL);
    ScanResult found = {.uploaded = uploaded};
    Wait wait = {.path = path, .removed_until = upload_now() + 1000};
    g_mutex_lock(&uploader->queue.lock);
    g_ptr_array_add(uploader->awaited, (void *)path);
    uploader->queue.syncs++;
    g_mutex_unlock(&uploader->queue.lock);
    scan_path(uploader, path, &found);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    GError *failure = NULL;
    for (int round = 0; await_uploads(uploader, request, &wait) && round < MOST_ROUNDS; round++) {
        if (round == 0) {
            set_aside_superseded(uploader, path);
            g_mutex_unlock(&uploader->queue.lock);
            if (modes_publish(&uploader->context, path, true, &failure) && audits)
                audit_store(uploader, path, uploaded, lost, &failure);
            g_mutex_lock(&uploader->queue.lock);
        }
        if (uploader->queue.doubted < wait.began)
            break;
    }
    g_ptr_array_remove(uploader->awaited, (void *)path);
    uploader->queue.syncs--;
    UploadReport report =
        make_report(uploader, path, MAX(wait.began, uploader->queue.doubted), wait.removed_until);
    add_audit(uploader, path, lost, failure, &report);
    report.local_only = found.local_only;
    report.is_known = known->len > 0;
    return report;
}

UploadReport uploader_sync(Uploader *uploader, const SyncRequest *request)
{
    const char *path = uploader_relative(uploader, request->path);
    if (path)
        return sync_source(uploader, request, path, true);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    return report_make(uploader, NULL, 0);
}

size_t uploader_finish(Uploader *uploader, CancelToken *cancel)
{
    _Atomic uint64_t done = 0, total = 0;
    SyncRequest request = {.cancel = cancel, .done = &done, .total = &total};
    g_auto(UploadReport) report = sync_source(uploader, &request, "", false);
    return report.pending->len;
}

char *uploader_explain(Uploader *uploader, const char *path)
{
    const char *relative = uploader_relative(uploader, path);
    if (!relative || !*relative)
        return NULL;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    const Pending *pending = queue_find(&uploader->queue, relative);
    g_auto(JournalEntry) name = journal_get(uploader->context.journal, relative);
    if (pending)
        return g_strdup(pending->problem ? pending->problem->message : "it is not uploaded yet");
    return g_strdup(name.unfinished);
}
