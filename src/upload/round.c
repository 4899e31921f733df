#include "upload/round.h"

#include "base/log.h"
#include "base/path.h"
#include "checkpoint/conventions.h"
#include "checkpoint/sidecar.h"
#include "upload/courier.h"
#include "upload/readiness.h"
#include "upload/retention.h"

#define POINTER_LIMIT 4096
#define LARGE_LOG (1 << 20)
#define LOG_INTERVAL (30 * G_TIME_SPAN_SECOND)

/* The parcel as the source has it now, which is then held; or NULL. */
static Parcel *catch_up(Backlog *backlog, const Pending *pending, GError **error)
{
    g_autoptr(Parcel) local = finder_locate(&backlog->depot->finder, pending->path);
    if (!local || !g_str_equal(local->path, pending->path) || !backlog_offer(backlog, local, error))
        return NULL;
    return g_steal_pointer(&local);
}

/* What a file such as DeepSpeed's `latest` says; NULL for any other. */
static char *read_pointer(const Parcel *held)
{
    const char *name = path_base_name(held->path);
    if (held->kind != PARCEL_LOOSE || held->members->len == 0 ||
        parcel_member(held, 0)->status.st_size > POINTER_LIMIT ||
        !(pattern_matches(&last_name, name) || g_str_has_prefix(name, "last_checkpoint") ||
          g_str_equal(name, tracker_file)))
        return NULL;
    g_autoptr(Blob) file = member_open(parcel_member(held, 0), NULL);
    g_auto(GStrv) lines = file ? sidecar_read_lines(file, NULL) : NULL;
    return lines && *lines ? g_strdup(path_base_name(*lines)) : NULL;
}

/* Such a file goes after the checkpoint that it names, and shares its trouble. */
static bool awaits_another(Backlog *backlog, const Parcel *held, GError **error)
{
    g_autofree char *named = read_pointer(held);
    if (!named)
        return false;
    g_autofree char *run = path_parent(held->path);
    g_autofree char *path = g_build_path("/", run, named, NULL);
    g_autoptr(Parcel) local = finder_locate(&backlog->depot->finder, path);
    if (local && local->kind != PARCEL_LOOSE)
        backlog_offer(backlog, local, NULL);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&backlog->lock);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, backlog->pending);
    for (void *value; g_hash_table_iter_next(&iter, NULL, &value);) {
        const Pending *other = value;
        g_autofree char *its_run = path_parent(other->path);
        bool has_step = other->step >= 0 && (double)other->step == sidecar_number(named);
        if (other->kind == PARCEL_LOOSE || !g_str_equal(run, its_run) ||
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
static void note_times(const Depot *depot, const Parcel *held, const Parcel *local)
{
    for (guint i = 0; local && i < local->members->len; i++) {
        Member now = *parcel_member(local, i);
        g_auto(Record) record = journal_get(depot->journal, now.path);
        if (stat(now.file, &now.status) != 0)
            continue;
        record.ctime = member_ctime(&now);
        journal_set(depot->journal, now.path, &record, NULL);
    }
    if (held->kind != PARCEL_FOLDER)
        return;
    int64_t mtime = 0;
    for (guint i = 0; i < held->members->len; i++)
        mtime = MAX(mtime, member_mtime(parcel_member(held, i)));
    if (local && parcel_equal(held, local))
        mtime = local->mtime;
    retention_keep_time(depot, held, mtime, NULL);
}

/* Releases the parcel, unless it has changed again meanwhile. */
static bool conclude(Backlog *backlog, Pending *pending)
{
    const Depot *depot = backlog->depot;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Parcel) local = catch_up(backlog, pending, &failure);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&backlog->lock);
    g_autoptr(Parcel) held = holding_list(depot->holding, pending->kind, pending->path, NULL);
    uint64_t bytes;
    if (failure || !held || backlog_measure(backlog, held, &bytes))
        return false;
    backlog_drop(backlog, pending);
    note_times(depot, held, local);
    return true;
}

static bool give_up(Backlog *backlog, Pending *pending)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&backlog->lock);
    backlog_drop(backlog, pending);
    return true;
}

static Parcel *list_held(Backlog *backlog, Pending *pending, bool *is_owed, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&backlog->lock);
    Parcel *held = holding_list(backlog->depot->holding, pending->kind, pending->path, error);
    *is_owed = held && backlog_measure(backlog, held, &pending->bytes);
    return held;
}

/* A log that grows all the time is not sent again for every line. */
static bool is_too_soon(const Pending *pending, const Parcel *held, gint64 quiet)
{
    return held->kind == PARCEL_LOOSE && quiet == QUIET &&
           parcel_member(held, 0)->status.st_size > LARGE_LOG &&
           g_get_monotonic_time() - pending->since < LOG_INTERVAL;
}

static bool send_ready(Backlog *backlog, Pending *pending, const Parcel *held, const Parcel *local,
                       gint64 quiet, GError **error)
{
    const Depot *depot = backlog->depot;
    g_auto(Readiness) readiness = {0};
    if (!readiness_assess(depot, held, local, quiet, &readiness, error))
        return false;
    bool is_dropped = !local && error_is(readiness.obstacle, CKPT_ERROR_INCOMPLETE);
    if (!is_dropped && readiness.members->len > 0) {
        g_autoptr(GError) failure = NULL;
        courier_deliver(depot, held, readiness.members, readiness.is_all, &backlog->sent, &failure);
        listing_cache_expire(depot->watch);
        is_dropped = !local && error_is(failure, CKPT_ERROR_INCOMPLETE);
        if (failure && !is_dropped)
            return error_propagate(error, &failure);
    }
    if (is_dropped) {
        log_info("%s: was removed while it was incomplete, and is not uploaded", held->path);
        return give_up(backlog, pending);
    }
    if (readiness.obstacle)
        return error_propagate(error, &readiness.obstacle);
    if (readiness.is_all && local && local->stray)
        log_warning("%s: is a link to a folder or out of the source, and is not uploaded",
                    local->stray);
    return readiness.is_all && conclude(backlog, pending);
}

bool round_run(Backlog *backlog, Pending *pending, gint64 quiet, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Parcel) local = catch_up(backlog, pending, &failure);
    if (failure)
        return error_propagate(error, &failure);
    bool is_owed = false;
    g_autoptr(Parcel) held = list_held(backlog, pending, &is_owed, &failure);
    if (!held)
        return error_is(failure, CKPT_ERROR_STALE) ? give_up(backlog, pending)
                                                   : error_propagate(error, &failure);
    if (held->stray && !local) {
        log_error("%s: was removed before its upload, and this filesystem has no hard links to "
                  "keep it by; remove checkpoints through the mount",
                  held->stray);
        return give_up(backlog, pending);
    }
    if (backlog_has_tar_of(backlog, held))
        return give_up(backlog, pending);
    if (!is_owed)
        return conclude(backlog, pending);
    /* A log that its job keeps open is found again once it is closed. */
    if (held->kind == PARCEL_LOOSE && local &&
        depot_is_written(backlog->depot, parcel_member(held, 0)))
        return give_up(backlog, pending);
    return !is_too_soon(pending, held, quiet) && !awaits_another(backlog, held, error) &&
           send_ready(backlog, pending, held, local, quiet, error);
}
