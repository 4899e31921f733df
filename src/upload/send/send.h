/*
 * Puts a unit in the store as docs/reference/protocol.md says. One thread at a time may send any
 * one unit.
 */
#pragma once

#include "upload/context.h"

typedef struct {
    const UploadUnit *held, *local; /* `local` may be NULL. */
    const JournalEntry *name;       /* As it was before they were listed. */
    GPtrArray *files;               /* Those of `held` that go. */
    bool is_all;                    /* If not, they go only if they replace nothing. */
    bool is_open_log;
    _Atomic uint64_t *sent;
} SendRequest;

typedef struct {
    int64_t save_time, save_revision; /* Of the stored save that has the files, or 0. */
    char *unfinished;                 /* Why there is none, or NULL. */
    bool is_outdated;                 /* Some local files are not those of that save. */
} SendResult;

/*
 * Nothing goes in a conflict, which is UNSUPPORTED, or if it would be mixed with an earlier save,
 * which is INCOMPLETE. Other errors are those of store/upload_target.h.
 */
bool send_unit(const UploadContext *context, const SendRequest *request, SendResult *result,
               GError **error);

/* Removes from the store what puts at or below `path` that failed or crashed have left. */
bool send_tidy(const UploadContext *context, const char *path, GError **error);
