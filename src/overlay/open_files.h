/* The files that are open for writing, by their paths in the tree. Any thread may call this. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Leases Leases;
typedef struct Lease Lease;

Leases *leases_new(void);
void leases_free(Leases *leases);

Lease *leases_take(Leases *leases, const char *path);
/* A descriptor was closed, and it may have been the last one. */
void leases_flush(Leases *leases, Lease *lease);
/* Frees the lease. */
void leases_end(Leases *leases, Lease *lease);

/* Follows the rename of a file or folder, or its removal if `to` is NULL. */
void leases_move(Leases *leases, const char *from, const char *to);

/* Whether a file at or below `path` is open. */
bool leases_cover(Leases *leases, const char *path);
/*
 * The names in `folder` that are, or hold, open files. The kernel lets close() return before it
 * reports the last one, so this waits a moment for files that have just been flushed.
 */
GPtrArray *leases_names(Leases *leases, const char *folder);
