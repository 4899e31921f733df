/* One unit on its way to the store: what the steps in this folder share. */
#pragma once

#include "upload/send/session.h"

/* One object to be stored. */
typedef struct {
    const UploadFile *file; /* NULL for the unit's tar. */
    const char *path;       /* In the target. */
    SavedFile saved;        /* Its version is set once the store has it. */
    Blob *content;
    const SavedFile *plain; /* What is in its place, or NULL. */
    bool is_own;            /* This node put that. */
    bool gives_way; /* That is another rank's file of the same name, which counts for both. */
    const char *keep_as;
} Item;

typedef struct {
    const UploadContext *context;
    const UploadUnit *unit;  /* As it is held. */
    const UploadUnit *local; /* As it is in the source, or NULL. */
    JournalEntry name;
    SaveAttempt attempt; /* By the store's clock. */
    Session *session;
    bool is_folder;   /* In the store: it is not one file, or a tar. */
    bool keeps_own;   /* What this node replaces of its own goes to a slot first. */
    GPtrArray *items; /* Item */
    _Atomic uint64_t *sent;
} Upload;

static inline int64_t upload_store_time(const UploadContext *context, int64_t time)
{
    return time ? time + target_clock_offset(context->target) : 0;
}

/* conflicts.c */

/* Whether `part` only adds to the current save, and so is no new one. */
bool conflicts_extends(const Upload *upload, FileSet *part);
/* Fail with UNSUPPORTED unless the store's save, or its side files, may be replaced. */
bool conflicts_check_save(const Upload *upload, bool extends, GError **error);
bool conflicts_check_side_files(const Upload *upload, GError **error);
/* Whether what `session` has is this node's own, or what it showed when the name was written. */
bool conflicts_was_seen(const Session *session, const JournalEntry *name);

/* whole.c */

typedef enum { FORMATS_COMPLETE, FORMATS_CANNOT_TELL, FORMATS_INCOMPLETE } FormatVerdict;

/* What the formats say of the unit alone. *reason is set if it is incomplete. */
bool whole_judge_local(const UploadContext *context, const UploadUnit *unit, FormatVerdict *verdict,
                       char **reason, GError **error);
/* Fails with INCOMPLETE if `part` leaves out state of `old`, and no other node can have that. */
bool whole_check_covers(const Upload *upload, FileSet *part, FileSet *old, GError **error);
/*
 * Marks this node's part as done, and declares the save whole if it is. If not, *reason says why.
 */
bool whole_finish(Upload *upload, char **reason, GError **error);

/* transfer.c */

/* Finds what is in each item's place, and whether that has the same bytes. */
bool transfer_inspect(Upload *upload, GError **error);
/* Keeps aside what the items replace and may still be needed, and notes that in the record. */
bool transfer_keep(Upload *upload, bool is_new_save, GError **error);
/* Copies the single file that is stored under the session's name to where it stays until prune. */
bool transfer_keep_copy(Session *session, GError **error);
/*
 * A slot may hold the save that was current when the name was removed, or saved without this node.
 * Rule 7 protects that save, so after either the node takes new slots.
 */
void transfer_retire_slots(Session *session);
/* Moves a folder out of the way of a file of its name, or the other way round. */
bool transfer_clear_other_kind(Upload *upload, GError **error);
bool transfer_send(Upload *upload, GError **error);

/* tar.c */

/* The files in a stored tar, which `arena` keeps; `blobs` gets a Blob for each path. */
FileSet *tar_list_stored(Session *session, GHashTable *blobs, GError **error);
/* The unit as a tar, with the files of `others` that it lacks. */
Blob *tar_pack(const UploadUnit *unit, FileSet *others, GHashTable *blobs, GError **error);
/* Sends the folder's stored tar again, without the files whose removal is due. */
bool tar_drop_removed(const UploadContext *context, const char *folder, GError **error);
