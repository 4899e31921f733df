/*
 * <ListBucketResult>
 *   <IsTruncated>true</>  <NextContinuationToken>opaque</>
 *   <Contents> <Key>prefix/a+b</> <LastModified>ISO 8601</> <ETag>"opaque"</> <Size>3</> </>...
 *   <CommonPrefixes> <Prefix>prefix/folder/</> </>...
 *   <EncodingType>url</>
 * </>
 *
 * The order is free. Only if EncodingType is there are keys and prefixes form-encoded ("+" is a
 * space), so they are decoded after the whole page has been read. The token never is.
 */
#include "store/s3/listing.h"

#include "base/time.h"
#include "http/xml.h"
#include "store/s3/version.h"

#define ROOT "ListBucketResult/"
/* EMR and Hadoop's older S3 clients mark a folder with an empty object whose name ends so. */
#define HADOOP_MARKER "_$folder$"

typedef struct {
    const char *key, *size, *etag, *modified;
} ListedItem;

typedef struct {
    GStringChunk *strings;
    GArray *items;
    ListedItem item; /* The one being read. */
    const char *truncated, *token, *encoding;
} Page;

char *s3_listing_query(const char *prefix, const char *token, int keys)
{
    g_autofree char *next = http_escape(token ? token : "", NULL);
    g_autofree char *start = http_escape(prefix, NULL);
    return g_strdup_printf(
        "%s%s%sdelimiter=%%2F&encoding-type=url&list-type=2&max-keys=%d&prefix=%s",
        token ? "continuation-token=" : "", next, token ? "&" : "", keys, start);
}

char *s3_listing_deep_query(const char *prefix, const char *token, const char *start_after)
{
    g_autofree char *next = http_escape(token ? token : "", NULL);
    g_autofree char *start = http_escape(prefix, NULL);
    g_autofree char *after = http_escape(start_after && !token ? start_after : "", NULL);
    return g_strdup_printf("%s%s%sencoding-type=url&list-type=2&max-keys=%d&prefix=%s%s%s",
                           token ? "continuation-token=" : "", next, token ? "&" : "", S3_PAGE_KEYS,
                           start, *after ? "&start-after=" : "", after);
}

static void visit(const char *path, const char *text, void *data)
{
    Page *page = data;
    const struct {
        const char *path;
        const char **value;
    } fields[] = {
        {ROOT "Contents/Key", &page->item.key},
        {ROOT "Contents/Size", &page->item.size},
        {ROOT "Contents/ETag", &page->item.etag},
        {ROOT "Contents/LastModified", &page->item.modified},
        {ROOT "CommonPrefixes/Prefix", &page->item.key},
        {ROOT "IsTruncated", &page->truncated},
        {ROOT "NextContinuationToken", &page->token},
        {ROOT "EncodingType", &page->encoding},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        if (g_str_equal(path, fields[i].path))
            *fields[i].value = g_string_chunk_insert(page->strings, text);
    }
    if (g_str_equal(path, ROOT "Contents") || g_str_equal(path, ROOT "CommonPrefixes")) {
        g_array_append_val(page->items, page->item);
        page->item = (ListedItem){0};
    }
}

static int64_t parse_time(const char *text)
{
    g_autoptr(GDateTime) time = text ? g_date_time_new_from_iso8601(text, NULL) : NULL;
    int64_t seconds = time ? g_date_time_to_unix(time) : 0;
    if (seconds <= 0 || seconds >= INT64_MAX / NANO)
        return 0;
    return seconds * NANO + g_date_time_get_microsecond(time) * INT64_C(1000);
}

/*
 * False if the item is broken. One that no file can stand for gets a name that is left out. The
 * item's key becomes what follows the prefix, decoded; or NULL if it holds a NUL.
 */
static bool make_entry(Page *page, ListedItem *item, const char *prefix, Entry *entry)
{
    *entry = (Entry){.name = ""};
    if (!item->key)
        return false;
    g_autofree char *key = g_strdup(item->key);
    item->key = NULL;
    if (g_strcmp0(page->encoding, "url") == 0) {
        if (strstr(key, "%00"))
            return true;
        g_autofree char *encoded = g_strdelimit(g_steal_pointer(&key), "+", ' ');
        key = g_uri_unescape_string(encoded, NULL);
    }
    if (!key || !g_str_has_prefix(key, prefix))
        return false;

    char *name = key + strlen(prefix);
    item->key = g_string_chunk_insert(page->strings, name);
    if (!*name) /* The folder's own marker. */
        return true;
    const char *marker = g_strcmp0(item->size, "0") == 0 && g_str_has_suffix(name, HADOOP_MARKER)
                             ? HADOOP_MARKER
                             : "/";
    if (g_str_has_suffix(name, marker)) {
        entry->kind = ENTRY_DIR;
        entry->name =
            g_string_chunk_insert_len(page->strings, name, (gssize)(strlen(name) - strlen(marker)));
        return true;
    }
    guint64 size;
    if (!item->size || !g_ascii_string_to_unsigned(item->size, 10, 0, INT64_MAX, &size, NULL))
        return false;
    int64_t mtime = parse_time(item->modified);
    g_autofree char *version = s3_version(item->etag, mtime / NANO, size);
    *entry = (Entry){.name = g_string_chunk_insert(page->strings, name),
                     .kind = ENTRY_FILE,
                     .size = size,
                     .mtime = mtime,
                     .version = version ? g_string_chunk_insert(page->strings, version) : NULL};
    return version != NULL;
}

static bool parse(const char *xml, size_t len, const char *prefix, bool is_deep, S3KeyVisitor add,
                  void *data, char **next, GError **error)
{
    g_autoptr(GStringChunk) strings = g_string_chunk_new(4096);
    g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(ListedItem));
    Page page = {.strings = strings, .items = items};
    if (!xml_walk(xml, len, visit, &page, error))
        return false;
    bool truncated = g_strcmp0(page.truncated, "true") == 0;
    if (!truncated && g_strcmp0(page.truncated, "false") != 0)
        return fail(error, CKPT_ERROR_IO, "the server's reply is not an S3 listing");
    if (truncated && (!page.token || !*page.token))
        return fail(error, CKPT_ERROR_IO, "the listing is cut short, with no token for the rest");

    g_autofree Entry *entries = g_new(Entry, items->len + 1);
    for (guint i = 0; i < items->len; i++) {
        ListedItem *item = &g_array_index(items, ListedItem, i);
        /* A common prefix in a recursive listing would pass for an empty folder. */
        if (!make_entry(&page, item, prefix, &entries[i]) ||
            (is_deep && (!item->size || !item->key)))
            return fail(error, CKPT_ERROR_IO, "the listing has a broken key, size, time or ETag");
    }
    for (guint i = 0; i < items->len; i++)
        add(g_array_index(items, ListedItem, i).key, &entries[i], data);
    *next = truncated ? g_strdup(page.token) : NULL;
    return true;
}

static void add_entry(G_GNUC_UNUSED const char *key, const Entry *entry, void *listing)
{
    listing_add(listing, entry);
}

bool s3_listing_parse(const char *xml, size_t len, const char *prefix, Listing *listing,
                      char **next, GError **error)
{
    return parse(xml, len, prefix, false, add_entry, listing, next, error);
}

bool s3_listing_parse_deep(const char *xml, size_t len, const char *prefix, S3KeyVisitor add,
                           void *data, char **next, GError **error)
{
    return parse(xml, len, prefix, true, add, data, next, error);
}
