#include "cache/connection_limit.h"

#define MEASURING_TIME (100 * G_TIME_SPAN_MILLISECOND)
/* A raise stays if the new connections bring at least this share of what the old ones did. */
#define LEAST_GAIN 0.4
#define HOLD_AFTER_NO_GAIN (5 * G_TIME_SPAN_SECOND)
#define HOLD_AFTER_THROTTLING (10 * G_TIME_SPAN_SECOND)
/* Requests that were made together are refused together, and count once. */
#define SAME_THROTTLING G_TIME_SPAN_SECOND

void connection_limit_init(ConnectionLimit *connections)
{
    *connections = (ConnectionLimit){.limit = FIRST_CONNECTIONS};
}

void connection_limit_note_latency(ConnectionLimit *connections, gint64 latency)
{
    connections->latency = connections->latency ? MIN(connections->latency, latency) : latency;
}

static void measure_from(ConnectionLimit *connections, gint64 start)
{
    connections->start = start;
    connections->bytes = 0;
}

static void decide(ConnectionLimit *connections, double rate, gint64 now)
{
    unsigned limit = connections->limit, former = connections->former;
    connections->former = 0;
    measure_from(connections, now);
    if (former && rate < connections->former_rate * (1 + LEAST_GAIN * (limit - former) / former)) {
        connections->limit = former;
        connections->held_until = now + HOLD_AFTER_NO_GAIN;
        return;
    }
    connections->rate_each = rate / limit;
    if (now < connections->held_until || limit == MOST_CONNECTIONS)
        return;
    connections->former = limit;
    connections->former_rate = rate;
    connections->limit = MIN(2 * limit, MOST_CONNECTIONS);
    measure_from(connections, now + connections->latency);
}

void connection_limit_note_bytes(ConnectionLimit *connections, size_t bytes, bool all_in_use,
                                 gint64 now)
{
    if (!all_in_use) {
        measure_from(connections, 0);
    } else if (!connections->start) {
        /* Connections on trial that have only now been given work bring nothing for a while. */
        measure_from(connections, now + (connections->former ? connections->latency : 0));
    } else if (now > connections->start) {
        connections->bytes += bytes;
        gint64 time = now - connections->start;
        if (time >= MAX(MEASURING_TIME, connections->latency))
            decide(connections, (double)connections->bytes * G_TIME_SPAN_SECOND / (double)time,
                   now);
    }
}

void connection_limit_note_throttling(ConnectionLimit *connections, gint64 now)
{
    connections->held_until = now + HOLD_AFTER_THROTTLING;
    if (connections->throttled_at && now - connections->throttled_at < SAME_THROTTLING)
        return;
    connections->throttled_at = now;
    connections->limit = MAX(connections->limit / 2, FEWEST_CONNECTIONS);
    connections->former = 0;
    measure_from(connections, 0);
}
