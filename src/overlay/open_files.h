/* The files that are open for writing, by their paths in the tree. Any thread may call this. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct OpenFiles OpenFiles;
typedef struct OpenWriter OpenWriter;

OpenFiles *open_files_new(void);
void open_files_free(OpenFiles *leases);

OpenWriter *open_files_take(OpenFiles *leases, const char *path);
/* A descriptor was closed, and it may have been the last one. */
void open_files_flush(OpenFiles *leases, OpenWriter *lease);
/* Frees the lease. */
void open_files_end(OpenFiles *leases, OpenWriter *lease);

/* Follows the rename of a file or folder, or its removal if `to` is NULL. */
void open_files_move(OpenFiles *leases, const char *from, const char *to);

/* Whether a file at or below `path` is open. */
bool open_files_cover(OpenFiles *leases, const char *path);
/*
 * The names in `folder` that are, or hold, open files. The kernel lets close() return before it
 * reports the last one, so this waits a moment for files that have just been flushed.
 */
GPtrArray *open_files_names(OpenFiles *leases, const char *folder);
