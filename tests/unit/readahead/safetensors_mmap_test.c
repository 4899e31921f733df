#include "readahead/safetensors_mmap.h"

#include <criterion/criterion.h>

#define MIB ((uint64_t)1 << 20)
#define TENSORS 40
#define TENSOR (20 * MIB)
#define FAULT (8 * MIB)

static SafetensorsMmap *touches;
static GArray *ranges;

static void set_up(void)
{
    g_autoptr(GArray) starts = g_array_new(false, false, sizeof(uint64_t));
    for (uint64_t start = 100; start < TENSORS * TENSOR; start += TENSOR)
        g_array_append_val(starts, start);
    touches = safetensors_mmap_new(starts, FAULT);
    ranges = g_array_new(false, false, sizeof(Range));
}

static void tear_down(void)
{
    safetensors_mmap_free(touches);
    g_array_unref(ranges);
}

static Range window(unsigned tensor)
{
    return (Range){tensor * TENSOR - FAULT / 2, FAULT};
}

static void touch_all(void)
{
    for (unsigned tensor = 1; tensor < TENSORS; tensor++)
        safetensors_mmap_note(touches, window(tensor));
}

static void assert_range(guint index, Range want)
{
    cr_assert_eq(g_array_index(ranges, Range, index).offset, want.offset);
    cr_assert_eq(g_array_index(ranges, Range, index).len, want.len);
}

TestSuite(touches, .init = set_up, .fini = tear_down);

Test(touches, a_first_pass_asks_once_for_each_window_within_the_limit)
{
    cr_assert_not(safetensors_mmap_note(touches, window(1)));
    cr_assert_not(safetensors_mmap_note(touches, window(2)));
    for (unsigned tensor = 3; tensor < 10; tensor++) {
        cr_assert(safetensors_mmap_note(touches, window(tensor)));
        safetensors_mmap_plan(touches, 5 * FAULT, ranges);
        cr_assert_eq(ranges->len, tensor - 3 + 5);
    }
    for (guint i = 0; i < ranges->len; i++)
        assert_range(i, window(3 + i));
}

Test(touches, the_second_pass_asks_for_the_gaps)
{
    touch_all();
    safetensors_mmap_subtract(touches, (Range){5 * MIB, 2 * TENSOR}, ranges);
    cr_assert_eq(ranges->len, 3);
    assert_range(0, (Range){5 * MIB, 11 * MIB});
    assert_range(1, (Range){24 * MIB, 12 * MIB});
    assert_range(2, (Range){44 * MIB, MIB});
    cr_assert_eq(safetensors_mmap_skip(touches, 16 * MIB), 24 * MIB);
    cr_assert_eq(safetensors_mmap_skip(touches, 15 * MIB), 15 * MIB);
}

Test(touches, a_reader_of_every_byte_makes_no_first_pass)
{
    for (uint64_t at = 0; at < TENSORS * TENSOR; at += MIB)
        cr_assert_not(safetensors_mmap_note(touches, (Range){at, MIB}));
    safetensors_mmap_subtract(touches, (Range){0, TENSORS * TENSOR}, ranges);
    assert_range(0, (Range){0, TENSORS * TENSOR});
}

Test(touches, windows_that_the_kernel_dropped_are_asked_for_again)
{
    touch_all();
    for (uint64_t at = 0; at < 10 * TENSOR; at += MIB)
        safetensors_mmap_note(touches, (Range){at, MIB});
    safetensors_mmap_subtract(touches, (Range){10 * TENSOR, 10 * TENSOR}, ranges);
    assert_range(0, (Range){10 * TENSOR, 10 * TENSOR});
}
