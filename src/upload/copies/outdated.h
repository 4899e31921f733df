/*
 * A local copy is only a cache of the stored save. It yields to a newer one and to a removal; and
 * so does a save that its job left unfinished, or that another job's has overtaken.
 */
#pragma once

#include "upload/queue.h"

/*
 * Checks the unit `only` of the folder `path`, or all that the journal has there. Returns whether
 * anything went, even if it fails.
 */
bool outdated_check_folder(UploadQueue *queue, const char *path, const char *only,
                           const LookupPlan *plan, GError **error);
/* The same for one unit, given its folder as saves/saves_dir.h shows it, and that one's listing. */
bool outdated_check_unit(UploadQueue *queue, const char *path, Dir *folder, const Listing *listing,
                         GError **error);

/* The stored save cannot be newer than what a running job is writing. */
bool outdated_is_being_saved(const UploadContext *context, const JournalEntry *name);

/* The entry for the unit `path` or its tar in `listing`, which may be NULL; or NULL. */
const Entry *outdated_find_entry(const UploadContext *context, const Listing *listing,
                                 const char *path);
/* Path within the entry -> version, for the files of a stored unit. */
GHashTable *outdated_list_versions(Dir *folder, const Entry *entry, GError **error);
/* Whether the local file is unchanged since its upload, and `versions` has what that made. */
bool outdated_is_same(const UploadContext *context, const UploadUnit *unit, const UploadFile *file,
                      GHashTable *versions);
