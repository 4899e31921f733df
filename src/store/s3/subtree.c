#include "store/s3/subtree.h"

#include "store/s3/bucket.h"
#include "store/s3/dir.h"
#include "store/s3/listing.h"

/* Bounds the memory. A page may go past it once over, which only very deep keys do. */
#define ENOUGH_FOLDERS 5000

typedef struct {
    S3Bucket *bucket;
    const char *prefix;
    char *start_after, *token;
    GHashTable *folders;
    char *last_key;
    bool is_unsorted, is_too_deep;
} Scan;

static void scan_clear(Scan *scan)
{
    g_free(scan->start_after);
    g_free(scan->token);
    g_free(scan->last_key);
    g_clear_pointer(&scan->folders, g_hash_table_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scan, scan_clear)

static Listing *add_folder(Scan *scan, const char *path)
{
    Listing *listing = listing_new();
    g_hash_table_insert(scan->folders, g_strdup(path), listing);
    scan->is_too_deep |= g_hash_table_size(scan->folders) > 2 * ENOUGH_FOLDERS;
    return listing;
}

static void add_key(const char *key, const Entry *entry, void *data)
{
    Scan *scan = data;
    scan->is_unsorted |= g_strcmp0(key, scan->last_key) <= 0;
    g_free(scan->last_key);
    scan->last_key = g_strdup(key);
    Listing *folder = g_hash_table_lookup(scan->folders, "");
    const char *rest = key;
    for (const char *slash; !scan->is_too_deep && (slash = strchr(rest, '/')); rest = slash + 1) {
        g_autofree char *path = g_strndup(key, (size_t)(slash + 1 - key));
        Listing *child = g_hash_table_lookup(scan->folders, path);
        if (!child) {
            g_autofree char *name = g_strndup(rest, (size_t)(slash - rest));
            listing_add(folder, &(Entry){.name = name, .kind = ENTRY_DIR});
            child = add_folder(scan, path);
        }
        folder = child;
    }
    /* Nothing is left of a folder's own marker. */
    Entry own = *entry;
    own.name += MIN((size_t)(rest - key), strlen(own.name));
    listing_add(folder, &own);
}

static bool next_page(Attempt *attempt, void *data, GError **error)
{
    Scan *scan = data;
    g_autofree char *query = s3_listing_deep_query(scan->prefix, scan->token, scan->start_after);
    S3Request request = {.method = "GET", .query = query};
    g_autoptr(HttpReply) reply = s3_send(scan->bucket, &request, attempt, error);
    char *next = NULL;
    /* Whoever needs one of the folders lists it by itself, and tries again then. */
    attempt->permanent = true;
    if (!reply || !s3_listing_parse_deep(reply->body->str, reply->body->len, scan->prefix, add_key,
                                         scan, &next, error))
        return false;
    g_free(scan->token);
    scan->token = next;
    return true;
}

GHashTable *s3_list_subtree(Dir *dir, SubtreeRange *range, GError **error)
{
    g_auto(Scan) scan = {.folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                                          (GDestroyNotify)listing_unref)};
    scan.bucket = s3_locate(dir, &scan.prefix);
    scan.start_after = *range->from ? g_strconcat(scan.prefix, range->from, NULL) : NULL;
    add_folder(&scan, "");
    RetryPolicy policy = {.timeout = scan.bucket->timeout};
    range->pages = 0;
    do {
        range->pages++;
        if (!retry_run(dir->name, &policy, next_page, &scan, error))
            return NULL;
    } while (scan.token && range->pages < range->max_pages &&
             g_get_monotonic_time() < range->deadline &&
             g_hash_table_size(scan.folders) < ENOUGH_FOLDERS);
    range->is_whole = !scan.token && !scan.start_after;
    /* Only in sorted keys does a folder end where the next begins. */
    if (scan.is_too_deep || (!range->is_whole && scan.is_unsorted) ||
        (scan.token && !scan.last_key))
        return fail_null(error, CKPT_ERROR_UNSUPPORTED, "%s: its keys are unsorted or too deep",
                         dir->name);
    GHashTableIter each;
    void *path, *listing;
    g_hash_table_iter_init(&each, scan.folders);
    while (g_hash_table_iter_next(&each, &path, &listing))
        if ((scan.start_after && strcmp(path, range->from) <= 0) ||
            (scan.token && g_str_has_prefix(scan.last_key, path)))
            g_hash_table_iter_remove(&each);
        else
            listing_finish(listing);
    return g_steal_pointer(&scan.folders);
}
