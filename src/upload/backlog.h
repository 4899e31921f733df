/* The parcels that are pending, kept in step with the holding area. Any thread may call. */
#pragma once

#include "upload/depot.h"

typedef struct {
    ParcelKind kind;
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
    const Depot *depot;
    _Atomic uint64_t sent; /* Bytes, in the round under way. */
    GMutex lock;           /* Guards the holding area, the fields below, and every Pending. */
    GCond changed;
    GHashTable *pending; /* By path. */
    gint64 doubted;      /* When an uploaded parcel was last found not to be in the store. */
    /* The folder of the last slow search for a parcel, and whether it held none. */
    char *searched;
    gint64 searched_until;
    bool is_barren;
    bool has_renamed; /* Since that search. */
} Backlog;

/* Starts with what the holding area has. */
void backlog_init(Backlog *backlog, const Depot *depot);
void backlog_clear(Backlog *backlog);

/* Holds `local` if any of it is owed. */
bool backlog_offer(Backlog *backlog, const Parcel *local, GError **error);
/* Holds what `path` belongs to, before it loses its name. */
void backlog_rescue(Backlog *backlog, const char *path, bool is_removal);

/* A script that packs its own checkpoints has its tar uploaded in the place of ours. */
bool backlog_has_tar_of(const Backlog *backlog, const Parcel *parcel);
/* The bytes of `parcel` that are owed; false if there is nothing, not even an empty file. */
bool backlog_measure(const Backlog *backlog, const Parcel *parcel, uint64_t *bytes);
/* Releases and frees it. Needs the lock. */
void backlog_drop(Backlog *backlog, Pending *pending);
