/* A place to build a file or folder beside its destination, so that it appears whole or not at all.
 */
#pragma once

#include "base/error.h"

typedef struct Staging Staging;

/* Fails at once if the destination is taken. `replaces` lets a file replace a file. */
Staging *staging_new(const char *destination, bool is_folder, bool replaces, GError **error);
/* Removes whatever has not been committed. */
void staging_free(Staging *staging);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Staging, staging_free)

/* Where to make the file or folder. */
const char *staging_path(const Staging *staging);

/* Moves it into place. The caller has synced it. */
bool staging_commit(Staging *staging, GError **error);

/* Reports that a call which wrote to it set errno, and returns false. */
bool staging_fail(const Staging *staging, GError **error);
