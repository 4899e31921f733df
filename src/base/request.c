#include "base/request.h"

#include <stdatomic.h>

#define STOP_POLL (50 * G_TIME_SPAN_MILLISECOND)
#define WAIT_STEP (200 * G_TIME_SPAN_MILLISECOND)

struct Interest {
    atomic_bool withdrawn;
};

static atomic_bool stopping;

Interest *interest_new(void)
{
    return g_atomic_rc_box_new0(Interest);
}

Interest *interest_ref(Interest *interest)
{
    return interest ? g_atomic_rc_box_acquire(interest) : NULL;
}

void interest_unref(Interest *interest)
{
    if (interest)
        g_atomic_rc_box_release(interest);
}

void interest_withdraw(Interest *interest)
{
    interest->withdrawn = true;
}

bool interest_is_withdrawn(Interest *interest)
{
    return interest && interest->withdrawn;
}

Context *context_get(void)
{
    static _Thread_local Context context;
    return &context;
}

bool context_may_wait(GError **error)
{
    if (stopping)
        return fail(error, CKPT_ERROR_IO, "ckptfs is stopping");
    const Context *context = context_get();
    if (context->hurried ||
        (context->requester && context->requester->has_left(context->requester)))
        return fail(error, CKPT_ERROR_WOULD_BLOCK, "the answer is not at hand");
    return true;
}

bool context_wait(GCond *cond, GMutex *lock, GError **error)
{
    if (!context_may_wait(error))
        return false;
    g_cond_wait_until(cond, lock, g_get_monotonic_time() + WAIT_STEP);
    return true;
}

bool context_pass_over(const GError *failure)
{
    Inquiry *inquiry = context_get()->inquiry;
    if (!inquiry || !inquiry->lenient ||
        !(error_is(failure, CKPT_ERROR_IO) || error_is(failure, CKPT_ERROR_DENIED)))
        return false;
    inquiry->degraded = true;
    return true;
}

void context_judge_change(GError *error)
{
    const Inquiry *inquiry = context_get()->inquiry;
    if (error_is(error, CKPT_ERROR_STALE) && inquiry && inquiry->second_look)
        error->code = CKPT_ERROR_INCOMPLETE;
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
