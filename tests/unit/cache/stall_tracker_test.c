#include "cache/stall_tracker.h"

#include <criterion/criterion.h>

#define AT(seconds) ((gint64)((seconds)*G_TIME_SPAN_SECOND))

static Service transfers;
static StallTracker stalls;
static Segment one, other;

static void set_up(void)
{
    stall_tracker_init(&stalls, &transfers);
    one = segment_at("one", 100, 0);
    other = segment_at("other", 100, 0);
    service_note_start(&transfers, AT(100));
}

static void tear_down(void)
{
    stall_tracker_clear(&stalls);
}

TestSuite(stall_tracker, .init = set_up, .fini = tear_down);

Test(stall_tracker, time_in_a_queue_counts_only_while_the_source_gives_nothing)
{
    cr_assert_eq(stall_tracker_count_from(&stalls, &one, AT(101), AT(150)), AT(101));
    stall_tracker_note_progress(&stalls, &other, AT(140));
    cr_assert_eq(stall_tracker_count_from(&stalls, &one, AT(101), AT(150)), AT(140));
}

Test(stall_tracker, only_a_prompt_repeat_of_the_same_read_inherits_its_wait)
{
    stall_tracker_note_read_error(&stalls, &one, AT(100), AT(160));
    cr_assert_eq(stall_tracker_count_from(&stalls, &one, AT(160.5), AT(160.5)), AT(100));
    cr_assert_eq(stall_tracker_count_from(&stalls, &other, AT(160.5), AT(160.5)), AT(160.5));
    cr_assert_eq(stall_tracker_count_from(&stalls, &one, AT(162), AT(162)), AT(162));
    stall_tracker_note_progress(&stalls, &one, AT(160.6));
    cr_assert_not(stall_tracker_has_just_failed(&stalls, &one, AT(160.7)));
}

Test(stall_tracker, a_rest_ends_it_but_the_gap_between_two_tries_does_not)
{
    cr_assert_not(service_is_stalled(&transfers, AT(101)));
    transfers.failed = AT(160);
    transfers.busy = false;
    cr_assert_not(service_is_stalled(&transfers, AT(160.1)));
    service_note_start(&transfers, AT(160.5));
    cr_assert(service_is_stalled(&transfers, AT(160.5)));
    transfers.busy = false;
    service_note_start(&transfers, AT(200));
    cr_assert_not(service_is_stalled(&transfers, AT(201)));
}
