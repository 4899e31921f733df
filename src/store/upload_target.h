/*
 * A remote source as a place to write. A file appears there whole or not at all.
 * Paths are relative to the source. Any thread may call any of this.
 *
 * An IO error may pass, and is worth another try later. STALE means that the file being sent or
 * the object in its place has changed. Any other error lasts until someone steps in.
 */
#pragma once

#include "base/dir.h"
#include "http/http.h"

typedef struct Target Target;

typedef struct {
    char *version; /* As in a listing's Entry, and "" for a folder. NULL if there is nothing. */
    uint64_t size;
    int64_t mtime;
    uint32_t mode;   /* 0 if the store has none. */
    char *owner_tag; /* The one it was put with; NULL if it has none, as when ckptfs did not put it.
                      */
} ObjectInfo;

void object_info_clear(ObjectInfo *stored);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ObjectInfo, object_info_clear)

typedef struct {
    const char *path;
    Blob *content;
    const char *replaces;  /* The one version that may be replaced; NULL if none may. */
    const char *owner_tag; /* Letters and digits that no other sender uses. */
    /* Must make `upload_id` survive a crash, for target_abort(). */
    bool (*keep_upload_id)(const char *upload_id, void *data, GError **error);
    void *data;
    _Atomic uint64_t *sent; /* Counts the bytes that have gone. */
    const char *keep_as;    /* As given to target_keep() for the file that is replaced, or NULL. */
    bool allows_gap;        /* Where files cannot be replaced, the old one may be deleted first. */
    /* The upload id of this path's last put, if that failed. It is taken up, or aborted. */
    const char *resumes;
    /* Local permission bits, for stores that keep them; 0 for the store's default. */
    uint32_t mode;
    uint32_t (*folder_mode)(const char *folder, void *data); /* May be NULL. */
} Put;

typedef struct {
    bool (*stat)(Target *self, const char *path, ObjectInfo *stored, GError **error);
    /* Sets the version, size and time in `stored`. */
    bool (*put)(Target *self, const Put *put, ObjectInfo *stored, GError **error);
    bool (*abort)(Target *self, const char *path, const char *upload_id, GError **error);
    Listing *(*list)(Target *self, const char *folder, const char *start, GError **error);
    /* NULL if `put` moves the file to `keep_as`. Only the size of `to->content` counts. */
    bool (*copy)(Target *self, const char *from, const Put *to, GError **error);
    bool (*remove)(Target *self, const char *path, GError **error);
    void (*destroy)(Target *self); /* May be NULL. */
    bool has_modes;                /* It keeps those of a Put. */
} TargetOps;

/* An implementation embeds this first in its own struct, and borrows the rest from `top`. */
struct Target {
    const TargetOps *ops;
    Dir *top;
    RetryPolicy policy;
    _Atomic int64_t clock_offset;
    _Atomic bool has_clock;
    GMutex lock; /* Guards `transfers`. */
    GCond freed;
    unsigned transfers;
};

void target_free(Target *target);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Target, target_free)

bool target_stat(Target *target, const char *path, ObjectInfo *stored, GError **error);
/* After a failure the file may be there all the same, and the last upload id is to be resumed or
 * aborted. */
bool target_put(Target *target, const Put *put, ObjectInfo *stored, GError **error);
/* Removes what is left of a put that failed or crashed. While the program ends it tries briefly. */
bool target_abort(Target *target, const char *path, const char *upload_id, GError **error);

/* The names in `folder` that begin with `start`. A folder that does not exist has none. */
Listing *target_list(Target *target, const char *folder, const char *start, GError **error);
/*
 * Sees to it that the file `entry` at `from` is at `to->path`, in the place of whatever is there,
 * before a put with that `keep_as` replaces it. Sets `kept` to what it is, or will be, there.
 */
bool target_keep(Target *target, const char *from, const Entry *entry, const Put *to,
                 ObjectInfo *kept, GError **error);
/* Deletes a file or an empty folder, if it is there. */
bool target_remove(Target *target, const char *path, GError **error);
/* What to add to this machine's time to get the store's; 0 unless they are seconds apart. */
int64_t target_clock_offset(const Target *target);

/* The folder that would hold `path`. It asks no store. */
Dir *target_parent(Target *target, const char *path);
/* Reads the stored file to its first difference from `content`. */
bool target_compare(Target *target, const char *path, const ObjectInfo *stored, Blob *content,
                    bool *same, GError **error);

/* For implementations. */

#define TARGET_TRANSFERS 16

void *target_new(size_t struct_size, const TargetOps *ops, Dir *top, double timeout);
/* As retry_run(), but an error that would only happen again is not IO. */
bool target_retry(Target *target, const char *path, RetryStep step, void *data, GError **error);
/* For a put that does not take up `put->resumes`, if there is one. Only an outage fails it. */
bool target_abort_resumed(Target *target, const Put *put, GError **error);
/* Around each transfer of content, so that no more than TARGET_TRANSFERS take memory at once. */
void target_begin_transfer(Target *target);
void target_end_transfer(Target *target);
/* Gives an attempt the time that a store may take to commit what it was sent. */
void target_extend_timeout(const Target *target, Attempt *attempt);
/* Learns the store's clock from a reply that has just come. */
void target_note_date(Target *target, const HttpReply *reply);
