/* This node's dealings with one name in the store: reading all of it, and writing its own record.
 */
#pragma once

#include "saves/stored_name.h"
#include "upload/context.h"

typedef struct {
    const UploadContext *context;
    Arena *arena;
    const char *path, *folder; /* Of the name, and of the folder that holds it. */
    StoredName *stored;        /* As last read. */
    Record own;                /* As last read, with what has been changed since. */
    bool ignores_files;
    GBytes *written; /* What the store has of `own`. */
} Session;

/* Removals have a record of their own, so that they need not wait for an upload. */
typedef enum { RECORD_OF_SAVES, RECORD_OF_REMOVALS } RecordKind;

Session *session_open(const UploadContext *context, const char *path, RecordKind kind,
                      GError **error);
/* For a run's record of removals, which has nothing to do with the files below it. */
Session *session_open_records(const UploadContext *context, const char *path, GError **error);
void session_free(Session *session);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Session, session_free)

/* Reads it again. Unless another record has changed, the plain files are taken to be the same. */
bool session_reload(Session *session, bool *has_changed, GError **error);
/* Stores `own` if it has changed, without the kept files that are no longer needed. */
bool session_write(Session *session, GError **error);
/* Spares listings the reading of its records, unless the name is one that keeps changing. */
bool session_summarize(Session *session, GError **error);

/* Makes what is shown now the save in `own`, unless a record already has just that. */
void session_adopt(Session *session);
/* Starts a new revision of what is shown in `own`, to be changed. */
Save *session_revise(Session *session);
/* The earliest time that is later than every save and removal. */
int64_t session_next_time(const Session *session);
/* Whether another node has stored its part of that save, and might yet declare it whole. */
bool session_may_be_completed(const Session *session, const SaveAttempt *attempt);
bool session_is_own(const Session *session, const char *node);

/* Paths in the target, owned by the session. */
const char *session_file_path(Session *session, const char *within_name);
const char *session_record_path(Session *session, const char *within_records);

/* For a Put; the data is the session. */
uint32_t session_folder_mode(const char *folder, void *data);
/* A small object that needs no tidying after a crash. */
bool session_put_bytes(Session *session, const char *path, GBytes *bytes, const char *replaces,
                       ObjectInfo *stored, GError **error);
/* On a store that has folders, removes those above `path` and below `top` that are empty. */
void session_remove_empty_folders(Session *session, const char *path, const char *top);
