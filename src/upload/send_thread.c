/* Chooses what to do next: free a run's copies, or try the oldest unit whose time has come. */
#include "upload/uploader_private.h"

#include "base/log.h"
#include "base/path.h"
#include "upload/attempt.h"
#include "upload/keep_local.h"
#include "upload/ready.h"
#include "upload/send/transfer.h"

#include <stdatomic.h>

#define FIRST_PAUSE G_TIME_SPAN_SECOND
#define LONGEST_PAUSE (30 * G_TIME_SPAN_SECOND)
/* To look at a conflict again may take a download. */
#define LONGEST_CONFLICT_PAUSE (15 * G_TIME_SPAN_MINUTE)
#define IDLE_TIME G_TIME_SPAN_HOUR
/* A unit that is being written is looked at this often in one quiet period. */
#define LOOKS 4

static void schedule_trim(Uploader *uploader, const char *run, gint64 when)
{
    g_hash_table_insert(uploader->trims, g_strdup(run), g_memdup2(&when, sizeof when));
}

void sender_ask_trim(Uploader *uploader, const char *checkpoint)
{
    g_autofree char *run = path_parent(checkpoint);
    if (uploader->context.options->keep_local != KEEP_ALL)
        schedule_trim(uploader, run, 0);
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

void sender_hasten_trims(Uploader *uploader)
{
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->trims);
    for (void *time; g_hash_table_iter_next(&iter, NULL, &time);)
        *(gint64 *)time = 0;
}

bool sender_has_trims(Uploader *uploader)
{
    gint64 when;
    bool is_about_to_ask =
        uploader->round && !g_hash_table_contains(uploader->queue.pending, uploader->round);
    return is_about_to_ask || uploader->is_trimming || (next_trim(uploader, &when) && when == 0);
}

static void trim(Uploader *uploader, const char *borrowed)
{
    g_autofree char *run = g_strdup(borrowed);
    g_hash_table_remove(uploader->trims, run);
    uploader->is_trimming = true;
    gint64 began = g_get_monotonic_time();
    bool is_unfinished = false, *spares = uploader->syncs ? NULL : &is_unfinished;
    g_mutex_unlock(&uploader->queue.lock);
    g_autoptr(GError) failure = NULL;
    if (!keep_local_evict(&uploader->queue, run, spares, &failure) && !context_is_stopping())
        log_warning("%s. Local copies are kept for now", failure->message);
    g_mutex_lock(&uploader->queue.lock);
    uploader->is_trimming = false;
    if (failure || is_unfinished)
        schedule_trim(uploader, run,
                      uploader->synced > began ? 0 : g_get_monotonic_time() + LONGEST_PAUSE);
}

/* The oldest that may be tried now; or NULL, and *when is lowered to the time of the next. */
static Pending *next_parcel(Uploader *uploader, gint64 now, gint64 *when)
{
    Pending *oldest = NULL;
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->queue.pending);
    for (void *value; g_hash_table_iter_next(&iter, NULL, &value);) {
        Pending *pending = value;
        *when = MIN(*when, pending->next_try);
        if (pending->next_try <= now && (!oldest || pending->mtime < oldest->mtime))
            oldest = pending;
    }
    return oldest;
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

static void try_parcel(Uploader *uploader, Pending *pending)
{
    UploadQueue *queue = &uploader->queue;
    g_autofree char *path = g_strdup(pending->path);
    bool is_checkpoint = pending->kind != UNIT_LOOSE;
    bool is_awaited = uploader->syncs && pending->since <= uploader->synced;
    gint64 quiet = is_awaited ? HURRIED_QUIET : QUIET, began = g_get_monotonic_time();
    pending->is_sending = true;
    uploader->round = path;
    g_mutex_unlock(&queue->lock);
    g_autoptr(GError) failure = NULL;
    bool is_done = round_run(queue, pending, quiet, &failure);
    if (failure)
        transfer_tidy(&uploader->context, NULL);
    g_mutex_lock(&queue->lock);

    uploader->round = NULL;
    uint64_t sent = atomic_exchange(&queue->sent, 0);
    uploader->uploaded += failure ? 0 : sent;
    if (is_done && is_checkpoint)
        sender_ask_trim(uploader, path);
    if (is_done)
        return;
    pending->is_sending = false;
    pending->bytes -= failure ? 0 : MIN(sent, pending->bytes);
    pending->tried = began;
    if (!context_is_stopping())
        postpone(pending, g_steal_pointer(&failure), quiet);
    /* Whoever began to wait meanwhile is owed a try of their own. */
    if (uploader->synced > began)
        pending->next_try = 0;
}

void *sender_run(void *data)
{
    Uploader *uploader = data;
    UploadQueue *queue = &uploader->queue;
    transfer_tidy(&uploader->context, NULL);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    while (!uploader->is_closing && !context_is_stopping()) {
        gint64 now = g_get_monotonic_time(), when;
        const char *run = next_trim(uploader, &when);
        /* The first scan tells what was renamed or saved again since the last mount. */
        Pending *pending =
            when > now && uploader->scanned ? next_parcel(uploader, now, &when) : NULL;
        if (pending) {
            try_parcel(uploader, pending);
        } else if (when <= now) {
            trim(uploader, run);
        } else {
            g_cond_wait_until(&queue->changed, &queue->lock, MIN(when, now + IDLE_TIME));
            continue;
        }
        g_cond_broadcast(&queue->changed);
    }
    return NULL;
}
