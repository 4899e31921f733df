/*
 * How long a source has kept its readers waiting, so that a timeout is not served twice: once in a
 * queue and once on the wire, or once for a read and again when the kernel repeats it.
 * This is only the bookkeeping, and needs the caller's lock. Times are monotonic.
 */
#pragma once

#include "cache/segment.h"

typedef struct {
    _Atomic bool busy;    /* Something is being asked of the source. */
    _Atomic gint64 since; /* When the source last gave a page, or was first asked after a rest. */
    gint64 failed;        /* When a request to it last ran out of time. */
    GHashTable *failures; /* By the segment's key: those that a reader was just refused. */
} StallTracker;

void stall_tracker_init(StallTracker *stalls);
void stall_tracker_clear(StallTracker *stalls);

/* A request is about to be made while none is under way. */
void stall_tracker_note_start(StallTracker *stalls, gint64 now);
/* Nothing is being asked any more. */
void stall_tracker_note_rest(StallTracker *stalls);
void stall_tracker_note_progress(StallTracker *stalls, const Segment *segment, gint64 now);
void stall_tracker_note_failure(StallTracker *stalls, gint64 now);
/* A reader was given an error for the segment, of which nothing had come from `since` on. */
void stall_tracker_note_read_error(StallTracker *stalls, const Segment *segment, gint64 since,
                                   gint64 now);

/* Whether the source is being asked, and has long given nothing. Needs no lock. */
bool stall_tracker_is_stalled(const StallTracker *stalls, gint64 now);
bool stall_tracker_has_just_failed(const StallTracker *stalls, const Segment *segment, gint64 now);
/* The time from which the timeout counts for a reader of the segment who asked at `asked`. */
gint64 stall_tracker_count_from(const StallTracker *stalls, const Segment *segment, gint64 asked,
                                gint64 now);
