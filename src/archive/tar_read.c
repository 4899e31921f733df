/*
 *   [extension headers] header data... | [extension headers] header data... | zeros zeros
 *
 * Everything is padded to 512-byte blocks, and only a header tells where the next one is.
 */
#include "archive/tar_read.h"

#include "archive/decompressed_blob.h"
#include "base/time.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>

#define READ_SIZE 8192
/* Headers this close together mean small members: fetching all is then cheaper than round trips. */
#define DENSE_GAP ((uint64_t)4 << 20)
#define DENSE_AFTER 8
#define MAX_LOOKAHEAD ((uint64_t)128 << 20)
/* Evenly spaced headers are fetched alone, if there is enough between them to be worth skipping. */
#define REGULAR_AFTER 2
#define LEAST_STRIDE ((uint64_t)256 << 10)
#define MAX_GUESSES 64
/* How far to run ahead, for each byte or header that has shown the pattern. */
#define GAIN 2
/* libarchive keeps all of a member's sparse map, at some 25 times its size. */
#define MAX_HEADER_BYTES ((uint64_t)4 << 20)

typedef struct archive Reader;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Reader, archive_read_free)

typedef struct {
    Blob *file;
    DecodePass *pass; /* For a compressed tar; the fields below `error` are for a plain one. */
    bool ran_out;
    bool in_header;
    uint64_t header_bytes;
    GError *error;
    uint64_t position;
    uint64_t dense_start, fetched_to;
    unsigned dense_count;
    uint64_t skipped_to, stride, guessed_to;
    uint64_t stride_count; /* How often in a row `stride` has repeated. */
    char buffer[READ_SIZE];
} Input;

bool tar_is_header(const uint8_t block[TAR_BLOCK])
{
    enum { SUM_AT = 148, SUM_SIZE = 8 };
    unsigned sum = 0;
    for (int i = 0; i < TAR_BLOCK; i++)
        sum += i >= SUM_AT && i < SUM_AT + SUM_SIZE ? ' ' : block[i];
    g_autofree char *stated = g_strndup((const char *)block + SUM_AT, SUM_SIZE);
    return g_ascii_strtoull(stated, NULL, 8) == sum;
}

/* Members of one size, as shards often are, tell where the next headers lie. */
static void guess_headers(Input *input)
{
    uint64_t count = MIN(input->stride_count * GAIN, MAX_GUESSES);
    uint64_t end = input->position + count * input->stride;
    uint64_t at = MAX(input->guessed_to, input->position);
    for (; at + input->stride <= end; at += input->stride)
        blob_prefetch(input->file, READ_SIZE, at + input->stride);
    input->guessed_to = at;
}

static void read_through(Input *input)
{
    uint64_t window = MIN((input->position - input->dense_start) * GAIN, MAX_LOOKAHEAD);
    uint64_t from = MAX(input->fetched_to, input->position), end = input->position + window;
    if (from + window / 4 > end)
        return;
    blob_prefetch(input->file, end - from, from);
    input->fetched_to = end;
}

/* Call as a header is about to be read, or else each would cost a round trip. */
static void look_ahead(Input *input)
{
    bool is_dense = ++input->dense_count >= DENSE_AFTER;
    if (input->stride_count >= REGULAR_AFTER && input->stride > LEAST_STRIDE)
        guess_headers(input);
    else if (is_dense)
        read_through(input);
}

static la_ssize_t input_read(Reader *reader, void *data, const void **buffer)
{
    Input *input = data;
    size_t len = MIN(READ_SIZE - input->position % READ_SIZE, input->file->size - input->position);
    input->ran_out |= len == 0;
    look_ahead(input);
    if (input->error ||
        !blob_read(input->file, input->buffer, len, input->position, &input->error)) {
        archive_set_error(reader, EIO, "the read failed");
        return -1;
    }
    input->position += len;
    *buffer = input->buffer;
    return (la_ssize_t)len;
}

/* Never past the end, or libarchive takes a cut archive for a whole one. */
static la_int64_t input_skip(G_GNUC_UNUSED Reader *reader, void *data, la_int64_t wanted)
{
    Input *input = data;
    uint64_t len = MIN((uint64_t)wanted, input->file->size - input->position);
    input->position += len;
    bool repeats = input->position - input->skipped_to == input->stride;
    input->stride_count = repeats ? input->stride_count + 1 : 0;
    input->guessed_to = repeats ? input->guessed_to : 0;
    input->stride = input->position - input->skipped_to;
    input->skipped_to = input->position;
    if (len > DENSE_GAP || (repeats && input->stride > LEAST_STRIDE)) {
        input->dense_start = input->position;
        input->dense_count = 0;
    }
    return (la_int64_t)len;
}

/* A stream that is cut short ends there, as a plain file would. */
static la_ssize_t input_decode(Reader *reader, void *data, const void **buffer)
{
    Input *input = data;
    size_t len = 0;
    if (!input->error && !decode_pass_next(input->pass, buffer, &len, &input->error))
        len = 0;
    input->ran_out |= len == 0;
    if (!input->error || error_is(input->error, CKPT_ERROR_INCOMPLETE))
        return (la_ssize_t)len;
    archive_set_error(reader, EIO, "decoding failed");
    return -1;
}

static la_ssize_t input_next(Reader *reader, void *data, const void **buffer)
{
    Input *input = data;
    if (input->header_bytes > MAX_HEADER_BYTES && !input->error)
        g_set_error(&input->error, CKPT_ERROR, CKPT_ERROR_LIMIT,
                    "%s: a member's headers are larger than the limit of %d MiB; pack it again "
                    "without --sparse",
                    input->file->name, (int)(MAX_HEADER_BYTES >> 20));
    la_ssize_t len = (input->pass ? input_decode : input_read)(reader, data, buffer);
    if (input->in_header && len > 0)
        input->header_bytes += (uint64_t)len;
    return len;
}

static int next_header(Input *input, Reader *reader, struct archive_entry **entry)
{
    input->in_header = true;
    int status = archive_read_next_header(reader, entry);
    input->in_header = false;
    input->header_bytes = 0;
    return status;
}

static GArray *read_extents(struct archive_entry *entry)
{
    if (archive_entry_sparse_reset(entry) <= 0)
        return NULL;
    GArray *extents = g_array_new(FALSE, FALSE, sizeof(Extent));
    la_int64_t offset, len;
    while (archive_entry_sparse_next(entry, &offset, &len) == ARCHIVE_OK) {
        Extent extent = {(uint64_t)offset, (uint64_t)len};
        g_array_append_val(extents, extent);
    }
    return extents;
}

static bool add_member(MemberList *list, Reader *reader, struct archive_entry *entry,
                       const char *name, GError **error)
{
    Member member = {
        .path = archive_entry_pathname(entry),
        .target = "",
        .mode = archive_entry_perm(entry) & 0777,
        .mtime = time_from_seconds(archive_entry_mtime(entry)) + archive_entry_mtime_nsec(entry),
    };
    if (archive_entry_hardlink(entry)) {
        member.kind = MEMBER_HARDLINK;
        member.target = archive_entry_hardlink(entry);
    } else if (archive_entry_filetype(entry) == AE_IFLNK) {
        member.kind = MEMBER_SYMLINK;
        member.target = archive_entry_symlink(entry);
    } else if (archive_entry_filetype(entry) == AE_IFDIR) {
        member.kind = MEMBER_DIR;
    } else if (archive_entry_filetype(entry) != AE_IFREG) {
        return true;
    }
    if (!member.path || !member.target || archive_entry_size(entry) < 0)
        return fail(error, CKPT_ERROR_FORMAT, "%s: member %u has no name or size; pack it again",
                    name, list->members->len + 1);
    if (member.kind == MEMBER_FILE) {
        member.size = (uint64_t)archive_entry_size(entry);
        member.offset = (uint64_t)archive_filter_bytes(reader, 0);
        member.extents = read_extents(entry);
    }
    return member_list_add(list, &member, name, error);
}

/* Leaves a failure of the input in `input`, for the caller to judge. */
static MemberList *scan_input(Input *input, GError **error)
{
    g_autoptr(MemberList) list = member_list_new();
    g_autoptr(Reader) reader = archive_read_new();
    archive_read_support_format_tar(reader);
    archive_read_set_format_option(reader, "tar", "mac-ext", NULL);
    archive_read_set_read_callback(reader, input_next);
    archive_read_set_skip_callback(reader, input->pass ? NULL : input_skip);
    archive_read_set_callback_data(reader, input);

    int status = archive_read_open1(reader);
    /* A name that is not in the locale's charset gives a warning, and its exact bytes. */
    while (status == ARCHIVE_OK || status == ARCHIVE_WARN) {
        struct archive_entry *entry;
        status = next_header(input, reader, &entry);
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            break;
        if (!add_member(list, reader, entry, input->file->name, error))
            return NULL;
        /* Here, so that the data does not count towards the next header. */
        status = archive_read_data_skip(reader);
    }
    if (status != ARCHIVE_EOF && !input->ran_out && !input->error)
        return fail_null(error, CKPT_ERROR_FORMAT,
                         "%s: damaged after %u members (%s); pack or copy it again",
                         input->file->name, list->members->len, archive_error_string(reader));
    /* libarchive also reports the end when the file merely stops between two members. */
    list->whole = status == ARCHIVE_EOF &&
                  archive_filter_bytes(reader, 0) > archive_read_header_position(reader);
    return g_steal_pointer(&list);
}

/* A failure of the input is the cause of any other. */
static MemberList *conclude(Input *input, MemberList *list, GError **error)
{
    if (!input->error)
        return list;
    g_clear_pointer(&list, member_list_free);
    g_clear_error(error);
    error_propagate(error, &input->error);
    return NULL;
}

MemberList *tar_scan(Blob *file, GError **error)
{
    g_autofree Input *input = g_new0(Input, 1);
    input->file = file;
    return conclude(input, scan_input(input, error), error);
}

MemberList *tar_scan_compressed(Blob *file, Codec codec, Cache *cache, GError **error)
{
    g_autoptr(DecodePass) pass = decode_pass_new(file, codec, cache);
    g_autofree Input *input = g_new0(Input, 1);
    input->file = file;
    input->pass = pass;
    MemberList *list = scan_input(input, error);
    /* The checksum comes after the tar's end. */
    const void *rest;
    for (size_t len = 1; list && len > 0 && !input->error;)
        decode_pass_next(pass, &rest, &len, &input->error);
    if (list) {
        list->codec = codec;
        list->decoded_size = input->error ? 0 : decode_pass_position(pass);
        list->whole &= !input->error;
    }
    if (list && error_is(input->error, CKPT_ERROR_INCOMPLETE))
        g_clear_error(&input->error);
    return conclude(input, list, error);
}
