#include "http/retry.h"

#define FIRST_PAUSE (20 * G_TIME_SPAN_MILLISECOND)
#define LONGEST_PAUSE (2 * G_TIME_SPAN_SECOND)
#define PAUSE_SLICE (50 * G_TIME_SPAN_MILLISECOND)
#define FIRST_STALL_TIMEOUT (5 * G_TIME_SPAN_SECOND)
/* Even an attempt that starts at the deadline has a fair chance. */
#define LEAST_STALL_TIMEOUT G_TIME_SPAN_SECOND
#define LONGEST_TIMEOUT 1e9

bool attempt_is_wanted(const Attempt *attempt, GError **error)
{
    if ((context_is_stopping() && !attempt->is_at_exit) ||
        cancel_token_is_cancelled(attempt->cancel))
        return fail(error, CKPT_ERROR_IO, "ckptfs is stopping");
    return true;
}

/* The jitter keeps clients that failed together from coming back together. */
static void back_off(const Attempt *attempt, gint64 pause, gint64 deadline)
{
    gint64 now = g_get_monotonic_time();
    gint64 end = now + g_random_int_range((gint32)pause / 2, (gint32)pause);
    end = MIN(MAX(end, now + attempt->retry_after), deadline);
    for (; now < end && attempt_is_wanted(attempt, NULL); now = g_get_monotonic_time())
        g_usleep((gulong)MIN(end - now, PAUSE_SLICE));
}

static bool repeat(const RetryPolicy *policy, RetryStep step, void *data, GError **error)
{
    gint64 timeout = (gint64)(MIN(policy->timeout, LONGEST_TIMEOUT) * G_TIME_SPAN_SECOND);
    gint64 deadline = (policy->since ? policy->since : g_get_monotonic_time()) + timeout;
    gint64 stall_timeout = MIN(timeout / 4, FIRST_STALL_TIMEOUT), pause = FIRST_PAUSE;
    for (;;) {
        gint64 left = deadline - g_get_monotonic_time();
        Attempt attempt = {.stall_timeout = MIN(stall_timeout, MAX(left, LEAST_STALL_TIMEOUT)),
                           .cancel = policy->cancel};
        attempt.stall_timeout = MAX(attempt.stall_timeout, LEAST_STALL_TIMEOUT / 4);
        g_autoptr(GError) failure = NULL;
        if (attempt_is_wanted(&attempt, &failure) && step(&attempt, data, &failure))
            return true;
        if (!error_is(failure, CKPT_ERROR_IO) || attempt.permanent ||
            !attempt_is_wanted(&attempt, NULL))
            return error_propagate(error, &failure);

        if (attempt.progressed) {
            deadline = attempt.progressed + timeout;
            pause = FIRST_PAUSE;
        } else if (attempt.stalled) {
            stall_timeout = MIN(stall_timeout * 2, timeout);
        }
        if (g_get_monotonic_time() >= deadline)
            return fail(error, CKPT_ERROR_IO,
                        "%s; gave up after %g s without progress: check the store and the network",
                        failure->message, policy->timeout);
        if (!attempt.progressed || attempt.retry_after) {
            back_off(&attempt, pause, deadline);
            pause = MIN(pause * 2, LONGEST_PAUSE);
        }
    }
}

bool retry_run(const char *name, const RetryPolicy *policy, RetryStep step, void *data,
               GError **error)
{
    if (!context_may_wait(error))
        return false;
    if (repeat(policy, step, data, error))
        return true;
    g_prefix_error(error, "%s: ", name);
    return false;
}

bool retry_once_at_exit(RetryStep step, void *data, GError **error)
{
    return step(&(Attempt){.stall_timeout = LEAST_STALL_TIMEOUT, .is_at_exit = true}, data, error);
}
