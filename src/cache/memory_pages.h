/* A fixed number of pages in memory; the least recently used gives way. Any thread may use it. */
#pragma once

#include "cache/segment.h"

typedef struct MemoryPages MemoryPages;

/* Memory is touched only as pages are put. */
MemoryPages *memory_pages_new(size_t bytes);
void memory_pages_free(MemoryPages *pages);

void memory_pages_put(MemoryPages *pages, const Segment *segment, unsigned page, const void *bytes);
/* Fills those of the read's missing pages that are here. */
void memory_pages_read(MemoryPages *pages, const Segment *segment, PageRead *read);
/* Those of `wanted` that are not here. */
PageSet memory_pages_lacks(MemoryPages *pages, const Segment *segment, PageSet wanted);
