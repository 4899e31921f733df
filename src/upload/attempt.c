#include "upload/attempt.h"

#include "base/log.h"
#include "base/path.h"
#include "checkpoint/conventions.h"
#include "checkpoint/sidecar.h"
#include "upload/keep_local.h"
#include "upload/ready.h"
#include "upload/send/transfer.h"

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
static bool awaits_another(UploadQueue *queue, const UploadUnit *held, GError **error)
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
        if (other->problem && !error_is(other->problem, CKPT_ERROR_IO))
            g_set_error(error, CKPT_ERROR, CKPT_ERROR_LIMIT, "%s: names %s, and goes once that has",
                        held->path, other->path);
        return true;
    }
    return false;
}

/* Releasing the holds has set the files' ctimes, so any later one betrays a change. */
static void note_times(const UploadContext *context, const UploadUnit *held,
                       const UploadUnit *local)
{
    for (guint i = 0; local && i < local->files->len; i++) {
        UploadFile now = *unit_file(local, i);
        g_auto(JournalEntry) record = journal_get(context->journal, now.path);
        if (stat(now.file, &now.status) != 0)
            continue;
        record.ctime = upload_file_ctime(&now);
        journal_set(context->journal, now.path, &record, NULL);
    }
    if (held->kind != UNIT_FOLDER)
        return;
    int64_t mtime = 0;
    for (guint i = 0; i < held->files->len; i++)
        mtime = MAX(mtime, upload_file_mtime(unit_file(held, i)));
    if (local && unit_equal(held, local))
        mtime = local->mtime;
    retention_keep_time(context, held, mtime, NULL);
}

/* Releases the unit, unless it has changed again meanwhile. */
static bool conclude(UploadQueue *queue, Pending *pending)
{
    const UploadContext *context = queue->context;
    g_autoptr(GError) failure = NULL;
    g_autoptr(UploadUnit) local = catch_up(queue, pending, &failure);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    g_autoptr(UploadUnit) held =
        hardlinks_list(context->hardlinks, pending->kind, pending->path, NULL);
    uint64_t bytes;
    if (failure || !held || queue_measure(queue, held, &bytes))
        return false;
    queue_drop(queue, pending);
    note_times(context, held, local);
    return true;
}

static bool give_up(UploadQueue *queue, Pending *pending)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    queue_drop(queue, pending);
    return true;
}

static UploadUnit *list_held(UploadQueue *queue, Pending *pending, bool *is_owed, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    UploadUnit *held =
        hardlinks_list(queue->context->hardlinks, pending->kind, pending->path, error);
    *is_owed = held && queue_measure(queue, held, &pending->bytes);
    return held;
}

/* A log that grows all the time is not sent again for every line. */
static bool is_too_soon(const Pending *pending, const UploadUnit *held, gint64 quiet)
{
    return held->kind == UNIT_LOOSE && quiet == QUIET &&
           unit_file(held, 0)->status.st_size > LARGE_LOG &&
           g_get_monotonic_time() - pending->since < LOG_INTERVAL;
}

static bool send_ready(UploadQueue *queue, Pending *pending, const UploadUnit *held,
                       const UploadUnit *local, gint64 quiet, GError **error)
{
    const UploadContext *context = queue->context;
    g_auto(Readiness) readiness = {0};
    if (!readiness_assess(context, held, local, quiet, &readiness, error))
        return false;
    bool is_dropped = !local && error_is(readiness.obstacle, CKPT_ERROR_INCOMPLETE);
    if (!is_dropped && readiness.files->len > 0) {
        g_autoptr(GError) failure = NULL;
        transfer_deliver(context, held, readiness.files, readiness.is_all, &queue->sent, &failure);
        source_expire(context->source);
        is_dropped = !local && error_is(failure, CKPT_ERROR_INCOMPLETE);
        if (failure && !is_dropped)
            return error_propagate(error, &failure);
    }
    if (is_dropped) {
        log_info("%s: was removed while it was incomplete, and is not uploaded", held->path);
        return give_up(queue, pending);
    }
    if (readiness.obstacle)
        return error_propagate(error, &readiness.obstacle);
    if (readiness.is_all && local && local->stray)
        log_warning("%s: is a link to a folder or out of the source, and is not uploaded",
                    local->stray);
    return readiness.is_all && conclude(queue, pending);
}

bool round_run(UploadQueue *queue, Pending *pending, gint64 quiet, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(UploadUnit) local = catch_up(queue, pending, &failure);
    if (failure)
        return error_propagate(error, &failure);
    bool is_owed = false;
    g_autoptr(UploadUnit) held = list_held(queue, pending, &is_owed, &failure);
    if (!held)
        return error_is(failure, CKPT_ERROR_STALE) ? give_up(queue, pending)
                                                   : error_propagate(error, &failure);
    if (held->stray && !local) {
        log_error("%s: was removed before its upload, and this filesystem has no hard links to "
                  "keep it by; remove checkpoints through the mount",
                  held->stray);
        return give_up(queue, pending);
    }
    if (queue_has_tar_of(queue, held))
        return give_up(queue, pending);
    if (!is_owed)
        return conclude(queue, pending);
    /* A log that its job keeps open is found again once it is closed. */
    if (held->kind == UNIT_LOOSE && local && depot_is_written(queue->context, unit_file(held, 0)))
        return give_up(queue, pending);
    return !is_too_soon(pending, held, quiet) && !awaits_another(queue, held, error) &&
           send_ready(queue, pending, held, local, quiet, error);
}
