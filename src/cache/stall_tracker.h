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
    GHashTable *setbacks; /* By the segment's key: those that a reader was just refused. */
} Silence;

void silence_init(Silence *silence);
void silence_clear(Silence *silence);

/* A request is about to be made while none is under way. */
void silence_note_start(Silence *silence, gint64 now);
/* Nothing is being asked any more. */
void silence_note_rest(Silence *silence);
void silence_note_progress(Silence *silence, const Segment *segment, gint64 now);
void silence_note_failure(Silence *silence, gint64 now);
/* A reader was given an error for the segment, of which nothing had come from `since` on. */
void silence_note_refusal(Silence *silence, const Segment *segment, gint64 since, gint64 now);

/* Whether the source is being asked, and has long given nothing. Needs no lock. */
bool silence_is_long(const Silence *silence, gint64 now);
bool silence_has_just_refused(const Silence *silence, const Segment *segment, gint64 now);
/* The time from which the timeout counts for a reader of the segment who asked at `asked`. */
gint64 silence_count_from(const Silence *silence, const Segment *segment, gint64 asked, gint64 now);
