/* A fixed number of pages in memory; the least recently used gives way. Any thread may use it. */
#pragma once

#include "cache/segment.h"

typedef struct Pool Pool;

/* Memory is touched only as pages are put. */
Pool *pool_new(size_t bytes);
void pool_free(Pool *pool);

void pool_put(Pool *pool, const Segment *segment, unsigned page, const void *bytes);
/* Fills those of the read's missing pages that are here. */
void pool_read(Pool *pool, const Segment *segment, PageRead *read);
/* Those of `wanted` that are not here. */
PageSet pool_lacks(Pool *pool, const Segment *segment, PageSet wanted);
