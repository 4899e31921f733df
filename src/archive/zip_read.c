/*
 *   local header, name, extra, data      once per member
 *   central header, name, extra, comment once per member: the directory
 *   zip64 end record, zip64 locator      optional
 *   end record, comment
 *
 * Only the directory is trusted for sizes. Only a local header says where its data starts.
 */
#include "archive/zip_read.h"

#include "archive/crc_sum.h"
#include "base/parse_limit.h"

#include <stdatomic.h>

#define MAX_DIRECTORY_BYTES ((uint64_t)64 << 20)
#define MAX_MEMBERS 1000000

enum { LOCAL_SIZE = 30, CENTRAL_SIZE = 46, END_SIZE = 22, LOCATOR_SIZE = 20, END64_SIZE = 56 };
enum { EXTRA_ZIP64 = 0x0001, EXTRA_UNIX_TIME = 0x5455, HOST_UNIX = 3 };
enum {
    SHORT_TAIL = 1024,                    /* Holds the end records unless there is a comment. */
    LONG_TAIL = SHORT_TAIL + G_MAXUINT16, /* Holds them whatever the comment. */
    USUAL_EXTRA = 256,                    /* Few local headers have a longer extra field. */
};

struct Zip {
    Blob *file;
    uint64_t directory_offset;
    GArray *members;
    GStringChunk *names;
};

typedef struct {
    uint64_t count, size, offset;
} Directory;

static uint64_t little(const uint8_t *bytes, size_t len)
{
    uint64_t number = 0;
    memcpy(&number, bytes, len);
    return number;
}

static bool damaged(const Blob *file, const char *what, GError **error)
{
    return fail(error, CKPT_ERROR_FORMAT, "%s: %s; copy the file again", file->name, what);
}

/*
 * Whether the file's own end record is at tail[at]. Its directory must end where the end records
 * begin, which tells it from the end of a zip that is merely stored in a file that was cut short.
 */
static bool parse_end(const uint8_t *tail, size_t len, size_t at, uint64_t tail_offset,
                      Directory *directory)
{
    const uint8_t *end = tail + at;
    if (memcmp(end, "PK\5\6", 4) != 0 || little(end + 20, 2) > len - at - END_SIZE)
        return false;
    *directory = (Directory){little(end + 10, 2), little(end + 12, 4), little(end + 16, 4)};
    if (at >= LOCATOR_SIZE && memcmp(end - LOCATOR_SIZE, "PK\6\7", 4) == 0) {
        uint64_t at64 = little(end - LOCATOR_SIZE + 8, 8) - tail_offset;
        if (at64 > at || at - at64 < LOCATOR_SIZE + END64_SIZE)
            return false;
        at = at64;
        end = tail + at;
        if (memcmp(end, "PK\6\6", 4) != 0)
            return false;
        *directory = (Directory){little(end + 32, 8), little(end + 40, 8), little(end + 48, 8)};
    }
    return directory->offset <= tail_offset + at &&
           directory->size == tail_offset + at - directory->offset;
}

static bool find_directory(Blob *file, Directory *directory, GError **error)
{
    static const size_t tails[] = {SHORT_TAIL, LONG_TAIL};
    for (size_t i = 0; i < G_N_ELEMENTS(tails) && file->size >= END_SIZE; i++) {
        size_t len = MIN(file->size, tails[i]);
        g_autofree uint8_t *tail = g_malloc(len);
        if (!blob_read(file, tail, len, file->size - len, error))
            return false;
        for (size_t at = len - END_SIZE + 1; at-- > 0;) {
            if (parse_end(tail, len, at, file->size - len, directory))
                return true;
        }
    }
    return fail(error, CKPT_ERROR_INCOMPLETE,
                "%s: the zip directory at its end is missing; let the save finish or copy the "
                "file again",
                file->name);
}

/* Zip times have no zone, and unzip takes them as local. mktime() would reload the zone each time.
 */
static int64_t dos_time(uint32_t stamp)
{
    static GTimeZone *zone;
    if (stamp == 0)
        return 0;
    if (g_once_init_enter(&zone))
        g_once_init_leave(&zone, g_time_zone_new_local());
    int time = (int)(stamp & 0xffff), date = (int)(stamp >> 16);
    g_autoptr(GDateTime) local =
        g_date_time_new(zone, 1980 + (date >> 9), date >> 5 & 15, date & 31, time >> 11,
                        time >> 5 & 63, (time & 31) * 2);
    return local ? g_date_time_to_unix(local) : 0;
}

/* The field holds, in this order, just the numbers that did not fit in 32 bits. */
static bool parse_zip64(const uint8_t *field, size_t len, ZipMember *member)
{
    uint64_t *numbers[] = {&member->size, &member->packed_size, &member->header_offset};
    size_t at = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        if (*numbers[i] != G_MAXUINT32)
            continue;
        if (len - at < 8)
            return false;
        *numbers[i] = little(field + at, 8);
        at += 8;
    }
    return true;
}

static bool parse_extra(const uint8_t *extra, size_t len, ZipMember *member)
{
    for (size_t at = 0; len - at >= 4;) {
        uint64_t tag = little(extra + at, 2), size = little(extra + at + 2, 2);
        at += 4;
        if (size > len - at)
            return false;
        if (tag == EXTRA_ZIP64 && !parse_zip64(extra + at, size, member))
            return false;
        if (tag == EXTRA_UNIX_TIME && size >= 5 && (extra[at] & 1))
            member->mtime = (int64_t)little(extra + at + 1, 4);
        at += size;
    }
    return true;
}

/* Returns the entry's length, or 0 if it is malformed. */
static size_t add_member(Zip *zip, const uint8_t *entry, size_t len)
{
    if (len < CENTRAL_SIZE || memcmp(entry, "PK\1\2", 4) != 0)
        return 0;
    size_t name_len = little(entry + 28, 2), extra_len = little(entry + 30, 2);
    size_t total = CENTRAL_SIZE + name_len + extra_len + little(entry + 32, 2);
    if (total > len)
        return 0;
    ZipMember member = {
        .name = g_string_chunk_insert_len(zip->names, (const char *)entry + CENTRAL_SIZE,
                                          (gssize)name_len),
        .method = little(entry + 10, 2),
        .encrypted = entry[8] & 1,
        .crc = little(entry + 16, 4),
        .mode = entry[5] == HOST_UNIX ? little(entry + 40, 2) : 0,
        .packed_size = little(entry + 20, 4),
        .size = little(entry + 24, 4),
        .header_offset = little(entry + 42, 4),
    };
    if (!parse_extra(entry + CENTRAL_SIZE + name_len, extra_len, &member))
        return 0;
    if (member.mtime == 0)
        member.mtime = dos_time(little(entry + 12, 4));
    if (member.size > G_MAXINT64 || member.header_offset > zip->directory_offset ||
        member.packed_size > zip->directory_offset - member.header_offset ||
        (member.method == ZIP_STORED && !member.encrypted && member.size != member.packed_size))
        return 0;
    g_array_append_val(zip->members, member);
    return total;
}

static bool read_directory(Zip *zip, const Directory *directory, GError **error)
{
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    if (!parse_slot_acquire(&slot, directory->size, error))
        return false;
    g_autofree uint8_t *bytes = g_malloc(directory->size + 1);
    if (!blob_read(zip->file, bytes, directory->size, directory->offset, error))
        return false;
    for (size_t at = 0; at < directory->size;) {
        if (zip->members->len == MAX_MEMBERS)
            return fail(error, CKPT_ERROR_LIMIT, "%s: has more than the limit of %d zip members",
                        zip->file->name, MAX_MEMBERS);
        size_t len = add_member(zip, bytes + at, directory->size - at);
        if (len == 0)
            return damaged(zip->file, "the zip directory is damaged", error);
        at += len;
    }
    /* Writers without zip64 let the count wrap around. */
    if ((uint16_t)zip->members->len != (uint16_t)directory->count)
        return damaged(zip->file, "the zip directory has the wrong number of members", error);
    return true;
}

Zip *zip_open(Blob *file, GError **error)
{
    Directory directory;
    if (!find_directory(file, &directory, error))
        return NULL;
    if (directory.size > MAX_DIRECTORY_BYTES)
        return fail_null(error, CKPT_ERROR_LIMIT,
                         "%s: the zip directory is larger than the limit of %d MiB", file->name,
                         (int)(MAX_DIRECTORY_BYTES >> 20));
    g_autoptr(Zip) zip = g_new0(Zip, 1);
    zip->file = blob_ref(file);
    zip->directory_offset = directory.offset;
    zip->members = g_array_new(false, false, sizeof(ZipMember));
    zip->names = g_string_chunk_new(4096);
    return read_directory(zip, &directory, error) ? g_steal_pointer(&zip) : NULL;
}

void zip_free(Zip *zip)
{
    if (!zip)
        return;
    blob_unref(zip->file);
    g_array_unref(zip->members);
    g_string_chunk_free(zip->names);
    g_free(zip);
}

size_t zip_count(const Zip *zip)
{
    return zip->members->len;
}

const ZipMember *zip_member(const Zip *zip, size_t index)
{
    return &g_array_index(zip->members, ZipMember, index);
}

typedef struct {
    Blob base;
    Blob *file;
    uint64_t header_offset, directory_offset;
    size_t name_len;
    _Atomic uint64_t data_offset; /* 0 until the local header has been read. */
    uint32_t crc;                 /* 0 if it is not checked. */
    CrcSum sum;
} Packed;

static void packed_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    Packed *packed = (Packed *)self;
    uint64_t start = packed->data_offset;
    if (start == 0) {
        blob_prefetch(packed->file, LOCAL_SIZE, packed->header_offset);
        start = packed->header_offset + LOCAL_SIZE + packed->name_len;
        len += USUAL_EXTRA;
    }
    blob_prefetch(packed->file, len, start + offset);
}

static bool locate_data(Packed *packed, GError **error)
{
    uint8_t header[LOCAL_SIZE];
    if (!blob_read(packed->file, header, sizeof header, packed->header_offset, error))
        return false;
    uint64_t start =
        packed->header_offset + LOCAL_SIZE + little(header + 26, 2) + little(header + 28, 2);
    if (memcmp(header, "PK\3\4", 4) != 0 || little(header + 26, 2) != packed->name_len ||
        start + packed->base.size > packed->directory_offset)
        return damaged(packed->file, "a zip member's header is damaged", error);
    packed->data_offset = start;
    return true;
}

static bool check_crc(Packed *packed, const void *bytes, size_t len, uint64_t offset,
                      GError **error)
{
    uint32_t crc;
    if (!packed->crc || !crc_sum_add(&packed->sum, packed->base.size, bytes, len, offset, &crc) ||
        crc == packed->crc)
        return true;
    g_autofree char *name = g_malloc0(packed->name_len + 1);
    return blob_read(packed->file, name, packed->name_len, packed->header_offset + LOCAL_SIZE,
                     error) &&
           fail(error, CKPT_ERROR_FORMAT,
                "%s/%s: does not match its checksum, so it is damaged; copy or save the file again",
                packed->file->name, name);
}

static bool packed_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    Packed *packed = (Packed *)self;
    if (packed->data_offset == 0) {
        packed_prefetch(self, len, offset);
        if (!locate_data(packed, error))
            return false;
    }
    return blob_read(packed->file, buf, len, packed->data_offset + offset, error) &&
           check_crc(packed, buf, len, offset, error);
}

static void packed_destroy(Blob *self)
{
    blob_unref(((Packed *)self)->file);
    crc_sum_clear(&((Packed *)self)->sum);
}

Blob *zip_open_place(const ZipPlace *place, uint64_t size)
{
    static const BlobOps ops = {
        .read = packed_read, .prefetch = packed_prefetch, .destroy = packed_destroy};
    Packed *packed = blob_new_part(sizeof *packed, &ops, size, place->file);
    packed->file = blob_ref(place->file);
    packed->header_offset = place->header_offset;
    packed->directory_offset = place->directory_offset;
    packed->name_len = place->name_len;
    packed->crc = place->crc;
    return &packed->base;
}

bool zip_find_place(const Blob *member, ZipPlace *place)
{
    if (member->ops->read != packed_read)
        return false;
    const Packed *packed = (const Packed *)member;
    *place = (ZipPlace){packed->file, packed->header_offset, packed->directory_offset,
                        (uint16_t)packed->name_len, packed->crc};
    return true;
}

Blob *zip_open_compressed(const Zip *zip, const ZipMember *member)
{
    ZipPlace place = {zip->file, member->header_offset, zip->directory_offset,
                      (uint16_t)strlen(member->name),
                      member->method == ZIP_STORED && !member->encrypted ? member->crc : 0};
    return zip_open_place(&place, member->packed_size);
}
