/*
 * Follows readers that go on from where they stopped, whatever the file holds.
 * This is only the bookkeeping, and needs the caller's lock.
 */
#pragma once

#include "readahead/range.h"

typedef struct {
    uint64_t position; /* The end of its furthest read. */
    uint64_t consumed;
    uint64_t asked_to;
    uint64_t last_use;
} Stream;

/* Starts zeroed. */
typedef struct {
    Stream each[16];
    uint64_t clock;
} Streams;

/* Counts the read to the stream that it continues, or to a new one. */
Stream *streams_follow(Streams *streams, Range read);
/* What to ask for now, so as to be up to `limit` bytes ahead. It may be empty. */
Range stream_plan(Stream *stream, uint64_t limit);
