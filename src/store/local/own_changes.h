/*
 * What ckptfs itself has done to local files without changing their bytes, so that their readers do
 * not take it for a change. At least the last LOCAL_HISTORY files of each kind are remembered;
 * a reader of an earlier one may get STALE. Any thread may call any of this.
 */
#pragma once

#include "base/blob.h"

#include <sys/stat.h>

#define LOCAL_HISTORY 8192

/* Between these, the file may gain or lose hard links. Pass the first's result to the second. */
int local_relink_begin(const char *path);
void local_relink_end(int ticket);
/* The file's ctime in nanoseconds, as it would be without those links. */
int64_t local_change_time(const struct stat *status);

/* Once the local file of that version is gone, `fallback` has its bytes. Takes a reference. */
void local_set_fallback(const char *version, Blob *fallback);
/* A new reference, or NULL. */
Blob *local_get_fallback(const char *version);
/* Before the fallbacks' store is closed. */
void local_clear_fallbacks(void);
