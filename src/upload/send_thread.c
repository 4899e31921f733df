/* Chooses what to do next: publish removals, free a run's copies, or try a pending unit. */
#include "upload/uploader_private.h"

#include "base/log.h"
#include "base/path.h"
#include "upload/attempt.h"
#include "upload/copies/keep_local.h"
#include "upload/ready.h"
#include "upload/removals.h"
#include "upload/send/modes.h"
#include "upload/send/send.h"

#define FIRST_PAUSE G_TIME_SPAN_SECOND
#define LONGEST_PAUSE (30 * G_TIME_SPAN_SECOND)
/* To look at a conflict again may take a download. */
#define LONGEST_CONFLICT_PAUSE (15 * G_TIME_SPAN_MINUTE)
#define IDLE_TIME G_TIME_SPAN_HOUR
/* A unit that is being written is looked at this often in one quiet period. */
#define LOOKS 4
/* So much fills the link, and a further unit would only slow those that are more urgent. */
#define BUSY_BYTES ((uint64_t)128 << 20)
/* These threads are kept for what a sync waits for. */
#define RESERVED_THREADS 2

static void schedule_trim(Uploader *uploader, const char *run, gint64 when)
{
    g_hash_table_insert(uploader->trims, g_strdup(run), g_memdup2(&when, sizeof when));
}

void send_ask_trim(Uploader *uploader, const char *run)
{
    if (uploader->context.options->keep_local == KEEP_ALL)
        return;
    schedule_trim(uploader, run, 0);
    g_cond_broadcast(&uploader->queue.changed);
}

/* The run that is to be trimmed first, and when. */
static const char *next_trim(Uploader *uploader, gint64 *when)
{
    const char *first = NULL;
    *when = G_MAXINT64;
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->trims);
    for (void *run, *time; g_hash_table_iter_next(&iter, &run, &time);) {
        first = *(gint64 *)time < *when ? run : first;
        *when = MIN(*when, *(gint64 *)time);
    }
    return first;
}

void send_hasten_trims(Uploader *uploader)
{
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->trims);
    for (void *time; g_hash_table_iter_next(&iter, NULL, &time);)
        *(gint64 *)time = 0;
}

bool send_has_trims(Uploader *uploader)
{
    gint64 when;
    for (guint i = 0; i < uploader->sending->len; i++)
        if (!g_hash_table_contains(uploader->queue.pending, uploader->sending->pdata[i]))
            return true;
    return uploader->is_trimming || (next_trim(uploader, &when) && when == 0);
}

static void trim(Uploader *uploader, const char *borrowed)
{
    g_autofree char *run = g_strdup(borrowed);
    g_hash_table_remove(uploader->trims, run);
    uploader->is_trimming = true;
    gint64 began = g_get_monotonic_time();
    bool is_unfinished = false, *spares = uploader->awaited->len ? NULL : &is_unfinished;
    g_mutex_unlock(&uploader->queue.lock);
    g_autoptr(GError) failure = NULL;
    if (!keep_local_evict(&uploader->queue, run, spares, &failure) && !context_is_stopping())
        log_warning("%s. Local copies are kept for now", failure->message);
    g_mutex_lock(&uploader->queue.lock);
    uploader->is_trimming = false;
    if ((failure || is_unfinished) && !g_hash_table_contains(uploader->trims, run))
        schedule_trim(uploader, run,
                      uploader->synced > began ? 0 : g_get_monotonic_time() + LONGEST_PAUSE);
}

/* Returns whether any is left. A sync publishes those that it waits for by itself. */
static bool publish_modes(const UploadContext *context, bool is_idle, bool has_sync)
{
    g_autoptr(GError) failure = NULL;
    if (!has_sync && !modes_publish(context, "", is_idle, &failure) && !context_is_stopping())
        log_warning("%s. It will be tried again", failure->message);
    return modes_are_due(context);
}

static void publish_removals(Uploader *uploader)
{
    g_autoptr(GPtrArray) awaited = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < uploader->awaited->len; i++)
        g_ptr_array_add(awaited, g_strdup(uploader->awaited->pdata[i]));
    uploader->is_removing = true;
    uploader->removals_due = G_MAXINT64;
    gint64 began = g_get_monotonic_time(), next = awaited->len ? FIRST_PAUSE : LONGEST_PAUSE;
    bool is_idle = g_hash_table_size(uploader->queue.pending) == 0;
    g_mutex_unlock(&uploader->queue.lock);
    GError *failure = NULL;
    if (!removals_publish(&uploader->queue, awaited, &next, &failure) && !context_is_stopping())
        log_warning("%s. The removal will be tried again", failure->message);
    if (publish_modes(&uploader->context, is_idle, awaited->len > 0) && next < 0)
        next = LONGEST_PAUSE;
    g_mutex_lock(&uploader->queue.lock);
    g_clear_error(&uploader->removal_problem);
    uploader->removal_problem = failure;
    uploader->removals_tried = began;
    uploader->is_removing = false;
    if (next >= 0)
        uploader->removals_due = MIN(uploader->removals_due, g_get_monotonic_time() + next);
}

static bool is_awaited(const Uploader *uploader, const Pending *pending)
{
    return pending->awaited && uploader->awaited->len;
}

/* The path settles ties, so that the order does not depend on a hash table's. */
static bool comes_before(const Uploader *uploader, const Pending *one, const Pending *other)
{
    if (is_awaited(uploader, one) != is_awaited(uploader, other))
        return is_awaited(uploader, one);
    if (uploader->outage && one->tried != other->tried)
        return one->tried < other->tried;
    if ((one->kind == UNIT_LOOSE) != (other->kind == UNIT_LOOSE))
        return other->kind == UNIT_LOOSE;
    return one->mtime != other->mtime ? one->mtime > other->mtime
                                      : strcmp(one->path, other->path) > 0;
}

static bool has_room_for(const Uploader *uploader, const Pending *pending)
{
    uint64_t ahead = 0;
    guint count = 0;
    for (guint i = 0; i < uploader->sending->len; i++) {
        const Pending *other =
            g_hash_table_lookup(uploader->queue.pending, uploader->sending->pdata[i]);
        if (other && comes_before(uploader, other, pending))
            ahead += other->bytes - MIN(other->sent, other->bytes);
        count += other && (!is_awaited(uploader, pending) || is_awaited(uploader, other));
    }
    if (uploader->outage)
        return count == 0;
    return ahead < BUSY_BYTES &&
           (is_awaited(uploader, pending) || count < SEND_THREADS - RESERVED_THREADS);
}

/* The most urgent that may be tried now; or NULL, and *when is lowered to the time of the next. */
static Pending *next_unit(Uploader *uploader, gint64 now, gint64 *when)
{
    if (uploader->outage && uploader->outage_until > now) {
        *when = MIN(*when, uploader->outage_until);
        return NULL;
    }
    /* Each new unit wakes every thread, so those that could start none do not search the queue. */
    if (uploader->awaited->len == 0 &&
        uploader->sending->len >= (uploader->outage ? 1 : SEND_THREADS - RESERVED_THREADS))
        return NULL;
    const char *removing = uploader->queue.removing;
    Pending *first = NULL;
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->queue.pending);
    for (void *value; g_hash_table_iter_next(&iter, NULL, &value);) {
        Pending *pending = value;
        if (pending->is_sending || pending_is_below(pending, removing) ||
            (removing && path_within(removing, pending->path) &&
             !g_str_equal(removing, pending->path)))
            continue;
        if (pending->next_try > now)
            *when = MIN(*when, pending->next_try);
        else if (!first || comes_before(uploader, pending, first))
            first = pending;
    }
    if (!first || has_room_for(uploader, first))
        return first;
    *when = MIN(*when, now + FIRST_PAUSE / LOOKS);
    return NULL;
}

/* Takes `problem`. A change under the upload is no problem: the unit just goes again. */
static void postpone(Pending *pending, GError *problem, gint64 quiet)
{
    if (problem && error_is(problem, CKPT_ERROR_STALE))
        log_info("%s", problem->message);
    if (error_is(problem, CKPT_ERROR_STALE) && ++pending->changes <= LOOKS)
        g_clear_error(&problem);
    bool is_news =
        problem && (!pending->problem || !g_str_equal(problem->message, pending->problem->message));
    if (is_news && error_is(problem, CKPT_ERROR_IO))
        log_warning("%s. The upload will be tried again", problem->message);
    else if (is_news && !error_is(problem, CKPT_ERROR_STALE))
        log_error("%s", problem->message);
    g_clear_error(&pending->problem);
    pending->problem = problem;
    gint64 longest =
        error_is(problem, CKPT_ERROR_UNSUPPORTED) ? LONGEST_CONFLICT_PAUSE : LONGEST_PAUSE;
    pending->pause = problem ? CLAMP(2 * pending->pause, FIRST_PAUSE, longest) : 0;
    pending->next_try = g_get_monotonic_time() + (problem ? pending->pause : quiet / LOOKS);
}

static void note_outcome(Uploader *uploader, const GError *failure, bool has_succeeded,
                         gint64 began)
{
    if (has_succeeded)
        g_clear_error(&uploader->outage);
    if (!error_is(failure, CKPT_ERROR_IO))
        return;
    uploader->outage_pause =
        uploader->outage ? MIN(2 * uploader->outage_pause, LONGEST_PAUSE) : FIRST_PAUSE;
    if (uploader->awaited->len)
        uploader->outage_pause = FIRST_PAUSE;
    uploader->outage_until =
        uploader->synced > began ? 0 : g_get_monotonic_time() + uploader->outage_pause;
    g_clear_error(&uploader->outage);
    uploader->outage = g_error_copy(failure);
}

static void try_unit(Uploader *uploader, Pending *pending)
{
    UploadQueue *queue = &uploader->queue;
    g_autofree char *path = g_strdup(pending->path);
    bool is_checkpoint = pending->kind != UNIT_LOOSE;
    gint64 quiet = is_awaited(uploader, pending) ? HURRIED_QUIET : QUIET;
    gint64 began = g_get_monotonic_time();
    pending->is_sending = true;
    g_ptr_array_add(uploader->sending, path);
    g_mutex_unlock(&queue->lock);
    g_autoptr(GError) failure = NULL;
    uint64_t sent = 0;
    bool is_done = attempt_run(queue, pending, quiet, &sent, &failure);
    /* After an outage, the parts that have arrived need not go again. */
    if (is_done || (failure && (!error_is(failure, CKPT_ERROR_IO) || context_is_stopping())))
        send_tidy(&uploader->context, path, NULL);
    g_mutex_lock(&queue->lock);

    g_ptr_array_remove(uploader->sending, path);
    uploader->uploaded += sent;
    note_outcome(uploader, failure, sent > 0, began);
    g_autofree char *run = path_parent(path);
    if (is_done && is_checkpoint)
        send_ask_trim(uploader, run);
    if (is_done || !queue_take_back(queue, pending))
        return;
    pending->sent = 0;
    pending->bytes -= MIN(sent, pending->bytes);
    pending->tried = began;
    if (!context_is_stopping())
        postpone(pending, g_steal_pointer(&failure), quiet);
    /* Whoever began to wait meanwhile gets a try of their own. */
    if (pending->awaited > began)
        pending->next_try = 0;
}

bool send_next(Uploader *uploader, gint64 *when)
{
    gint64 now = g_get_monotonic_time(), trim_due;
    const char *run = next_trim(uploader, &trim_due);
    trim_due = uploader->is_trimming ? G_MAXINT64 : trim_due;
    gint64 removals_due = uploader->is_removing ? G_MAXINT64 : uploader->removals_due;
    *when = MIN(*when, MIN(trim_due, removals_due));
    Pending *pending = NULL;
    if (removals_due <= now)
        publish_removals(uploader);
    else if (trim_due <= now)
        trim(uploader, run);
    else if ((pending = next_unit(uploader, now, when)))
        try_unit(uploader, pending);
    else
        return false;
    g_cond_broadcast(&uploader->queue.changed);
    return true;
}

void *send_thread_run(void *data)
{
    Uploader *uploader = data;
    UploadQueue *queue = &uploader->queue;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    while (!uploader->is_closing && !context_is_stopping()) {
        gint64 when = g_get_monotonic_time() + IDLE_TIME;
        if (!send_next(uploader, &when))
            g_cond_wait_until(&queue->changed, &queue->lock, when);
    }
    return NULL;
}
