/* A folder on this machine. */
#pragma once

#include "base/dir.h"

/*
 * Its blobs are pinned to one size and time, and fail with STALE once the file has changed.
 * They share a bounded number of descriptors, so any number of them may be open.
 */
Dir *local_open(const char *path, GError **error);
