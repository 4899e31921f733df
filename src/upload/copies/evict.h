/* Takes a local copy out of the source, so that the stored one shows in its place. */
#pragma once

#include "upload/queue.h"
#include "upload/send/session.h"

typedef enum {
    EVICT_STORED,     /* It is deleted, unless it has become pending. */
    EVICT_UNSAVED,    /* It is kept: for its upload if it is pending, else set aside. */
    EVICT_SUPERSEDED, /* It is unsaved and can never go, so its upload ends too. */
} Eviction;

/*
 * Does nothing, and returns false with no error, if the unit is no longer as it was listed or is
 * open for writing. `files` are those that go; NULL for the whole unit. `why` is for the log.
 */
bool evict_unit(UploadQueue *queue, const UploadUnit *unit, const GPtrArray *files, Eviction how,
                const char *why, GError **error);

/* Removes a folder with no files, such as a chmod leaves, if it is older than the store's removal.
 */
bool evict_empty_folder(const UploadContext *context, const char *path, int64_t removed);

/* Keeps open views readable: each local file falls back on the same one of `session`. */
bool evict_prepare_readers(Session *session, const UploadUnit *unit, GError **error);
