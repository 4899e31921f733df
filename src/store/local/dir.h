/* A folder on this machine. */
#pragma once

#include "base/dir.h"

#include <sys/stat.h>

/*
 * Its blobs are pinned to one size and time, and fail with STALE once the file has changed.
 * They share a bounded number of descriptors, so any number of them may be open.
 */
Dir *local_open(const char *path, GError **error);

/* A name at the top of a local source that is ckptfs's own, and is never listed. */
#define LOCAL_PRIVATE_NAME ".ckptfs-upload"

/*
 * Keeps every local folder from looking at the mountpoint, which would make the daemon wait for
 * itself. Call it before any thread starts.
 */
void local_exclude_mountpoint(const char *mountpoint);
/* Whether the absolute `path` is that mountpoint, or below it. */
bool local_is_excluded(const char *path);

/* Fills in the kind, mode, size and time of `entry`. */
void local_describe(const struct stat *status, Entry *entry);

#define LOCAL_VERSION_SIZE 96
/* "INODE:SIZE:MTIME", which outlasts links, renames and restarts. Stored state holds this text. */
void local_content_version(const struct stat *status, char version[LOCAL_VERSION_SIZE]);
/* The same with the ctime, which also betrays a copy that has restored the mtime. */
void local_version(const struct stat *status, char version[LOCAL_VERSION_SIZE]);
