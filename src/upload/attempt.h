/* One try at one pending unit, from holding the latest of it to releasing it. */
#pragma once

#include "upload/queue.h"

/*
 * True if nothing of it is left to upload; `pending` is then freed. False with no error if it is
 * still being written, or waits for another. The caller has set `is_sending`, and does not hold the
 * lock. `quiet` is as in ready.h. *sent is set to the bytes that were stored.
 */
bool attempt_run(UploadQueue *queue, Pending *pending, gint64 quiet, uint64_t *sent,
                 GError **error);
