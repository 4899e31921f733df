/* Removals in the store: hiding a name from every node, showing it again, and deleting it. */
#pragma once

#include "upload/context.h"

/*
 * Hides the file, checkpoint or folder that was removed at `time`, with its tar. What `name` does
 * not show to have been seen is left alone. `is_pending` says that its upload is still to come.
 */
bool records_remove(const UploadContext *context, const char *path, const JournalEntry *name,
                    bool is_pending, bool with_tar, GError **error);
/* The same for one stored name. If `name` is NULL, it goes unless it was saved after `time`. */
bool records_remove_name(const UploadContext *context, const char *path, int64_t time,
                         const JournalEntry *name, GError **error);

typedef struct {
    char *path;
    const char *reason; /* "removed", "superseded" or "abandoned" */
    uint64_t bytes;
} Leftover;

/* An array of Leftover: what is stored at or below `path` but not shown. */
GPtrArray *records_find_leftovers(const UploadContext *context, const char *path, GError **error);
/* The paths at or below `path` that are removed. With `restores`, they are shown again. */
GPtrArray *records_find_removed(const UploadContext *context, const char *path, bool restores,
                                GError **error);
/* Deletes the name; or with `only_leftovers`, what is not shown of it. */
bool records_prune(const UploadContext *context, const char *path, bool only_leftovers,
                   GError **error);
