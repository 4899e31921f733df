/*
 * Where pages and metadata are kept: in the cache's folder, or for pages in memory when that fails.
 * It gives back exactly what it was given, or nothing. It knows no network, so pages may come from
 * anywhere. Any thread may use it.
 */
#pragma once

#include "cache/cache.h"
#include "cache/segment.h"

typedef struct PageStore PageStore;

/* As cache_open(). */
PageStore *page_store_open(const CacheOptions *options);
void page_store_close(PageStore *store);
uint64_t page_store_room(PageStore *store);
/* Fills in those that concern the folder. */
void page_store_figures(PageStore *store, CacheFigures *figures);

/* Keeps the pages from `first` up to `end`. They reach a slow disk later. */
void page_store_put(PageStore *store, const Segment *segment, unsigned first, unsigned end,
                    const void *bytes);
/* As cache_flush(). */
bool page_store_flush(PageStore *store, GError **error);

/*
 * Fills those of the read's missing pages that are here; the others' places may be overwritten.
 * A damaged segment is thrown away, and the pages that were lost with it are returned.
 */
PageSet page_store_read(PageStore *store, const Segment *segment, PageRead *read);
/* As drop_behind_note(). */
void page_store_drop_behind(PageStore *store, const Segment *segment, size_t len);

/* Those of `wanted` that do not seem to be here. It checks no page, so it is cheap. */
PageSet page_store_lacks(PageStore *store, const Segment *segment, PageSet wanted);
/* The same for all its pages, without saving the segment from eviction. */
PageSet page_store_peek(PageStore *store, const Segment *segment);
/* Whether it has a file. */
bool page_store_has(PageStore *store, const Segment *segment);

/* As cache_put_metadata() and cache_get_metadata(). */
void page_store_put_metadata(PageStore *store, const char *key, GBytes *metadata);
GBytes *page_store_get_metadata(PageStore *store, const char *key);
