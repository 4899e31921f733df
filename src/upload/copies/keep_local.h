/* --keep-local: frees the local copies of a run's older checkpoints. */
#pragma once

#include "upload/queue.h"

/*
 * A copy is freed only if the store has, now, the very version of each file that was uploaded, and
 * no file has changed since. One that fails this becomes pending again.
 *
 * A trainer may only be pausing between two files of the folder that it wrote last. That folder is
 * spared for a while, and *is_unfinished is set; pass NULL if the saves are known to be over.
 */
bool keep_local_evict(UploadQueue *queue, const char *run, bool *is_unfinished, GError **error);
