/* Which local copies are compared with the store before a lookup, and how long that may wait. */
#pragma once

#include "upload/queue.h"

/* The tree's hook before_lookup. Returns whether anything went, even if it fails. */
bool before_use_check(UploadQueue *queue, const char *path, LookupUse use, const LookupPlan *plan,
                      GError **error);
