#include "base/parallel.h"
#include "base/parse_limit.h"
#include "base/request.h"

#include <criterion/criterion.h>
#include <stdatomic.h>

static atomic_int at_work;

static bool work(G_GNUC_UNUSED size_t index, G_GNUC_UNUSED void *data, GError **error)
{
    g_auto(Heavy) outer = {.kind = HEAVY_READ};
    g_auto(Heavy) inner = {.kind = HEAVY_READ};
    if (!heavy_claim(&outer, HEAVY_BYTES, error) || !heavy_claim(&inner, HEAVY_BYTES, error))
        return false;
    int count = atomic_fetch_add(&at_work, 1);
    g_usleep(1000);
    at_work--;
    return count < 2 || fail(error, CKPT_ERROR_LIMIT, "three at once");
}

Test(heavy, two_work_at_once_and_a_nested_claim_is_free)
{
    cr_assert(parallel_for(64, work, NULL, NULL));
}

static void *claim(void *heavy)
{
    return heavy_claim(heavy, HEAVY_BYTES, NULL) ? heavy : NULL;
}

Test(heavy, stalled_reads_hold_up_no_hurried_thread_no_small_read_and_no_build)
{
    Heavy stalled[] = {{.kind = HEAVY_READ}, {.kind = HEAVY_READ}};
    for (size_t i = 0; i < G_N_ELEMENTS(stalled); i++)
        cr_assert(g_thread_join(g_thread_new("stalled", claim, &stalled[i])));
    context_get()->hurried = true;
    g_autoptr(GError) error = NULL;
    g_auto(Heavy) read = {.kind = HEAVY_READ};
    g_auto(Heavy) build = {.kind = HEAVY_BUILD};
    cr_assert_not(heavy_claim(&read, HEAVY_BYTES, &error));
    cr_assert(error_is(error, CKPT_ERROR_WOULD_BLOCK));
    cr_assert(heavy_claim(&read, HEAVY_BYTES - 1, NULL));
    cr_assert(heavy_claim(&build, HEAVY_BYTES, NULL));
}
