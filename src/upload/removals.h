/* Tells the store of the removals made through the mount, once they are sure to be meant. */
#pragma once

#include "upload/queue.h"

/* Trainers remove before they save, so a removal waits this long for a save to follow. */
#define REMOVAL_DELAY (60 * G_TIME_SPAN_SECOND)

/*
 * Publishes those that are old enough, and those at or below any of the paths in `awaited`. Sets
 * *next to the microseconds until another is, or to a negative number. One thread at a time calls.
 */
bool removals_publish(UploadQueue *queue, const GPtrArray *awaited, gint64 *next, GError **error);
/* The paths at or below `path` whose removal the store does not have yet. */
GPtrArray *removals_find(const UploadContext *context, const char *path);
/* Calls them off. With `only_unsure`, those that a save might still have followed. */
void removals_cancel(const UploadContext *context, const char *path, bool only_unsure);
