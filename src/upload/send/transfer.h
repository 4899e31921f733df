/* Puts a unit's files in the store, and writes that down. One thread at a time calls these. */
#pragma once

#include "upload/context.h"

/* Where the folder's tar goes. */
char *transfer_tar_path(const UploadUnit *unit);

/*
 * Sends `files`, some of those of `held`, in their order; or all of `held` as a tar. Nothing goes
 * if one of them would overwrite what is not ours, which is UNSUPPORTED, or would be mixed with an
 * earlier save, which is INCOMPLETE. Such a save is replaced only once `is_all` says that no other
 * file is owed. Other errors are those of store/upload_target.h. `sent` counts the bytes.
 */
bool transfer_deliver(const UploadContext *context, const UploadUnit *held, GPtrArray *files,
                      bool is_all, _Atomic uint64_t *sent, GError **error);

/* Removes from the store what puts that failed or crashed have left. */
bool transfer_tidy(const UploadContext *context, GError **error);
