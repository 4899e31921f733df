/*
 * Where pages and facts are kept: in the cache's folder, or for pages in memory when that fails.
 * It gives back exactly what it was given, or nothing. It knows no network, so pages may come from
 * anywhere. Any thread may use it.
 */
#pragma once

#include "cache/cache.h"
#include "cache/segment.h"

typedef struct Shelf Shelf;

/* As cache_open(). */
Shelf *shelf_open(const char *path, int64_t capacity);
void shelf_close(Shelf *shelf);
uint64_t shelf_room(Shelf *shelf);
/* Fills in those that concern the folder. */
void shelf_figures(Shelf *shelf, CacheFigures *figures);

/* Keeps the pages from `first` up to `end`. */
void shelf_put(Shelf *shelf, const Segment *segment, unsigned first, unsigned end,
               const void *bytes);

/*
 * Fills those of the read's missing pages that are here; the others' places may be overwritten.
 * A damaged segment is thrown away, and the pages that were lost with it are returned.
 */
PageSet shelf_read(Shelf *shelf, const Segment *segment, PageRead *read);

/* Those of `wanted` that do not seem to be here. It checks no page, so it is cheap. */
PageSet shelf_lacks(Shelf *shelf, const Segment *segment, PageSet wanted);
/* The same for all its pages, without saving the segment from eviction. */
PageSet shelf_peek(Shelf *shelf, const Segment *segment);

/* As cache_remember() and cache_recall(). */
void shelf_remember(Shelf *shelf, const char *key, GBytes *fact);
GBytes *shelf_recall(Shelf *shelf, const char *key);
