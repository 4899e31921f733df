#include "upload/attempt.h"

#include "base/log.h"
#include "base/path.h"
#include "checkpoint/conventions.h"
#include "checkpoint/sidecar.h"
#include "saves/stored_name.h"
#include "upload/local/writes.h"
#include "upload/ready.h"
#include "upload/send/send.h"

#define POINTER_LIMIT 4096
#define LARGE_LOG (1 << 20)
#define LOG_INTERVAL (30 * G_TIME_SPAN_SECOND)

/* The unit as the source has it now, which is then held; or NULL. */
static UploadUnit *catch_up(UploadQueue *queue, const Pending *pending, GError **error)
{
    g_autoptr(UploadUnit) local = discover_locate(&queue->context->discovery, pending->path);
    if (!local || !g_str_equal(local->path, pending->path) || !queue_offer(queue, local, error))
        return NULL;
    return g_steal_pointer(&local);
}

/* What a file such as DeepSpeed's `latest` says; NULL for any other. */
static char *read_pointer(const UploadUnit *held)
{
    const char *name = path_base_name(held->path);
    if (held->kind != UNIT_LOOSE || held->files->len == 0 ||
        unit_file(held, 0)->status.st_size > POINTER_LIMIT ||
        !(pattern_matches(&last_name, name) || g_str_has_prefix(name, "last_checkpoint") ||
          g_str_equal(name, tracker_file)))
        return NULL;
    g_autoptr(Blob) file = upload_file_open(unit_file(held, 0), NULL);
    g_auto(GStrv) lines = file ? sidecar_read_lines(file, NULL) : NULL;
    return lines && *lines ? g_strdup(path_base_name(*lines)) : NULL;
}

/* Such a file goes after the checkpoint that it names, and shares its trouble. */
static bool awaits_another(UploadQueue *queue, const Pending *pending, const UploadUnit *held,
                           GError **error)
{
    g_autofree char *named = read_pointer(held);
    if (!named)
        return false;
    g_autofree char *run = path_parent(held->path);
    g_autofree char *path = g_build_path("/", run, named, NULL);
    g_autoptr(UploadUnit) local = discover_locate(&queue->context->discovery, path);
    if (local && local->kind != UNIT_LOOSE)
        queue_offer(queue, local, NULL);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, queue->pending);
    for (void *value; g_hash_table_iter_next(&iter, NULL, &value);) {
        const Pending *other = value;
        g_autofree char *its_run = path_parent(other->path);
        bool has_step = other->step >= 0 && (double)other->step == sidecar_number(named);
        if (other->kind == UNIT_LOOSE || !g_str_equal(run, its_run) ||
            !(has_step || g_str_equal(other->path, path)))
            continue;
        if (other->problem && other->tried >= pending->awaited &&
            !error_is(other->problem, CKPT_ERROR_IO))
            g_set_error(error, CKPT_ERROR, CKPT_ERROR_LIMIT, "%s: names %s, and goes once that has",
                        held->path, other->path);
        return true;
    }
    return false;
}

/* Releasing the holds has set the files' ctimes, so any later one betrays a change. */
static void note_times(const UploadContext *context, const UploadUnit *local)
{
    hardlinks_empty_trash(context->hardlinks);
    for (guint i = 0; local && i < local->files->len; i++) {
        UploadFile now = *unit_file(local, i);
        if (stat(now.file, &now.status) != 0)
            continue;
        journal_edit(context->journal, now.path)->ctime = upload_file_ctime(&now);
        journal_commit(context->journal, NULL);
    }
}

static bool give_up(UploadQueue *queue, Pending *pending)
{
    g_mutex_lock(&queue->lock);
    queue_drop(queue, pending);
    g_mutex_unlock(&queue->lock);
    hardlinks_empty_trash(queue->context->hardlinks);
    return true;
}

/* Releases the unit, unless it has been written again meanwhile. */
static bool conclude(UploadQueue *queue, Pending *pending, const UploadUnit *sent)
{
    const UploadContext *context = queue->context;
    g_autoptr(GError) failure = NULL;
    g_autoptr(UploadUnit) local = catch_up(queue, pending, &failure);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    g_autoptr(UploadUnit) held =
        hardlinks_list(context->hardlinks, pending->kind, pending->path, NULL);
    g_auto(JournalEntry) name = journal_get(context->journal, pending->path);
    if (failure || !held || name.is_dirty || !unit_equal(held, sent))
        return false;
    queue_drop(queue, pending);
    g_clear_pointer(&locker, g_mutex_locker_free);
    note_times(context, local);
    return true;
}

/* A log that grows all the time is not sent again for every line. */
static bool is_too_soon(const Pending *pending, const UploadUnit *held, gint64 quiet)
{
    return held->kind == UNIT_LOOSE && quiet == QUIET &&
           unit_file(held, 0)->status.st_size > LARGE_LOG &&
           g_get_monotonic_time() - pending->since < LOG_INTERVAL;
}

typedef struct {
    UploadQueue *queue;
    Pending *pending;
    const UploadUnit *held, *local;
    JournalEntry name;
    uint64_t *sent;
    bool is_open_log;
} Try;

/* It can never go, and is no longer in the source for anyone to put right. */
static bool abandon(const Try *try, const GError *cause)
{
    UploadQueue *queue = try->queue;
    const UploadContext *context = queue->context;
    const char *path = try->held->path;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    g_auto(JournalEntry) name = journal_get(context->journal, path);
    if (name.last_write != try->name.last_write)
        return false;
    bool is_junk = try->pending->is_removed && error_is(cause, CKPT_ERROR_INCOMPLETE);
    g_autofree char *aside =
        is_junk ? NULL : hardlinks_set_aside(context->hardlinks, path, true, NULL);
    /* The remedy that ends the message is for a copy that is still in the source. */
    const char *text = cause->message, *remedy = g_strrstr(text, "; ");
    if (aside)
        log_warning("%.*s. The local copy is now %s",
                    (int)(remedy ? (size_t)(remedy - text) : strlen(text)), text, aside);
    else
        log_info("%s: was removed while it was incomplete, and is not uploaded", path);
    writes_settle(context, path, name.last_write, NULL);
    queue_drop(queue, try->pending);
    g_clear_pointer(&locker, g_mutex_locker_free);
    hardlinks_empty_trash(context->hardlinks);
    return true;
}

static bool send_files(const Try *try, const Readiness *readiness, GError **error)
{
    const UploadContext *context = try->queue->context;
    const char *path = try->held->path;
    SendRequest request = {try->held,          try->local,        &try->name,
                           readiness->files,   readiness->is_all, try->is_open_log,
                           &try->pending->sent};
    SendResult result = {0};
    bool ok = send_unit(context, &request, &result, error);
    g_autofree char *unfinished = result.unfinished;
    /* A conflict has changed nothing in the store, so earlier listings still hold. */
    if (!(error && error_is(*error, CKPT_ERROR_UNSUPPORTED))) {
        journal_edit(context->journal, path)->settled = g_get_monotonic_time();
        journal_commit(context->journal, NULL);
    }
    source_expire(context->source);
    if (error && *error && !strstr((*error)->message, path_base_name(path)))
        g_prefix_error(error, "%s: ", path);
    *try->sent = ok ? try->pending->sent : 0;
    if (!ok || !readiness->is_all)
        return ok;
    if (unfinished && g_strcmp0(unfinished, try->name.unfinished) != 0)
        log_info("%s: is stored, but not listed on other nodes yet: %s", path, unfinished);
    /* A revision that no save has makes the next lookup compare the files. */
    StoredAs stored = {result.save_time, result.is_outdated ? -1 : result.save_revision,
                       unfinished};
    writes_settle(context, path, try->name.last_write, &stored);
    if ((try->name.was_emptied || !try->name.closed) && try->local && !try->name.removed)
        writes_lift_whiteout(context, path);
    return true;
}

static bool send_ready(const Try *try, gint64 quiet, GError **error)
{
    const UploadContext *context = try->queue->context;
    g_auto(Readiness) readiness = {0};
    if (try->is_open_log)
        readiness = (Readiness){g_ptr_array_ref(try->held->files), .is_all = true};
    else if (!readiness_assess(context, try->held, try->local, quiet, &readiness, error))
        return false;
    g_auto(JournalEntry) now = journal_get(context->journal, try->held->path);
    if (now.last_write != try->name.last_write ||
        (try->local && readiness.is_all && !try->is_open_log &&
         !writes_are_counted(context, try->local)))
        return false;
    g_autoptr(GError) failure = NULL;
    bool is_hopeless = !try->local && error_is(readiness.obstacle, CKPT_ERROR_INCOMPLETE);
    if (!is_hopeless && readiness.files->len > 0)
        send_files(try, &readiness, &failure);
    if (!failure)
        failure = g_steal_pointer(&readiness.obstacle);
    if (!try->local &&
        (error_is(failure, CKPT_ERROR_INCOMPLETE) || error_is(failure, CKPT_ERROR_UNSUPPORTED)))
        return abandon(try, failure);
    if (failure)
        return error_propagate(error, &failure);
    return readiness.is_all && (try->is_open_log ? give_up(try->queue, try->pending)
                                                 : conclude(try->queue, try->pending, try->held));
}

bool attempt_run(UploadQueue *queue, Pending *pending, gint64 quiet, uint64_t *sent, GError **error)
{
    const UploadContext *context = queue->context;
    g_autoptr(GError) failure = NULL;
    g_autoptr(UploadUnit) local = catch_up(queue, pending, &failure);
    if (failure)
        return error_propagate(error, &failure);
    g_auto(JournalEntry) name = journal_get(context->journal, pending->path);
    g_mutex_lock(&queue->lock);
    g_autoptr(UploadUnit) held =
        hardlinks_list(context->hardlinks, pending->kind, pending->path, &failure);
    bool is_due = held && queue_measure(queue, held, &pending->bytes);
    bool is_hurried = quiet<QUIET, may_be_hurried = queue->syncs> 0;
    bool is_replaced =
        held && (queue_has_tar_of(queue, held) ||
                 (local && (local->kind == UNIT_FOLDER) != (held->kind == UNIT_FOLDER)));
    g_mutex_unlock(&queue->lock);
    if (!held && !error_is(failure, CKPT_ERROR_STALE))
        return error_propagate(error, &failure);
    if (held && held->stray && !local && held->kind != UNIT_LOOSE)
        log_error("%s: was removed before its upload, and this filesystem has no hard links to "
                  "keep it by; remove checkpoints through the mount",
                  held->stray);
    Try try = {queue, pending, held, local, name, .sent = sent};
    try.is_open_log =
        is_due && held->kind == UNIT_LOOSE && local && upload_is_open(context, unit_file(held, 0));
    if (try.is_open_log && !is_hurried && may_be_hurried)
        return false;
    /* A log that its job keeps open is found again once it is closed, or by the next sync. */
    if (!is_due || is_replaced || (!local && (held->stray || held->kind == UNIT_LOOSE)) ||
        (try.is_open_log && (!is_hurried || file_is_state(held->path)))) {
        give_up(queue, pending);
        if (is_replaced && local)
            queue_offer(queue, local, NULL);
        return true;
    }
    return !is_too_soon(pending, held, quiet) && !awaits_another(queue, pending, held, error) &&
           send_ready(&try, quiet, error);
}
