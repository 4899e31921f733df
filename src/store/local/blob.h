/* One version of a local file. */
#pragma once

#include "store/local/dir.h"

/* Does not touch the disk until it is read. */
Blob *local_blob_new(const char *path, const Entry *entry);

/*
 * Opens the file at once and keeps it open, whatever becomes of its names. It is pinned to the
 * content version in `status`. `name` is for messages.
 */
Blob *local_blob_open(const char *path, const char *name, const struct stat *status,
                      GError **error);
