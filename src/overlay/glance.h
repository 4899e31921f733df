/*
 * A look at a remote file that a lookup can do without. A store may list but not deliver, as HDFS
 * does without its datanodes, and the local files beside its own must not wait for that.
 */
#pragma once

#include "base/request.h"
#include "cache/cache.h"

typedef struct {
    Requester base;
    const Requester *outer;
    Cache *cache; /* NULL, as in a zeroed one, unless it has begun. */
    const GPtrArray *dirs;
    _Atomic bool met_silence;
} Glance;

/* In a lenient inquiry, the thread stops waiting once the source of one of `dirs` is silent. */
void glance_begin(Glance *glance, Cache *cache, const GPtrArray *dirs);
/* Turns a failure that came of this into IO. `failure` may be NULL. */
void glance_end(Glance *glance, GError *failure);
