#include "base/parallel.h"
#include "base/parse_limit.h"
#include "base/request.h"

#include <criterion/criterion.h>
#include <stdatomic.h>

static atomic_int at_work;

static bool work(G_GNUC_UNUSED size_t index, G_GNUC_UNUSED void *data, GError **error)
{
    g_auto(ParseSlot) outer = {.kind = PARSE_READ};
    g_auto(ParseSlot) inner = {.kind = PARSE_READ};
    if (!parse_slot_acquire(&outer, LARGE_PARSE_BYTES, error) ||
        !parse_slot_acquire(&inner, LARGE_PARSE_BYTES, error))
        return false;
    int count = atomic_fetch_add(&at_work, 1);
    g_usleep(1000);
    at_work--;
    return count < 2 || fail(error, CKPT_ERROR_LIMIT, "three at once");
}

Test(slot, two_work_at_once_and_a_nested_claim_is_free)
{
    cr_assert(parallel_for(64, work, NULL, NULL));
}

static void *claim(void *slot)
{
    return parse_slot_acquire(slot, LARGE_PARSE_BYTES, NULL) ? slot : NULL;
}

Test(slot, stalled_reads_hold_up_no_hurried_thread_no_small_read_and_no_build)
{
    ParseSlot stalled[] = {{.kind = PARSE_READ}, {.kind = PARSE_READ}};
    for (size_t i = 0; i < G_N_ELEMENTS(stalled); i++)
        cr_assert(g_thread_join(g_thread_new("stalled", claim, &stalled[i])));
    context_get()->nonblocking = true;
    g_autoptr(GError) error = NULL;
    g_auto(ParseSlot) read = {.kind = PARSE_READ};
    g_auto(ParseSlot) build = {.kind = PARSE_BUILD};
    cr_assert_not(parse_slot_acquire(&read, LARGE_PARSE_BYTES, &error));
    cr_assert(error_is(error, CKPT_ERROR_WOULD_BLOCK));
    cr_assert(parse_slot_acquire(&read, LARGE_PARSE_BYTES - 1, NULL));
    cr_assert(parse_slot_acquire(&build, LARGE_PARSE_BYTES, NULL));
}
