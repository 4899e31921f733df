/*
 * What torch.save() writes: a zip of stored records under one top folder of any name.
 *
 *   TOP/data.pkl     the object, with a reference for each storage
 *   TOP/byteorder    "little" or "big"; optional
 *   TOP/data/KEY     a storage's bytes
 *   TOP/version      or TOP/.data/version
 */
#include "archive/zip_read.h"
#include "base/parse_limit.h"
#include "format/reader.h"
#include "format/torch_pickle.h"
#include "tensor/limits.h"

#include <zlib.h>

typedef struct {
    Zip *zip;
    const ZipMember *pickle;
    GHashTable *records; /* By name within the top folder. */
} Archive;

static void archive_clear(Archive *archive)
{
    g_clear_pointer(&archive->records, g_hash_table_unref);
    zip_free(archive->zip);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Archive, archive_clear)

static bool archive_open(Archive *archive, Blob *file, GError **error)
{
    archive->zip = zip_open(file, error);
    if (!archive->zip)
        return false;
    size_t count = zip_count(archive->zip), top_len = 0;
    for (size_t i = 0; i < count && !archive->pickle; i++) {
        const ZipMember *member = zip_member(archive->zip, i);
        top_len = strcspn(member->name, "/") + 1;
        if (g_str_equal(member->name + top_len - 1, "/data.pkl"))
            archive->pickle = member;
    }
    archive->records = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count && archive->pickle; i++) {
        const ZipMember *member = zip_member(archive->zip, i);
        if (strncmp(member->name, archive->pickle->name, top_len) == 0)
            g_hash_table_insert(archive->records, (char *)member->name + top_len, (void *)member);
    }
    return g_hash_table_contains(archive->records, "version") ||
           g_hash_table_contains(archive->records, ".data/version") ||
           fail(error, CKPT_ERROR_FORMAT, "%s: is a zip file, but not one that torch.save wrote",
                file->name);
}

static GBytes *inflate_record(const ZipMember *member, GBytes *packed, const char *name,
                              GError **error)
{
    g_autofree uint8_t *bytes = g_malloc(member->size + 1);
    z_stream stream = {.next_in = (Bytef *)g_bytes_get_data(packed, NULL),
                       .avail_in = member->packed_size,
                       .next_out = bytes,
                       .avail_out = member->size};
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
        return fail_null(error, CKPT_ERROR_IO, "%s: no memory to decompress it", name);
    int status = inflate(&stream, Z_FINISH);
    inflateEnd(&stream);
    if (status != Z_STREAM_END || stream.total_out != member->size ||
        crc32(0, bytes, member->size) != member->crc)
        return fail_null(error, CKPT_ERROR_FORMAT,
                         "%s: its compressed pickle is damaged; copy the file again", name);
    return g_bytes_new_take(g_steal_pointer(&bytes), member->size);
}

/* A compressed pickle is read, so that a re-zipped checkpoint still gives its step and metric. */
static GBytes *read_pickle(const Archive *archive, ParseSlot *slot, const char *name,
                           GError **error)
{
    const ZipMember *member = archive->pickle;
    if (member->encrypted || (member->method != ZIP_STORED && member->method != ZIP_DEFLATED))
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: is encrypted, or compressed in a way that torch cannot read; save it "
                         "again with torch.save",
                         name);
    if (MAX(member->size, member->packed_size) > LIMIT_PICKLE_BYTES)
        return fail_null(
            error, CKPT_ERROR_LIMIT,
            "%s: its pickle is larger than the limit of %d MiB; save bulk data as tensors", name,
            LIMIT_PICKLE_BYTES >> 20);
    if (!parse_slot_acquire(slot, MAX(member->size, member->packed_size), error))
        return NULL;
    g_autoptr(Blob) record = zip_open_compressed(archive->zip, member);
    g_autoptr(GBytes) packed = blob_read_bytes(record, record->size, 0, error);
    if (!packed || member->method == ZIP_STORED)
        return g_steal_pointer(&packed);
    return inflate_record(member, packed, name, error);
}

static bool fill_storages(const Archive *archive, Graph *graph, GHashTable *storages,
                          const char *name, GError **error)
{
    /* The record's size tells the two words apart, which saves reading it. */
    const ZipMember *order = g_hash_table_lookup(archive->records, "byteorder");
    bool big_endian = order && order->size != strlen("little");
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, storages);
    for (void *key, *value; g_hash_table_iter_next(&iter, &key, &value);) {
        Storage *storage = (Storage *)((Value *)value)->storage;
        g_autofree char *path = g_strconcat("data/", key, NULL);
        const ZipMember *member = g_hash_table_lookup(archive->records, path);
        if (!member || member->size != storage->size)
            return fail(error, CKPT_ERROR_FORMAT,
                        "%s: the record %s %s; copy or save the file again", name, path,
                        member ? "has the wrong size" : "is missing");
        if (big_endian)
            storage->unsupported_reason =
                "is big-endian; load the file and save it again on a little-endian machine";
        else if (member->size > 0 && (member->method != ZIP_STORED || member->encrypted))
            storage->unsupported_reason =
                "is compressed inside the file, which was zipped again after torch "
                "wrote it; load it and save it with torch.save, or zip it with -0";
        else
            graph_fill_storage(graph, storage,
                               member->size > 0 ? zip_open_compressed(archive->zip, member)
                                                : blob_zeros(0));
    }
    return true;
}

State *torch_zip_open(Blob *file, GError **error)
{
    g_auto(Archive) archive = {0};
    if (!archive_open(&archive, file, error))
        return NULL;
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    g_autoptr(GBytes) pickle = read_pickle(&archive, &slot, file->name, error);
    if (!pickle)
        return NULL;
    if (g_bytes_get_size(pickle) == 0)
        return fail_null(error, CKPT_ERROR_FORMAT, "%s: its pickle is empty; save the file again",
                         file->name);
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(GHashTable) storages = torch_storages_new();
    PickleInput input = {.name = file->name, .graph = graph, .at = g_bytes_get_data(pickle, NULL)};
    input.end = input.at + g_bytes_get_size(pickle);
    const Value *root = torch_pickle_read(&input, storages, error);
    if (!root || !fill_storages(&archive, graph, storages, file->name, error))
        return NULL;
    return state_new(g_steal_pointer(&graph), root, NULL, file->name, file->id);
}

bool torch_zip_check(Blob *file, GError **error)
{
    g_auto(Archive) archive = {0};
    return archive_open(&archive, file, error);
}

bool torch_zip_detect(const uint8_t *head)
{
    return memcmp(head, "PK\3\4", 4) == 0;
}
