/* The files that are open for writing, by their paths in the tree. Any thread may call this. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct OpenFiles OpenFiles;
typedef struct OpenWriter OpenWriter;

OpenFiles *open_files_new(void);
void open_files_free(OpenFiles *open_files);

OpenWriter *open_files_take(OpenFiles *open_files, const char *path);
/* A descriptor was closed, and it may have been the last one. */
void open_files_flush(OpenFiles *open_files, OpenWriter *writer);
/* Frees the writer. */
void open_files_end(OpenFiles *open_files, OpenWriter *writer);

/* Follows the rename of a file or folder, or its removal if `to` is NULL. */
void open_files_move(OpenFiles *open_files, const char *from, const char *to);

/* Whether a file at or below `path` is open. */
bool open_files_cover(OpenFiles *open_files, const char *path);
/*
 * The names in `folder` that are, or hold, open files. The kernel lets close() return before it
 * reports the last one, so this waits a moment for files that have just been flushed.
 */
GPtrArray *open_files_names(OpenFiles *open_files, const char *folder);
