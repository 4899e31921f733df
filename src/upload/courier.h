/* Puts a parcel's files in the store, and writes that down. One thread at a time calls these. */
#pragma once

#include "upload/depot.h"

/* Where the folder's tar goes. */
char *courier_tar_path(const Parcel *parcel);

/*
 * Sends `members`, some of those of `held`, in their order; or all of `held` as a tar. Nothing goes
 * if one of them would overwrite what is not ours, which is UNSUPPORTED, or would be mixed with an
 * earlier save, which is INCOMPLETE. Such a save is replaced only once `is_all` says that no other
 * member is owed. Other errors are those of store/upload_target.h. `sent` counts the bytes.
 */
bool courier_deliver(const Depot *depot, const Parcel *held, GPtrArray *members, bool is_all,
                     _Atomic uint64_t *sent, GError **error);

/* Removes from the store what puts that failed or crashed have left. */
bool courier_tidy(const Depot *depot, GError **error);
