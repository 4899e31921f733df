#include "cache/stall_tracker.h"

#include <criterion/criterion.h>

#define AT(seconds) ((gint64)((seconds)*G_TIME_SPAN_SECOND))

static Silence silence;
static Segment one, other;

static void set_up(void)
{
    silence_init(&silence);
    one = segment_at("one", 100, 0);
    other = segment_at("other", 100, 0);
    silence_note_start(&silence, AT(100));
}

static void tear_down(void)
{
    silence_clear(&silence);
}

TestSuite(silence, .init = set_up, .fini = tear_down);

Test(silence, time_in_a_queue_counts_only_while_the_source_gives_nothing)
{
    cr_assert_eq(silence_count_from(&silence, &one, AT(101), AT(150)), AT(101));
    silence_note_progress(&silence, &other, AT(140));
    cr_assert_eq(silence_count_from(&silence, &one, AT(101), AT(150)), AT(140));
}

Test(silence, only_a_prompt_repeat_of_the_same_read_inherits_its_wait)
{
    silence_note_refusal(&silence, &one, AT(100), AT(160));
    cr_assert_eq(silence_count_from(&silence, &one, AT(160.5), AT(160.5)), AT(100));
    cr_assert_eq(silence_count_from(&silence, &other, AT(160.5), AT(160.5)), AT(160.5));
    cr_assert_eq(silence_count_from(&silence, &one, AT(162), AT(162)), AT(162));
    silence_note_progress(&silence, &one, AT(160.6));
    cr_assert_not(silence_has_just_refused(&silence, &one, AT(160.7)));
}

Test(silence, a_rest_ends_it_but_the_gap_between_two_tries_does_not)
{
    cr_assert_not(silence_is_long(&silence, AT(101)));
    silence_note_failure(&silence, AT(160));
    silence_note_rest(&silence);
    cr_assert_not(silence_is_long(&silence, AT(160.1)));
    silence_note_start(&silence, AT(160.5));
    cr_assert(silence_is_long(&silence, AT(160.5)));
    silence_note_rest(&silence);
    silence_note_start(&silence, AT(200));
    cr_assert_not(silence_is_long(&silence, AT(201)));
}
