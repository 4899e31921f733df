/* What publishing a removal shares with the search for what is removed. */
#pragma once

#include "upload/send/removal.h"
#include "upload/send/upload.h"

/* What one stored folder holds, without a look into its subfolders. */
typedef struct {
    Listing *plain, *records;
} StoredFolder;

static inline void stored_folder_clear(StoredFolder *folder)
{
    listing_unref(folder->plain);
    listing_unref(folder->records);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(StoredFolder, stored_folder_clear)

bool removal_commit(Session *session, GError **error);
bool stored_folder_read(const UploadContext *context, const char *path, const char *name,
                        StoredFolder *folder, GError **error);
/* Whether a stored folder is saved and removed as one. `records` are those beside it. */
bool removal_is_checkpoint(const UploadContext *context, const char *path, const Listing *records,
                           bool *is_one, GError **error);
bool removal_set_of_run(const UploadContext *context, const char *path, RemovalNote removal,
                        GError **error);
bool removal_find_enclosing(const UploadContext *context, const char *path, char **checkpoint,
                            GError **error);
