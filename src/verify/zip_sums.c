#include "verify/zip_sums.h"

#include "archive/crc_sum.h"
#include "archive/zip_members.h"
#include "verify/tracked.h"

enum { LOCAL_SIZE = 30, LOCAL_NAME_LEN = 26, LOCAL_EXTRA_LEN = 28 };

typedef struct {
    const ZipMember *member;
    size_t index;
    uint64_t start; /* Of its data; 0 until the local header has been read. */
    bool has_bad_header, is_summed;
    uint32_t crc;
    CrcSum sum;
} MemberSum;

struct ZipSums {
    Zip *zip;
    Blob *tracked;
    MemberSum *members; /* In the order of the file. */
    size_t count;
};

static int by_offset(const void *a, const void *b)
{
    uint64_t one = ((const MemberSum *)a)->member->header_offset;
    uint64_t other = ((const MemberSum *)b)->member->header_offset;
    return (one > other) - (one < other);
}

static bool locate(MemberSum *sum, Blob *file, GError **error)
{
    uint8_t header[LOCAL_SIZE];
    uint16_t name_len, extra_len;
    if (!blob_read(file, header, sizeof header, sum->member->header_offset, error))
        return false;
    memcpy(&name_len, header + LOCAL_NAME_LEN, sizeof name_len);
    memcpy(&extra_len, header + LOCAL_EXTRA_LEN, sizeof extra_len);
    sum->start = sum->member->header_offset + LOCAL_SIZE + name_len + extra_len;
    sum->has_bad_header = memcmp(header, "PK\3\4", 4) != 0 || name_len != strlen(sum->member->name);
    return true;
}

/* The last member that starts at or before `offset`, or else the first. */
static size_t find_member(const ZipSums *sums, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = sums->count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        *(sums->members[middle].member->header_offset <= offset ? &low : &high) = middle;
    }
    return low;
}

static bool add_page(void *data, Blob *file, const uint8_t *bytes, size_t len, uint64_t offset,
                     GError **error)
{
    const ZipSums *sums = data;
    for (size_t i = find_member(sums, offset);
         i < sums->count && sums->members[i].member->header_offset < offset + len; i++) {
        MemberSum *sum = &sums->members[i];
        if (!sum->start && !locate(sum, file, error))
            return false;
        uint64_t size = sum->member->packed_size;
        uint64_t start = MAX(offset, sum->start), end = MIN(offset + len, sum->start + size);
        if (start < end && sum->member->method == ZIP_STORED)
            sum->is_summed = crc_sum_add(&sum->sum, size, bytes + (start - offset), end - start,
                                         start - sum->start, &sum->crc);
    }
    return true;
}

ZipSums *zip_sums_new(Blob *file, Blob *tracked, GError **error)
{
    Zip *zip = zip_open(file, error);
    if (!zip)
        return NULL;
    ZipSums *sums = g_new(ZipSums, 1);
    *sums = (ZipSums){zip, tracked, g_new0(MemberSum, zip_count(zip) + 1), zip_count(zip)};
    for (size_t i = 0; i < sums->count; i++)
        sums->members[i] = (MemberSum){.member = zip_member(zip, i), .index = i};
    qsort(sums->members, sums->count, sizeof *sums->members, by_offset);
    tracked_watch(tracked, add_page, sums);
    return sums;
}

void zip_sums_free(ZipSums *sums)
{
    tracked_watch(sums->tracked, NULL, NULL);
    for (size_t i = 0; i < sums->count; i++)
        crc_sum_clear(&sums->members[i].sum);
    g_free(sums->members);
    zip_free(sums->zip);
    g_free(sums);
}

/* Its first byte is given only once all of it has matched its CRC. */
static bool check_compressed(const ZipSums *sums, const MemberSum *sum, const char *name,
                             Cache *cache, GError **error)
{
    g_autofree char *id = g_strdup_printf("%s#member %zu", sums->tracked->id, sum->index);
    g_autoptr(Blob) content = zip_members_open(sums->zip, sum->index, name, id, cache, error);
    return content && blob_read(content, &(char){0}, MIN(content->size, 1), 0, error);
}

static bool check(const ZipSums *sums, const MemberSum *sum, const char *name, Cache *cache,
                  GError **error)
{
    const ZipMember *member = sum->member;
    if (sum->has_bad_header)
        return fail(error, CKPT_ERROR_FORMAT, "%s: its header is damaged; copy the file again",
                    name);
    if (member->method != ZIP_STORED || member->encrypted)
        return check_compressed(sums, sum, name, cache, error);
    /* torch can be told to compute none, and then writes 0. */
    return member->size == 0 || member->crc == 0 || (sum->is_summed && sum->crc == member->crc) ||
           fail(error, CKPT_ERROR_FORMAT,
                "%s: does not match its checksum, so it is damaged; copy or save the file again",
                name);
}

void zip_sums_report(ZipSums *sums, const Subject *subject)
{
    size_t without = 0;
    for (size_t i = 0; i < sums->count && !verification_is_over(subject->verification); i++) {
        const MemberSum *sum = &sums->members[i];
        g_autofree char *name = g_strconcat(sums->tracked->name, "/", sum->member->name, NULL);
        g_autoptr(GError) error = NULL;
        if (!check(sums, sum, name, subject->verification->cache, &error))
            finding_add_error(subject, NULL, error);
        without += sum->member->crc == 0 && sum->crc != 0;
    }
    if (without && !subject->verification->is_view)
        finding_add(subject, FINDING_UNCHECKED, NULL, "was saved without checksums");
}
