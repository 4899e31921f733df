#include "http/retry.h"

#include <criterion/criterion.h>

typedef struct {
    int failures, calls;
    CkptError code;
    bool progresses, permanent;
} Script;

static bool step(Attempt *attempt, void *data, GError **error)
{
    Script *script = data;
    if (script->calls++ >= script->failures)
        return true;
    attempt->permanent = script->permanent;
    if (script->progresses) {
        g_usleep(100 * G_TIME_SPAN_MILLISECOND);
        attempt->progressed = g_get_monotonic_time();
    }
    return fail(error, (int)script->code, "broken");
}

static bool run(Script *script, double timeout, GError **error)
{
    return retry_run("thing", &(RetryPolicy){.timeout = timeout}, step, script, error);
}

Test(retry, only_io_errors_with_hope_are_retried)
{
    cr_assert(run(&(Script){.failures = 3, .code = CKPT_ERROR_IO}, 20, NULL));
    cr_assert_not(run(&(Script){.failures = 1, .code = CKPT_ERROR_STALE}, 20, NULL));
    cr_assert_not(
        run(&(Script){.failures = 1, .code = CKPT_ERROR_IO, .permanent = true}, 20, NULL));
}

Test(retry, it_gives_up_after_the_timeout_and_backs_off_until_then)
{
    Script script = {.failures = INT_MAX, .code = CKPT_ERROR_IO};
    g_autoptr(GError) error = NULL;
    gint64 start = g_get_monotonic_time();
    cr_assert_not(run(&script, 0.2, &error));
    cr_assert_geq(g_get_monotonic_time() - start, 200 * G_TIME_SPAN_MILLISECOND);
    cr_assert_lt(script.calls, 10);
    cr_assert(g_str_has_prefix(error->message, "thing: broken; gave up"));
}

Test(retry, progress_renews_the_timeout)
{
    cr_assert(run(&(Script){.failures = 7, .code = CKPT_ERROR_IO, .progresses = true}, 0.5, NULL));
}

Test(retry, a_thread_in_a_hurry_makes_no_attempt)
{
    context_get()->nonblocking = true;
    Script script = {0};
    g_autoptr(GError) error = NULL;
    cr_assert_not(run(&script, 1, &error));
    cr_assert(error_is(error, CKPT_ERROR_WOULD_BLOCK));
    cr_assert_eq(script.calls, 0);
}
