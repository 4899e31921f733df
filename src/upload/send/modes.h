/* Tells other nodes of a folder's new mode or owner. Any thread may call. */
#pragma once

#include "base/access.h"
#include "upload/context.h"

/* A folder above may have no mode in the store, so a name is recorded as no more open than it. */
Access modes_within_folders_above(const UploadContext *context, const char *path, Access access,
                                  EntryKind kind);

/* Before `path` is sent: records the mode of each private folder that this will make in the store.
 */
bool modes_close_folders_above(const UploadContext *context, const char *path, GError **error);

/* The mode or owner of `path` has just been set. Returns whether that is to be published. */
bool modes_note(const UploadContext *context, const char *path);
bool modes_are_due(const UploadContext *context);
/*
 * Publishes those at, above and below `path`. A folder that the store lacks stays due, unless
 * `is_idle` says that no upload from before the change can still make it.
 */
bool modes_publish(const UploadContext *context, const char *path, bool is_idle, GError **error);
