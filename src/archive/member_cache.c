#include "archive/member_cache.h"

#include "archive/archive.h"
#include "archive/tar_read.h"
#include "archive/zip_members.h"
#include "base/request.h"

/* Each holds a decoder's memory and a core. */
#define MAX_DECODING 4

static GMutex lock;
static GCond finished;
static unsigned decoding;

static MemberList *scan_compressed(Blob *file, Codec codec, Cache *cache, GError **error)
{
    if (!context_may_wait(error))
        return NULL;
    g_mutex_lock(&lock);
    while (decoding == MAX_DECODING)
        g_cond_wait(&finished, &lock);
    decoding++;
    g_mutex_unlock(&lock);

    MemberList *list = tar_scan_compressed(file, codec, cache, error);

    g_mutex_lock(&lock);
    decoding--;
    g_cond_signal(&finished);
    g_mutex_unlock(&lock);
    return list;
}

static MemberList *scan_by_content(Blob *file, Cache *cache, GError **error)
{
    Content content;
    if (!archive_detect(file, &content, error))
        return NULL;
    if (content.kind == CONTENT_ZIP)
        return zip_members_scan(file, cache, error);
    if (content.kind == CONTENT_TORCH)
        return fail_null(error, CKPT_ERROR_FORMAT,
                         "%s: is a torch file among archives of like names; load it under its own "
                         "name",
                         file->name);
    return content.codec ? scan_compressed(file, content.codec, cache, error)
                         : tar_scan(file, error);
}

/* The cache holds the list or a permanent error's message, and then one byte: this, or its code. */
enum { SOUND = 0xff };

static char *metadata_key(const Blob *file)
{
    return g_strconcat("scan-1 ", file->id, NULL);
}

static void store_result(Blob *file, Cache *cache, const MemberList *list, const GError *failure)
{
    g_autofree char *key = metadata_key(file);
    g_autoptr(GBytes) body = list ? member_list_serialize(list)
                                  : g_bytes_new(failure->message, strlen(failure->message) + 1);
    GByteArray *metadata = g_bytes_unref_to_array(g_steal_pointer(&body));
    g_byte_array_append(metadata, &(guint8){list ? SOUND : (guint8)failure->code}, 1);
    body = g_byte_array_free_to_bytes(metadata);
    cache_put_metadata(cache, key, body);
}

static MemberList *read_result(GBytes *metadata, GError **error)
{
    gsize len;
    const char *bytes = g_bytes_get_data(metadata, &len);
    guint8 code = (guint8)bytes[len - 1];
    if (code != SOUND)
        return fail_null(error, code, "%s", bytes);
    g_autoptr(GBytes) packed = g_bytes_new_from_bytes(metadata, 0, len - 1);
    return member_list_deserialize(packed);
}

MemberList *member_cache_get(Blob *file, Cache *cache, GError **error)
{
    g_autofree char *key = metadata_key(file);
    g_autoptr(GBytes) metadata = cache_get_metadata(cache, key);
    if (metadata)
        return read_result(metadata, error);
    g_autoptr(GError) failure = NULL;
    MemberList *list = scan_by_content(file, cache, &failure);
    /* A zip's directory is its own index, and the cache has its pages. */
    if (list ? !list->zip
             : error_is(failure, CKPT_ERROR_FORMAT) || error_is(failure, CKPT_ERROR_LIMIT))
        store_result(file, cache, list, failure);
    if (!list)
        error_propagate(error, &failure);
    return list;
}

bool member_cache_has(Blob *file, Cache *cache)
{
    g_autofree char *key = metadata_key(file);
    g_autoptr(GBytes) metadata = cache_get_metadata(cache, key);
    return metadata != NULL;
}
