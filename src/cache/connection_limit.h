/*
 * How many transfers of readahead one source may run. The number doubles for as long as that
 * brings more bytes a second, and halves when the store asks its clients to slow down.
 * This is only the arithmetic: times are monotonic, and it needs the caller's lock.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define FEWEST_CONNECTIONS 4U
#define FIRST_CONNECTIONS 32U
#define MOST_CONNECTIONS 128U

typedef struct {
    unsigned limit;
    double rate_each; /* Bytes a second of one connection when last measured, or 0. */

    /* Private. */
    gint64 latency;      /* Of the quickest request so far, to its first bytes. */
    gint64 start;        /* Of the present measurement; later than now while connections open. */
    uint64_t bytes;      /* Since then. */
    unsigned former;     /* The limit before the raise that is on trial, or 0. */
    double former_rate;  /* And the bytes a second that it gave. */
    gint64 held_until;   /* No raise before this. */
    gint64 throttled_at; /* When it was last halved. */
} ConnectionLimit;

void connection_limit_init(ConnectionLimit *connections);
/* A request's first bytes came this long after it was made. */
void connection_limit_note_latency(ConnectionLimit *connections, gint64 latency);
/* Only what arrives while every connection is in use says anything about their number. */
void connection_limit_note_bytes(ConnectionLimit *connections, size_t bytes, bool all_in_use,
                                 gint64 now);
void connection_limit_note_throttling(ConnectionLimit *connections, gint64 now);
