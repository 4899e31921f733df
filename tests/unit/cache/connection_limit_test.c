#include "cache/connection_limit.h"

#include <criterion/criterion.h>

#define TICK (10 * G_TIME_SPAN_MILLISECOND)

static ConnectionLimit connections;
static gint64 now = G_TIME_SPAN_HOUR;

static void set_up(void)
{
    connection_limit_init(&connections);
    connection_limit_note_latency(&connections, 5 * TICK);
}

TestSuite(connection_limit, .init = set_up);

/* A network that gives each connection, and all of them, so many MB a second. */
static void transfer(double seconds, double each, double all, bool all_in_use)
{
    for (gint64 end = now + (gint64)(seconds * G_TIME_SPAN_SECOND); now < end; now += TICK) {
        double bytes = MIN(each * connections.limit, all) * TICK;
        connection_limit_note_bytes(&connections, (size_t)bytes, all_in_use, now);
    }
}

Test(connection_limit, slow_connections_are_multiplied_within_a_second)
{
    transfer(1, 5, 10000, true);
    cr_assert_eq(connections.limit, MOST_CONNECTIONS);
    cr_assert_float_eq(connections.rate_each, 5e6, 1e5);
}

Test(connection_limit, it_settles_where_the_network_is_full)
{
    transfer(2, 50, 2500, true);
    cr_assert_eq(connections.limit, 2 * FIRST_CONNECTIONS);
}

Test(connection_limit, a_reader_that_leaves_connections_idle_gets_no_more)
{
    transfer(2, 5, 10000, false);
    cr_assert_eq(connections.limit, FIRST_CONNECTIONS);
}

Test(connection_limit, throttling_halves_it_once_for_each_burst_until_the_store_has_rested)
{
    for (unsigned i = 0; i < FIRST_CONNECTIONS; i++)
        connection_limit_note_throttling(&connections, now);
    transfer(5, 5, 10000, true);
    cr_assert_eq(connections.limit, FIRST_CONNECTIONS / 2);
    for (int i = 0; i < 5; i++) {
        connection_limit_note_throttling(&connections, now);
        transfer(2, 5, 10000, true);
    }
    cr_assert_eq(connections.limit, FEWEST_CONNECTIONS);
    transfer(15, 5, 10000, true);
    cr_assert_eq(connections.limit, MOST_CONNECTIONS);
}

Test(connection_limit, a_raise_is_not_judged_before_the_new_connections_can_answer)
{
    while (connections.limit == FIRST_CONNECTIONS)
        transfer(0.01, 5, 10000, true);
    double before = 5 * FIRST_CONNECTIONS;
    transfer(0.01, 5, before, false);
    transfer(0.09, 5, before, true);
    transfer(0.1, 5, 10000, true);
    cr_assert_gt(connections.limit, FIRST_CONNECTIONS);
}
