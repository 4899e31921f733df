/*
 * A segment is one sparse file:
 *
 *   0                  128 checksums of 8 bytes; 0 for a page that was never written
 *   64 KiB * (1 + n)   page n
 *
 * A piece of metadata is one file:   checksum (8 bytes), length (8 bytes), the bytes
 *
 * A checksum is seeded with the key of what it covers, and is compared on every read from the
 * disk. So nothing needs to be synced, locked, renamed or recovered: whatever a crash, another
 * mount or a user has done to a file, its bytes are either right or missing.
 */
#include "cache/page_store.h"

#include "base/memory_limit.h"
#include "cache/directory.h"
#include "cache/drop_behind.h"
#include "cache/memory_pages.h"
#include "cache/write_queue.h"

#include <sys/resource.h>
#include <unistd.h>
#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h> /* The same hashes, on the widest vectors that the processor has. */
#endif

#define PARTLY_READ_BYTES ((size_t)8 << 20)
#define OVERFLOW_BYTES ((size_t)40 << 20)
#define LARGEST_DEFAULT_BUFFER ((uint64_t)4 << 30)
/* The disk is behind while more than one write in about SLOW_WRITE_WEIGHT sleeps this long. */
#define SLOW_WRITE G_TIME_SPAN_MILLISECOND
#define SLOW_WRITE_WEIGHT 3
#define SLOWNESS_OF_SLOW_DISK 32
#define MOST_SLOWNESS 64
#define WRITE_LOCKS 1024
#define METADATA_LIMIT ((size_t)32 << 20)
#define METADATA_NUMBER 1 /* No segment starts here, so no metadata has a segment's key. */

struct PageStore {
    CacheDir *folder;
    MemoryPages
        *partly_read;      /* Checked pages of which a read took only a part: the rest is next. */
    MemoryPages *overflow; /* Pages that the folder did not take, or will not keep for long. */
    WriteQueue *unwritten; /* Look here first: its pages move on to the folder or the overflow. */
    DropBehind *drops;
    uint64_t buffer_size;
    _Atomic int slowness;        /* Rough: threads may undo each other's changes. */
    GMutex writing[WRITE_LOCKS]; /* By segment key. */
};

typedef struct {
    uint64_t sums[SEGMENT_PAGES];
} SumTable;

typedef struct {
    uint64_t sum, len;
} MetadataHeader;

static void write_pages(void *data, const Segment *segment, unsigned first, unsigned end,
                        const void *bytes);

PageStore *page_store_open(const CacheOptions *options)
{
    PageStore *store = g_new(PageStore, 1);
    *store = (PageStore){.folder = cache_dir_open(options->path, options->capacity),
                         .partly_read = memory_pages_new(PARTLY_READ_BYTES),
                         .overflow = memory_pages_new(OVERFLOW_BYTES),
                         .unwritten = write_queue_new(write_pages, store),
                         .buffer_size = options->buffer_size < 0
                                            ? MIN(memory_limit() / 8, LARGEST_DEFAULT_BUFFER)
                                            : (uint64_t)options->buffer_size};
    store->drops = drop_behind_new(store->folder);
    for (size_t i = 0; i < WRITE_LOCKS; i++)
        g_mutex_init(&store->writing[i]);
    return store;
}

void page_store_close(PageStore *store)
{
    drop_behind_free(store->drops);
    write_queue_free(store->unwritten);
    cache_dir_close(store->folder);
    memory_pages_free(store->partly_read);
    memory_pages_free(store->overflow);
    for (size_t i = 0; i < WRITE_LOCKS; i++)
        g_mutex_clear(&store->writing[i]);
    g_free(store);
}

uint64_t page_store_room(PageStore *store)
{
    uint64_t room = cache_dir_room(store->folder);
    return MAX(room, OVERFLOW_BYTES);
}

void page_store_figures(PageStore *store, CacheFigures *figures)
{
    figures->path = cache_dir_path(store->folder);
    figures->used = cache_dir_used(store->folder);
    figures->unwritten = write_queue_size(store->unwritten);
    figures->room = cache_dir_room(store->folder);
}

/* Never 0. */
static uint64_t checksum(CacheKey key, const void *bytes, size_t len)
{
    uint64_t sum = XXH3_64bits_withSeed(bytes, len, key.low ^ key.high);
    return sum ? sum : 1;
}

static uint64_t page_sum(const Segment *segment, unsigned page, const void *bytes)
{
    return checksum(segment_page_key(segment, page), bytes, segment_bytes(segment, page, page + 1));
}

static off_t page_offset(unsigned page)
{
    return (off_t)((1 + page) * CACHE_PAGE);
}

static long count_sleeps(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/*
 * A write that only waited for a processor says nothing about the disk. Nor does one that waited
 * for another write to its file, which the kernel would make it do; so they queue before the
 * timing.
 */
static bool write_and_time(PageStore *store, CacheKey key, const PageRange *extents, size_t count)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&store->writing[key.low % WRITE_LOCKS]);
    long sleeps = count_sleeps();
    gint64 start = g_get_monotonic_time();
    bool is_written = cache_dir_write(store->folder, key, extents, count);
    bool was_slow = g_get_monotonic_time() - start > SLOW_WRITE && count_sleeps() > sleeps;
    int slowness = store->slowness + (was_slow ? SLOW_WRITE_WEIGHT : -1);
    store->slowness = CLAMP(slowness, 0, MOST_SLOWNESS);
    return is_written;
}

static void write_pages(void *data, const Segment *segment, unsigned first, unsigned end,
                        const void *bytes)
{
    PageStore *store = data;
    const char *pages = bytes;
    SumTable table;
    for (unsigned page = first; page < end; page++)
        table.sums[page] = page_sum(segment, page, pages + (page - first) * CACHE_PAGE);
    /* The checksums go last, so that a reader never takes a page being written for damage. */
    PageRange extents[] = {
        {bytes, segment_bytes(segment, first, end), (uint64_t)page_offset(first)},
        {&table.sums[first], (end - first) * sizeof(uint64_t), first * sizeof(uint64_t)},
    };
    if (write_and_time(store, segment->key, extents, G_N_ELEMENTS(extents)) &&
        cache_dir_room(store->folder) >= OVERFLOW_BYTES)
        return;
    for (unsigned page = first; page < end; page++)
        memory_pages_put(store->overflow, segment, page, pages + (page - first) * CACHE_PAGE);
}

void page_store_put(PageStore *store, const Segment *segment, unsigned first, unsigned end,
                    const void *bytes)
{
    /* The queue costs a copy; and a folder this small is backed by the overflow anyway. */
    uint64_t room = cache_dir_room(store->folder);
    if (store->slowness < SLOWNESS_OF_SLOW_DISK || room < OVERFLOW_BYTES || store->buffer_size == 0)
        write_pages(store, segment, first, end, bytes);
    else
        write_queue_put(store->unwritten, segment, first, end, bytes,
                        MIN(store->buffer_size, room / 2));
}

bool page_store_flush(PageStore *store, GError **error)
{
    return write_queue_flush(store->unwritten, error);
}

/* Returns the pages that the table lists. */
static PageSet read_table(int fd, const Segment *segment, SumTable *table)
{
    PageSet listed = {0};
    ssize_t len = pread(fd, table, sizeof *table, 0);
    for (unsigned page = 0; page < MAX(len, 0) / sizeof(uint64_t); page++) {
        if (table->sums[page])
            pages_add(&listed, page);
    }
    return pages_common(listed, pages_touched(segment->size, 0));
}

static bool load(int fd, const Segment *segment, const SumTable *table, unsigned first,
                 unsigned end, char *out)
{
    size_t len = segment_bytes(segment, first, end);
    if (pread(fd, out, len, page_offset(first)) != (ssize_t)len)
        return false;
    for (unsigned page = first; page < end; page++) {
        if (page_sum(segment, page, out + (page - first) * CACHE_PAGE) != table->sums[page])
            return false;
    }
    return true;
}

/* The pages that lie wholly within the read. */
static PageSet whole_pages(const Segment *segment, const PageRead *read)
{
    size_t end = read->offset + read->len;
    return pages_between((read->offset + CACHE_PAGE - 1) / CACHE_PAGE,
                         end == segment->size ? SEGMENT_PAGES : end / CACHE_PAGE);
}

/* False if a listed page is damaged. */
static bool load_listed(PageStore *store, int fd, const Segment *segment, const SumTable *table,
                        PageSet listed, PageRead *read)
{
    PageSet whole = pages_common(listed, whole_pages(segment, read));
    unsigned first, end;
    while (pages_first_run(pages_common(read->missing, whole), &first, &end)) {
        if (!load(fd, segment, table, first, end, read->buf + (first * CACHE_PAGE - read->offset)))
            return false;
        read->missing = pages_without(read->missing, pages_between(first, end));
    }
    while (pages_first_run(pages_common(read->missing, listed), &first, &end)) {
        char page[CACHE_PAGE];
        if (!load(fd, segment, table, first, first + 1, page))
            return false;
        page_read_fill(read, first, page);
        memory_pages_put(store->partly_read, segment, first, page);
    }
    return true;
}

PageSet page_store_read(PageStore *store, const Segment *segment, PageRead *read)
{
    write_queue_read(store->unwritten, segment, read);
    memory_pages_read(store->partly_read, segment, read);
    memory_pages_read(store->overflow, segment, read);
    int fd = pages_any(read->missing) ? cache_dir_use(store->folder, segment->key) : -1;
    if (fd < 0)
        return (PageSet){0};
    SumTable table;
    PageSet listed = read_table(fd, segment, &table);
    bool sound = load_listed(store, fd, segment, &table, listed, read);
    close(fd);
    if (sound)
        return (PageSet){0};
    cache_dir_remove(store->folder, segment->key);
    return listed;
}

void page_store_drop_behind(PageStore *store, const Segment *segment, size_t len)
{
    drop_behind_note(store->drops, segment, len);
}

static PageSet find_lacking(PageStore *store, const Segment *segment, PageSet wanted,
                            int (*open_file)(CacheDir *folder, CacheKey key))
{
    wanted = write_queue_lacks(store->unwritten, segment, wanted);
    wanted = memory_pages_lacks(store->overflow, segment, wanted);
    int fd = pages_any(wanted) ? open_file(store->folder, segment->key) : -1;
    if (fd < 0)
        return wanted;
    SumTable table;
    wanted = pages_without(wanted, read_table(fd, segment, &table));
    close(fd);
    return wanted;
}

PageSet page_store_lacks(PageStore *store, const Segment *segment, PageSet wanted)
{
    return find_lacking(store, segment, wanted, cache_dir_use);
}

PageSet page_store_peek(PageStore *store, const Segment *segment)
{
    return find_lacking(store, segment, pages_touched(segment->size, 0), cache_dir_peek);
}

bool page_store_has(PageStore *store, const Segment *segment)
{
    int fd = cache_dir_peek(store->folder, segment->key);
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

void page_store_put_metadata(PageStore *store, const char *key, GBytes *metadata)
{
    gsize len;
    const void *bytes = g_bytes_get_data(metadata, &len);
    if (len > METADATA_LIMIT)
        return;
    CacheKey digest = cache_key(key, METADATA_NUMBER);
    MetadataHeader header = {checksum(digest, bytes, len), len};
    PageRange extents[] = {{&header, sizeof header, 0}, {len ? bytes : "", len, sizeof header}};
    cache_dir_write(store->folder, digest, extents, G_N_ELEMENTS(extents));
}

static GBytes *read_metadata(int fd, CacheKey key)
{
    MetadataHeader header;
    if (pread(fd, &header, sizeof header, 0) != sizeof header || header.len > METADATA_LIMIT)
        return NULL;
    g_autofree char *bytes = g_malloc(header.len + 1);
    if (pread(fd, bytes, header.len, sizeof header) != (ssize_t)header.len ||
        checksum(key, bytes, header.len) != header.sum)
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&bytes), header.len);
}

GBytes *page_store_get_metadata(PageStore *store, const char *key)
{
    CacheKey digest = cache_key(key, METADATA_NUMBER);
    int fd = cache_dir_use(store->folder, digest);
    if (fd < 0)
        return NULL;
    GBytes *metadata = read_metadata(fd, digest);
    close(fd);
    return metadata;
}
