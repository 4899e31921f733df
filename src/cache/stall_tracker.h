/*
 * How long a source has kept its readers waiting, so that a timeout is not served twice: once in a
 * queue and once on the wire, or once for a read and again when the kernel repeats it.
 * This is only the bookkeeping, and needs the caller's lock. Times are monotonic.
 */
#pragma once

#include "cache/health.h"
#include "cache/segment.h"

typedef struct {
    Service *transfers;
    GHashTable *failures; /* By the segment's key: those whose read has just failed. */
} StallTracker;

void stall_tracker_init(StallTracker *stalls, Service *transfers);
void stall_tracker_clear(StallTracker *stalls);

void stall_tracker_note_progress(StallTracker *stalls, const Segment *segment, gint64 now);
/* A reader was given an error for the segment, of which nothing had come from `since` on. */
void stall_tracker_note_read_error(StallTracker *stalls, const Segment *segment, gint64 since,
                                   gint64 now);

bool stall_tracker_has_just_failed(const StallTracker *stalls, const Segment *segment, gint64 now);
/* The time from which the timeout counts for a reader of the segment who asked at `asked`. */
gint64 stall_tracker_count_from(const StallTracker *stalls, const Segment *segment, gint64 asked,
                                gint64 now);
