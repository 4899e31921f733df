#include "cache/segment.h"

#include <xxhash.h>

G_STATIC_ASSERT(SEGMENT_PAGES == 128); /* A PageSet is taken to have two words. */

CacheKey cache_key(const char *text, uint64_t number)
{
    XXH128_hash_t hash = XXH3_128bits_withSeed(text, strlen(text), number);
    return (CacheKey){hash.low64, hash.high64};
}

guint cache_key_hash(const void *key)
{
    return (guint)((const CacheKey *)key)->low;
}

gboolean cache_key_equal(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(CacheKey)) == 0;
}

Segment segment_at(const char *object_id, uint64_t object_size, uint64_t offset)
{
    uint64_t start = offset - offset % SEGMENT_SIZE;
    return (Segment){cache_key(object_id, start), start, MIN(SEGMENT_SIZE, object_size - start)};
}

size_t segment_bytes(const Segment *segment, unsigned first, unsigned end)
{
    return MIN(end * CACHE_PAGE, segment->size) - first * CACHE_PAGE;
}

CacheKey segment_page_key(const Segment *segment, unsigned page)
{
    return (CacheKey){segment->key.low + page, segment->key.high};
}

static uint64_t low_bits(unsigned count)
{
    return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static PageSet pages_below(unsigned end)
{
    return (PageSet){{low_bits(end), end > 64 ? low_bits(end - 64) : 0}};
}

PageSet pages_between(unsigned first, unsigned end)
{
    return pages_without(pages_below(end), pages_below(first));
}

PageSet pages_touched(size_t len, size_t offset)
{
    return pages_between(offset / CACHE_PAGE, (offset + len + CACHE_PAGE - 1) / CACHE_PAGE);
}

PageSet pages_common(PageSet a, PageSet b)
{
    return (PageSet){{a.words[0] & b.words[0], a.words[1] & b.words[1]}};
}

PageSet pages_without(PageSet a, PageSet b)
{
    return (PageSet){{a.words[0] & ~b.words[0], a.words[1] & ~b.words[1]}};
}

bool pages_any(PageSet set)
{
    return set.words[0] || set.words[1];
}

bool pages_have(PageSet set, unsigned page)
{
    return set.words[page / 64] >> (page % 64) & 1;
}

void pages_add(PageSet *set, unsigned page)
{
    set->words[page / 64] |= UINT64_C(1) << (page % 64);
}

void pages_remove(PageSet *set, unsigned page)
{
    set->words[page / 64] &= ~(UINT64_C(1) << (page % 64));
}

/* SEGMENT_PAGES if the set is empty. */
static unsigned lowest(PageSet set)
{
    if (set.words[0])
        return (unsigned)__builtin_ctzll(set.words[0]);
    return set.words[1] ? 64 + (unsigned)__builtin_ctzll(set.words[1]) : SEGMENT_PAGES;
}

bool pages_first_run(PageSet set, unsigned *first, unsigned *end)
{
    *first = lowest(set);
    *end = lowest(pages_without(pages_between(*first, SEGMENT_PAGES), set));
    return *first < *end;
}

void page_read_fill(PageRead *read, unsigned page, const void *bytes)
{
    size_t start = page * CACHE_PAGE;
    size_t from = MAX(start, read->offset), to = MIN(start + CACHE_PAGE, read->offset + read->len);
    memcpy(read->buf + (from - read->offset), (const char *)bytes + (from - start), to - from);
    pages_remove(&read->missing, page);
}
