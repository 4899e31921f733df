/* Which of a run's checkpoints `ckptfs prune` keeps. */
#pragma once

#include "run/run.h"

typedef struct {
    size_t last, best;
    int64_t every; /* Steps; 0 for none. */
} Retention;

/*
 * Adds to the set `kept` the names that `retention` keeps, and whatever `latest`, `best` and the
 * trainer's own pointers lead to. Fails with UNSUPPORTED if the best cannot be ranked.
 */
bool retention_find_kept(Run *run, const Retention *retention, GHashTable *kept, GError **error);

/* The complete checkpoints of the run's series that are not in `kept`, lowest step first. */
GPtrArray *retention_find_surplus(Run *run, GHashTable *kept, GError **error);
