#include "base/request.h"

#include <stdatomic.h>

#define STOP_POLL (50 * G_TIME_SPAN_MILLISECOND)
#define WAIT_STEP (200 * G_TIME_SPAN_MILLISECOND)

struct CancelToken {
    atomic_bool is_cancelled;
};

static atomic_bool stopping;

CancelToken *cancel_token_new(void)
{
    return g_atomic_rc_box_new0(CancelToken);
}

CancelToken *cancel_token_ref(CancelToken *cancel)
{
    return cancel ? g_atomic_rc_box_acquire(cancel) : NULL;
}

void cancel_token_unref(CancelToken *cancel)
{
    if (cancel)
        g_atomic_rc_box_release(cancel);
}

void cancel_token_cancel(CancelToken *cancel)
{
    cancel->is_cancelled = true;
}

bool cancel_token_is_cancelled(CancelToken *cancel)
{
    return cancel && cancel->is_cancelled;
}

Context *context_get(void)
{
    static _Thread_local Context context;
    return &context;
}

SavedContext context_make_nonblocking(void)
{
    SavedContext saved = *context_get();
    context_get()->nonblocking = true;
    return saved;
}

void context_restore(SavedContext *saved)
{
    *context_get() = *saved;
}

bool context_may_wait(GError **error)
{
    if (stopping)
        return fail(error, CKPT_ERROR_IO, "ckptfs is stopping");
    const Context *context = context_get();
    if (context->nonblocking ||
        (context->requester && context->requester->is_cancelled(context->requester)))
        return fail(error, CKPT_ERROR_WOULD_BLOCK, "the answer is not cached");
    return true;
}

bool context_wait(GCond *cond, GMutex *lock, GError **error)
{
    if (!context_may_wait(error))
        return false;
    g_cond_wait_until(cond, lock, g_get_monotonic_time() + WAIT_STEP);
    return true;
}

void context_stop_all(void)
{
    stopping = true;
}

bool context_is_stopping(void)
{
    return stopping;
}

bool context_sleep(gint64 microseconds)
{
    gint64 end = g_get_monotonic_time() + microseconds;
    for (gint64 left = microseconds; left > 0 && !stopping; left = end - g_get_monotonic_time())
        g_usleep((gulong)MIN(left, STOP_POLL));
    return !stopping;
}
