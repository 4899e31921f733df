/* What the uploader's threads share with those who ask about it. */
#pragma once

#include "upload/queue.h"
#include "upload/uploader.h"

struct Uploader {
    UploadContext context;
    UploadQueue queue; /* Its lock guards the fields below, and `changed` tells of them too. */
    GThread *scanner, *sender;
    bool is_closing;
    gint64 scan_asked;    /* A scan is to begin after this monotonic time. */
    gint64 scanned;       /* When the last finished scan began. */
    bool trims_all;       /* The next scan is to have every run trimmed. */
    GHashTable *troubles; /* Path -> GError: what that scan could not read or hold. */
    GHashTable *trims;    /* A run's path -> the monotonic time from which it is to be trimmed. */
    bool is_trimming;
    const char *round; /* The path of the unit that is being tried, or NULL. */
    unsigned syncs;    /* Callers who wait. */
    gint64 synced;     /* When the last of them began to. */
    uint64_t uploaded; /* Bytes, but for those of the round under way. */
};

/* The threads, whose data is the Uploader. */
void *scanner_run(void *data);
void *sender_run(void *data);

/* One look at the whole source. */
void scanner_scan(Uploader *uploader);

/* These need the lock. */
void sender_ask_trim(Uploader *uploader, const char *checkpoint);
void sender_hasten_trims(Uploader *uploader);
bool sender_has_trims(Uploader *uploader);
/* What is pending within `path`, which is relative to the source, since `until` or before. */
UploadReport report_make(Uploader *uploader, const char *path, gint64 until);
