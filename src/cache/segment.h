/* An object is cached in segments, each of which is fetched, checked and held in pages. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define CACHE_PAGE ((size_t)64 << 10)
#define SEGMENT_PAGES 128U
#define SEGMENT_SIZE (SEGMENT_PAGES * CACHE_PAGE)

/* A digest that stands for something cached. */
typedef struct {
    uint64_t low, high;
} CacheKey;

CacheKey cache_key(const char *text, uint64_t number);
/* For hash tables whose keys start with a CacheKey. */
guint cache_key_hash(const void *key);
gboolean cache_key_equal(const void *a, const void *b);

typedef struct {
    CacheKey key;
    uint64_t start; /* In the object. */
    size_t size;    /* Less than SEGMENT_SIZE only at the object's end. */
} Segment;

/* The segment that holds the byte at `offset` of the object. */
Segment segment_at(const char *object_id, uint64_t object_size, uint64_t offset);
/* The bytes in the pages from `first` up to `end`. */
size_t segment_bytes(const Segment *segment, unsigned first, unsigned end);
CacheKey segment_page_key(const Segment *segment, unsigned page);

/* One bit for each page of a segment. */
typedef struct {
    uint64_t words[SEGMENT_PAGES / 64];
} PageSet;

PageSet pages_between(unsigned first, unsigned end);
/* Those that the bytes touch; `offset` counts from the segment's start. */
PageSet pages_touched(size_t len, size_t offset);
PageSet pages_common(PageSet a, PageSet b);
PageSet pages_without(PageSet a, PageSet b);
bool pages_any(PageSet set);
bool pages_have(PageSet set, unsigned page);
void pages_add(PageSet *set, unsigned page);
void pages_remove(PageSet *set, unsigned page);
/* Finds the first run of consecutive pages. False if the set is empty. */
bool pages_first_run(PageSet set, unsigned *first, unsigned *end);

/* A read within one segment, which is filled page by page from wherever each is found. */
typedef struct {
    char *buf;
    size_t len;
    size_t offset; /* From the segment's start. */
    PageSet missing;
} PageRead;

/* Copies the read's share of one whole page into it. */
void page_read_fill(PageRead *read, unsigned page, const void *bytes);
