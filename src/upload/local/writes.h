/*
 * Tells one save of a name from the next, by the writes that the mount serves and the changes that
 * are found in the local folder. A round is one save: it begins when a state file is written
 * again. An attempt is the rounds of one job. Nothing here asks a store. Any thread may call.
 */
#pragma once

#include "saves/record_names.h"
#include "upload/context.h"

/* The calling thread's request has just written `path`. */
void writes_note(const UploadContext *context, const char *path, WriteKind kind);
/* It has just renamed a file or a folder to `path`. */
void writes_note_arrival(const UploadContext *context, const char *path);
/* It has just removed `path`, which this hides. Returns whether the store is to follow. */
bool writes_note_removal(const UploadContext *context, const char *path);
/* Counts what has changed in the unit without the mount's knowing. */
void writes_observe(const UploadContext *context, const UploadUnit *unit);

/* Whether each of its files is as the last write that was noted left it. */
bool writes_are_counted(const UploadContext *context, const UploadUnit *unit);

typedef struct {
    int64_t time, revision; /* Of the whole save; 0 if there is none, and then... */
    const char *unfinished; /* ...why. */
} StoredAs;

/*
 * All that was written to `path` until `last_write` is now stored; or, if `stored` is NULL, is no
 * longer in the source and will not be.
 */
void writes_settle(const UploadContext *context, const char *path, int64_t last_write,
                   const StoredAs *stored);
/* Lets the stored copy of `path` show again, unless a removal there is still to be published. */
void writes_lift_whiteout(const UploadContext *context, const char *path);

/* Whether the job that last wrote the name can write no more. */
bool writes_have_ended(const UploadContext *context, const JournalEntry *name);
/* Whether it is a state file that the present round has not written. */
bool writes_is_old(const UploadContext *context, const UploadUnit *unit, const JournalEntry *name,
                   const UploadFile *file);
/* The state files of the unsent round that are gone but not hidden, as after a killed `rm -r`. */
GPtrArray *writes_find_lost(const UploadContext *context, const UploadUnit *unit,
                            const JournalEntry *name);

/*
 * Fails with INCOMPLETE if the folder has state files of two saves. *is_part is then set if the
 * old ones may be ranks that other nodes write now.
 */
bool writes_check_one_save(const UploadContext *context, const UploadUnit *unit, bool *is_part,
                           GError **error);

/* What the tree last listed at `path` in the target. */
typedef struct {
    bool is_known, is_tar;
    Listing *listing;   /* Keeps `entry` alive. */
    const Entry *entry; /* NULL if there was nothing. */
} LastSeen;

LastSeen writes_last_seen(const UploadContext *context, const char *path);
void last_seen_clear(LastSeen *seen);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LastSeen, last_seen_clear)
