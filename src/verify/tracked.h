/*
 * A file that knows which of its pages have been read. Parsers and tensors read through it in any
 * order, and what they leave is read afterwards, so all of it is seen and nothing is fetched twice.
 */
#pragma once

#include "verify/findings.h"

typedef enum {
    TRACK_IN_ORDER, /* It is read mostly from start to end, and fetched ahead. */
    TRACK_ANY_ORDER,
    TRACK_PART, /* It is made of a file that is tracked itself, and counts the progress. */
} Tracking;

/* Its id is new, so nothing that was remembered of the file stands in for reading it. */
Blob *tracked_new(Blob *file, const char *name, Tracking tracking, Verification *verification);

/* Is given each page once. It may read `file`, the blob that was wrapped. */
typedef bool (*PageWatcher)(void *data, Blob *file, const uint8_t *bytes, size_t len,
                            uint64_t offset, GError **error);
/* Only before the first read; NULL ends it. */
void tracked_watch(Blob *tracked, PageWatcher watcher, void *data);

/* Reads the pages that end at or before `end` and have not been read. */
bool tracked_read_up_to(Blob *tracked, uint64_t end, GError **error);
/* The same for all of it. The progress counts all of it, also after a failure. */
bool tracked_finish(Blob *tracked, GError **error);

/* Roughly where in the file a part of it starts, or 0. */
uint64_t tracked_locate(Blob *tracked, Blob *part);
