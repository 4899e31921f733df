/*
 * A CRC is linear: that of the whole is the XOR of its pieces' CRCs, each shifted past the bytes
 * that follow it. So one sum is enough, and a record of which ranges it already counts.
 */
#include "archive/crc_sum.h"

#include "archive/crc32.h"

#include <zlib.h>

/* Reads by pages never leave more ranges than one for this many bytes. */
#define BYTES_PER_RANGE 8192
#define SPARE_RANGES 64

typedef struct {
    uint64_t start, end;
} ByteRange;

/* Ranges do not overlap, so their ends are in the same order as their starts. */
static int compare_ends(const void *a, const void *b, G_GNUC_UNUSED void *unused)
{
    uint64_t one = ((const ByteRange *)a)->end, other = ((const ByteRange *)b)->end;
    return (one > other) - (one < other);
}

/* The first range that overlaps or touches `range`, or NULL. */
static const ByteRange *find_neighbour(GTree *counted, ByteRange range)
{
    GTreeNode *node = g_tree_lower_bound(counted, &(ByteRange){.end = range.start});
    const ByteRange *found = node ? g_tree_node_key(node) : NULL;
    return found && found->start <= range.end ? found : NULL;
}

static void count_piece(CrcSum *sum, uint64_t size, const char *bytes, ByteRange piece)
{
    uint32_t crc = crc_update(0, bytes, piece.end - piece.start);
    sum->crc ^= crc32_combine(crc, 0, (z_off_t)(size - piece.end));
    sum->bytes += piece.end - piece.start;
}

/* Counts those of the bytes that are new. */
static void count_read(CrcSum *sum, uint64_t size, const char *bytes, ByteRange read)
{
    if (!sum->counted)
        sum->counted = g_tree_new_full(compare_ends, NULL, g_free, NULL);
    const ByteRange *next = find_neighbour(sum->counted, read);
    if (!next && (uint64_t)g_tree_nnodes(sum->counted) > SPARE_RANGES + size / BYTES_PER_RANGE)
        return;
    ByteRange merged = read;
    uint64_t at = read.start;
    for (; next; next = find_neighbour(sum->counted, read)) {
        if (next->start > at)
            count_piece(sum, size, bytes + (at - read.start), (ByteRange){at, next->start});
        at = next->end;
        merged = (ByteRange){MIN(merged.start, next->start), MAX(merged.end, next->end)};
        g_tree_remove(sum->counted, next);
    }
    if (at < read.end)
        count_piece(sum, size, bytes + (at - read.start), (ByteRange){at, read.end});
    if (sum->bytes == size)
        g_clear_pointer(&sum->counted, g_tree_unref);
    else
        g_tree_insert(sum->counted, g_memdup2(&merged, sizeof merged), NULL);
}

bool crc_sum_add(CrcSum *sum, uint64_t size, const void *bytes, size_t len, uint64_t offset,
                 uint32_t *crc)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&sum->lock);
    if (sum->bytes < size)
        count_read(sum, size, bytes, (ByteRange){offset, offset + len});
    *crc = sum->crc;
    return sum->bytes == size;
}

void crc_sum_clear(CrcSum *sum)
{
    g_clear_pointer(&sum->counted, g_tree_unref);
    g_mutex_clear(&sum->lock);
}
