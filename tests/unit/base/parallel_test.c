#include "base/parallel.h"

#include <criterion/criterion.h>
#include <stdatomic.h>

static bool add_index(size_t index, void *sum, G_GNUC_UNUSED GError **error)
{
    atomic_fetch_add((atomic_size_t *)sum, index);
    return true;
}

static bool add_nested(G_GNUC_UNUSED size_t index, void *sum, GError **error)
{
    return parallel_for(100, add_index, sum, error);
}

Test(parallel, nested_batches_run_every_step_once)
{
    atomic_size_t sum = 0;
    cr_assert(parallel_for(100, add_nested, &sum, NULL));
    cr_assert_eq(sum, (size_t)100 * 4950);
}

static bool fail_from_seven(size_t index, G_GNUC_UNUSED void *unused, GError **error)
{
    return index < 7 || fail(error, CKPT_ERROR_IO, "step %zu", index);
}

Test(parallel, the_lowest_failure_is_reported)
{
    g_autoptr(GError) error = NULL;
    cr_assert_not(parallel_for(1000, fail_from_seven, NULL, &error));
    cr_assert_str_eq(error->message, "step 7");
}
