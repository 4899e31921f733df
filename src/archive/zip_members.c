#include "archive/zip_members.h"

#include "archive/crc32.h"
#include "archive/decompressed_blob.h"
#include "base/memo.h"
#include "base/time.h"

#include <limits.h>
#include <stdatomic.h>
#include <sys/stat.h>

/* A larger stored member is checked as it is read, since a reader may want only a part of it. */
#define MAX_CHECKED_STORED ((uint64_t)16 << 20)
#define MEMBER_COST 1024
#define STORED_CHUNK ((size_t)256 << 10)
/* A link's target is its content, so each costs a read before anything can be listed. */
#define MAX_LINKS 10000

typedef struct {
    Blob base;
    Blob *packed, *content;
    Codec codec;
    uint32_t crc;
    Cache *cache;
    atomic_bool checked;
} Checked;

static bool sum_stored(const Checked *member, uint32_t *crc, uint64_t *size, GError **error)
{
    g_autofree uint8_t *chunk = g_malloc(STORED_CHUNK);
    blob_prefetch(member->packed, member->packed->size, 0);
    while (*size < member->packed->size) {
        size_t len = MIN(STORED_CHUNK, member->packed->size - *size);
        if (!blob_read(member->packed, chunk, len, *size, error))
            return false;
        *crc = crc_update(*crc, chunk, len);
        *size += len;
    }
    return true;
}

static bool sum_decoded(const Checked *member, uint32_t *crc, uint64_t *size, GError **error)
{
    g_autoptr(DecodePass) pass = decode_pass_new(member->packed, member->codec, member->cache);
    for (size_t len = 1; len > 0 && *size <= member->base.size; *size += len) {
        const void *bytes;
        if (!decode_pass_next(pass, &bytes, &len, error))
            return false;
        *crc = crc_update(*crc, bytes, len);
    }
    return true;
}

static bool check_crc(void *input, GError **error)
{
    const Checked *member = input;
    g_autofree char *key = g_strconcat("crc-1 ", member->base.id, NULL);
    g_autoptr(GBytes) known = cache_get_metadata(member->cache, key);
    if (known)
        return true;
    uint32_t crc = 0;
    uint64_t size = 0;
    if (!(member->codec ? sum_decoded : sum_stored)(member, &crc, &size, error))
        return false;
    if (crc != member->crc || size != member->base.size)
        return fail(error, CKPT_ERROR_FORMAT,
                    "%s: does not match its checksum; pack or copy the archive again",
                    member->base.name);
    known = g_bytes_new(NULL, 0);
    if (size > MAX_CHECKED_STORED)
        cache_put_metadata(member->cache, key, known);
    return true;
}

static bool checked_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    Checked *member = (Checked *)self;
    if (!member->checked) {
        g_autofree char *key = g_strconcat("crc ", self->id, NULL);
        if (!memo_check(check_crc, key, member, error))
            return false;
        member->checked = true;
    }
    return blob_read(member->content, buf, len, offset, error);
}

static void checked_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    blob_prefetch(((Checked *)self)->content, len, offset);
}

static void checked_destroy(Blob *self)
{
    blob_unref(((Checked *)self)->packed);
    blob_unref(((Checked *)self)->content);
}

static bool find_codec(const ZipMember *stored, Codec *codec)
{
    static const struct {
        uint16_t method;
        Codec codec;
    } methods[] = {{ZIP_STORED, CODEC_NONE},
                   {ZIP_DEFLATED, CODEC_DEFLATE},
                   {12, CODEC_BZIP2},
                   {93, CODEC_ZSTD},
                   {95, CODEC_XZ}};
    for (size_t i = 0; i < G_N_ELEMENTS(methods); i++) {
        *codec = methods[i].codec;
        if (methods[i].method == stored->method)
            return true;
    }
    return false;
}

typedef struct {
    const Zip *zip;
    const ZipMember *member;
    const char *name, *id;
} NamedMember;

static void *open_named(void *input, size_t *cost, G_GNUC_UNUSED GError **error)
{
    const NamedMember *named = input;
    g_autoptr(GPtrArray) parts = blob_array_new();
    g_ptr_array_add(parts, zip_open_compressed(named->zip, named->member));
    *cost = MEMBER_COST + strlen(named->name) + strlen(named->id);
    return blob_concat(parts, named->name, named->id);
}

/* All who read a large member share one blob, so that their ranges add up to its CRC. */
static const MemoKind shared_kind = {
    .build = open_named, .ref = (MemoRef)blob_ref, .unref = (GDestroyNotify)blob_unref};

Blob *zip_members_open(const Zip *zip, size_t index, const char *name, const char *id, Cache *cache,
                       GError **error)
{
    static const BlobOps ops = {
        .read = checked_read, .prefetch = checked_prefetch, .destroy = checked_destroy};
    const ZipMember *stored = zip_member(zip, index);
    Codec codec;
    if (stored->encrypted || !find_codec(stored, &codec))
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: is %s; pack it again as a plain zip or a tar", name,
                         stored->encrypted ? "encrypted" : "compressed by an unusual method");
    NamedMember named = {zip, stored, name, id};
    if (!codec && stored->size > MAX_CHECKED_STORED)
        return memo_get(&shared_kind, id, &named, error);
    Blob *packed = open_named(&named, &(size_t){0}, NULL);
    Checked *member = blob_new(sizeof *member, &ops, stored->size, name, id);
    member->packed = packed;
    member->content = codec ? decoded_new(packed, codec, stored->size, cache) : blob_ref(packed);
    member->codec = codec;
    member->crc = stored->crc;
    member->cache = cache;
    return &member->base;
}

static char *read_target(const Blob *file, const Zip *zip, size_t index, Cache *cache,
                         GError **error)
{
    g_autofree char *id = g_strdup_printf("%s#%zu", file->id, index);
    g_autoptr(Blob) link = zip_members_open(zip, index, file->name, id, cache, error);
    g_autoptr(GBytes) bytes = link ? blob_read_all(link, PATH_MAX, error) : NULL;
    if (!bytes)
        return NULL;
    return link->size ? g_strndup(g_bytes_get_data(bytes, NULL), link->size) : g_strdup("");
}

MemberList *zip_members_scan(Blob *file, Cache *cache, GError **error)
{
    g_autoptr(MemberList) list = member_list_new();
    list->zip = zip_open(file, error);
    if (!list->zip)
        return NULL;
    size_t links = 0;
    for (size_t i = 0; i < zip_count(list->zip); i++)
        links += S_ISLNK(zip_member(list->zip, i)->mode);
    if (links > MAX_LINKS)
        return fail_null(error, CKPT_ERROR_LIMIT,
                         "%s: has more than the limit of %d links; pack it again as a tar",
                         file->name, MAX_LINKS);
    for (size_t i = 0; i < zip_count(list->zip); i++) {
        const ZipMember *stored = zip_member(list->zip, i);
        /* Some Windows tools write their own separator. */
        g_autofree char *path = g_strdelimit(g_strdup(stored->name), stored->mode ? "" : "\\", '/');
        bool is_link = S_ISLNK(stored->mode);
        g_autofree char *target = is_link ? read_target(file, list->zip, i, cache, error) : NULL;
        Member member = {.path = path,
                         .target = target ? target : "",
                         .kind = is_link                       ? MEMBER_SYMLINK
                                 : g_str_has_suffix(path, "/") ? MEMBER_DIR
                                                               : MEMBER_FILE,
                         .mode = stored->mode & 0777,
                         .mtime = time_from_seconds(stored->mtime),
                         .size = stored->size,
                         .offset = i};
        if ((is_link && !target) || !member_list_add(list, &member, file->name, error))
            return NULL;
    }
    list->whole = true;
    return g_steal_pointer(&list);
}
