/* The units that are pending, kept in step with the hard-link store. Any thread may call. */
#pragma once

#include "upload/context.h"

typedef struct {
    UnitKind kind;
    char *path;
    int64_t step;          /* Negative if it has none. */
    int64_t mtime;         /* Newer ones go first. */
    gint64 since;          /* The monotonic time at which it became pending. */
    uint64_t bytes;        /* That were to go when it was last not on its way. */
    _Atomic uint64_t sent; /* Of those, in the try under way. */
    bool is_sending;
    bool is_removed; /* Through the mount, so that it has not merely moved. */
    bool has_moved;  /* To another name, during the try under way. */
    gint64 awaited;  /* When a sync that waits for it began, or 0. */
    gint64 tried;    /* When the last try began. */
    gint64 pause;    /* From its end to the next. */
    gint64 next_try;
    unsigned changes; /* Tries that it, or the stored file, changed under. */
    GError *problem;  /* Of the last try. */
} Pending;

/* Lock order: local_layer_pause(), `lock`, the context's `writes`, the journal's. */
typedef struct {
    const UploadContext *context;
    GMutex lock; /* Guards the hard-link store, the fields below, and every Pending. */
    GCond changed;
    GHashTable *pending; /* By path. */
    const char
        *removing; /* The path whose removal is being stored. Nothing below or around it may go. */
    GHashTable *links; /* The path of each link that has been found -> the file it led to. */
    gint64 doubted;    /* When an uploaded unit was last found not to be in the store. */
    unsigned syncs;    /* That are waiting. */
    char *rescued;     /* The unit that was last held for a removal, until anything is written. */
} UploadQueue;

/* Starts with what the hard-link store has. */
void queue_init(UploadQueue *queue, const UploadContext *context);
void queue_clear(UploadQueue *queue);

/* Holds `local` if any of it is to be uploaded. */
bool queue_offer(UploadQueue *queue, const UploadUnit *local, GError **error);
/* Holds it in any case, for its record to be brought up to date. */
bool queue_send_again(UploadQueue *queue, const UploadUnit *unit, GError **error);
/* The same, after making sure that its files are compared with the store's. */
bool queue_doubt(UploadQueue *queue, const UploadUnit *local, GError **error);
/* Holds what `path` belongs to, before it loses its name. */
void queue_rescue(UploadQueue *queue, const char *path, bool is_removal);
void queue_note_write(UploadQueue *queue);

/* The bytes of `unit` that are to go; false if there is nothing, not even a change of mode. */
bool queue_measure(const UploadQueue *queue, const UploadUnit *unit, uint64_t *bytes);

/* These need the lock. */

/* A script that packs its own checkpoints has its tar uploaded in the place of ours. */
bool queue_has_tar_of(const UploadQueue *queue, const UploadUnit *unit);
/* The pending unit that is, or holds, `path`; or NULL. */
Pending *queue_find(const UploadQueue *queue, const char *path);
/* Ends a try that did not finish it. False if it was renamed meanwhile, and has been dropped. */
bool queue_take_back(UploadQueue *queue, Pending *pending);
/* Releases and frees it. */
void queue_drop(UploadQueue *queue, Pending *pending);

/* Whether it lies in the folder, and is not the folder itself. False for a NULL folder. */
bool pending_is_below(const Pending *pending, const char *folder);
