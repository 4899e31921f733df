/* What "prune" does in a local folder that is on no mount. Paths are absolute. */
#pragma once

#include "base/error.h"

/* Keeps prune out of a folder whose saves are uploaded, until the returned descriptor is closed. */
int prune_local_forbid(const char *folder);
/* Fails if the run lies in such a folder, or in one that has been so and may hold unsent saves. */
bool prune_local_check(const char *run, GError **error);

/* Deletes a checkpoint's file, link or folder. None is ever seen with a part of its files. */
bool prune_local_delete(const char *path, GError **error);
/* Follows no link, and enters no other filesystem. */
bool prune_remove_all(const char *path, GError **error);
