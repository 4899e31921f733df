/* The units that are pending, kept in step with the hard-link store. Any thread may call. */
#pragma once

#include "upload/context.h"

typedef struct {
    UnitKind kind;
    char *path;
    int64_t step;   /* Negative if it has none. */
    int64_t mtime;  /* Older ones go first. */
    gint64 since;   /* The monotonic time at which it became pending. */
    uint64_t bytes; /* That were owed when it was last not on its way. */
    bool is_sending;
    bool is_removed; /* Through the mount, so that it has not merely moved. */
    gint64 tried;    /* When the last try began. */
    gint64 pause;    /* From its end to the next. */
    gint64 next_try;
    unsigned changes; /* Tries that it, or the stored file, changed under. */
    GError *problem;  /* Of the last try. */
} Pending;

/* Lock order: local_layer_pause(), `lock`, the journal's. */
typedef struct {
    const UploadContext *context;
    _Atomic uint64_t sent; /* Bytes, in the round under way. */
    GMutex lock;           /* Guards the hard-link store, the fields below, and every Pending. */
    GCond changed;
    GHashTable *pending; /* By path. */
    gint64 doubted;      /* When an uploaded unit was last found not to be in the store. */
    /* The folder of the last slow search for a unit, and whether it held none. */
    char *searched;
    gint64 searched_until;
    bool is_barren;
    bool has_renamed; /* Since that search. */
} UploadQueue;

/* Starts with what the hard-link store has. */
void queue_init(UploadQueue *queue, const UploadContext *context);
void queue_clear(UploadQueue *queue);

/* Holds `local` if any of it is owed. */
bool queue_offer(UploadQueue *queue, const UploadUnit *local, GError **error);
/* Holds what `path` belongs to, before it loses its name. */
void queue_rescue(UploadQueue *queue, const char *path, bool is_removal);

/* A script that packs its own checkpoints has its tar uploaded in the place of ours. */
bool queue_has_tar_of(const UploadQueue *queue, const UploadUnit *unit);
/* The bytes of `unit` that are owed; false if there is nothing, not even an empty file. */
bool queue_measure(const UploadQueue *queue, const UploadUnit *unit, uint64_t *bytes);
/* Releases and frees it. Needs the lock. */
void queue_drop(UploadQueue *queue, Pending *pending);
