#include "base/memo.h"

#include <criterion/criterion.h>

typedef struct {
    int builds;
    int code; /* The error to fail with, or -1. */
    size_t cost;
} Recipe;

static void *build(void *input, size_t *cost, GError **error)
{
    Recipe *recipe = input;
    recipe->builds++;
    *cost = recipe->cost;
    return recipe->code < 0 ? g_bytes_new("x", 1) : fail_null(error, recipe->code, "no");
}

static int builds_after(const char *key, Recipe *recipe)
{
    static const MemoKind kind = {
        .build = build, .ref = (MemoRef)g_bytes_ref, .unref = (GDestroyNotify)g_bytes_unref};
    g_autoptr(GBytes) value = memo_get(&kind, key, recipe, NULL);
    cr_assert_eq(value != NULL, recipe->code < 0);
    return recipe->builds;
}

Test(memo, verdicts_are_remembered_and_failures_are_not)
{
    Recipe verdict = {.code = CKPT_ERROR_FORMAT}, failure = {.code = CKPT_ERROR_IO};
    cr_assert_eq(builds_after("verdict", &verdict), 1);
    cr_assert_eq(builds_after("verdict", &verdict), 1);
    cr_assert_eq(builds_after("failure", &failure), 1);
    cr_assert_eq(builds_after("failure", &failure), 2);
}

Test(memo, a_value_past_the_budget_and_the_lesser_ones_keep_each_other)
{
    Recipe small = {.code = -1}, huge = {.code = -1, .cost = 200 << 20};
    Recipe middling = {.code = -1, .cost = 1 << 20};
    builds_after("small", &small);
    builds_after("huge", &huge);
    builds_after("middling", &middling);
    cr_assert_eq(builds_after("small", &small), 1);
    cr_assert_eq(builds_after("huge", &huge), 1);
}

Test(memo, the_least_recently_used_value_makes_room)
{
    Recipe a = {.code = -1, .cost = 25 << 20}, b = a, c = a;
    builds_after("a", &a);
    builds_after("b", &b);
    builds_after("a", &a);
    builds_after("c", &c);
    cr_assert_eq(builds_after("a", &a), 1);
    cr_assert_eq(builds_after("b", &b), 2);
}
