/* What the uploader's threads share with those who ask about it. */
#pragma once

#include "upload/local/changes.h"
#include "upload/queue.h"
#include "upload/uploader.h"

#define SEND_THREADS 8

struct Uploader {
    UploadContext context;
    GMutex writes, removals;
    Changes *changes;
    GThread *scanner, *senders[SEND_THREADS];
    UploadQueue queue; /* Its lock guards the fields below, and `changed` tells of them too. */
    bool is_closing;

    GTree *changed;       /* The paths to look at -> whether each is a folder to walk. */
    gint64 looked;        /* Every change before this monotonic time has been looked at. */
    GHashTable *runs;     /* The folders that are known to hold checkpoints. */
    GHashTable *troubles; /* Path -> GError: what cannot be read, held or found in the store. */

    GPtrArray *sending; /* The paths that are being tried. */
    GPtrArray *awaited; /* The path that each sync waits for. */
    gint64 synced;      /* When the last of them began. */
    uint64_t uploaded;  /* Bytes, but for those of the tries under way. */
    GError *outage; /* While the store fails, one try at a time finds out whether it still does. */
    gint64 outage_pause, outage_until;

    GHashTable *trims; /* A run's path -> the monotonic time from which it is to be trimmed. */
    bool is_trimming;
    gint64 removals_due; /* When to publish removals next, or G_MAXINT64. */
    bool is_removing;
    gint64 removals_tried;
    GError *removal_problem;
};

/* The threads, whose data is the Uploader. */
void *scan_thread_run(void *data);
void *send_thread_run(void *data);

typedef struct {
    GPtrArray *uploaded; /* The paths of the units that seem to be in the store. */
    uint64_t local_only;
} ScanResult;

/* Holds all that is due at or below `path`. `result`, given by a sync, takes in open logs. */
void scan_path(Uploader *uploader, const char *path, ScanResult *result);
/* Has `path` looked at soon. */
void scan_note_change(const char *path, bool is_new_folder, void *data);
/* Looks at those paths. */
void scan_changes(Uploader *uploader);

/* Asks the store for what `uploaded` names, and for the freed copies at or below `path`. */
bool audit_store(Uploader *uploader, const char *path, const GPtrArray *uploaded, GPtrArray *lost,
                 GError **error);

/* NULL if the tree's `path` has nothing to do with the source; "" if it lies above it. */
const char *uploader_relative(const Uploader *uploader, const char *path);

/* These need the lock. */

/* Does one thing, if any is due; else lowers *when to the time at which one will be. */
bool send_next(Uploader *uploader, gint64 *when);
void send_ask_trim(Uploader *uploader, const char *run);
void send_hasten_trims(Uploader *uploader);
bool send_has_trims(Uploader *uploader);
/* What is pending within `path`, which is relative to the source, since `until` or before. */
UploadReport report_make(Uploader *uploader, const char *path, gint64 until);
