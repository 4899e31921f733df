/* Writes what control/collect.h found to a local disk, and syncs it. */
#pragma once

#include "cache/cache.h"
#include "cli/commands/get_staging.h"
#include "cli/term/progress_bar.h"

typedef struct {
    uint64_t files, bytes;
} CopyTotals;

CopyTotals copy_count(const GPtrArray *nodes);

/* Gives up soon after context_stop_all(). */
bool copy_nodes(const GPtrArray *nodes, Cache *cache, const Staging *staging, ProgressBar *progress,
                GError **error);
