#include "store/s3/dir.h"

#include "store/s3/blob.h"
#include "store/s3/bucket.h"
#include "store/s3/listing.h"

#define PAGE_LIMIT 10000
#define ENTRY_LIMIT 500000

typedef struct {
    Dir base;
    S3Bucket *bucket;
    char *prefix; /* Empty, or ending with a slash. */
    bool was_empty;
} S3Dir;

static Blob *s3_open_blob(Dir *self, const Entry *entry, G_GNUC_UNUSED GError **error)
{
    const S3Dir *dir = (S3Dir *)self;
    return s3_blob_new(dir->bucket, self, dir->prefix, entry);
}

typedef struct {
    S3Dir *dir;
    int page_keys;
    Listing *listing;
    GHashTable *tokens; /* All so far, to notice a server that goes round in circles. */
    bool has_no_key;    /* The last page had none, not even the folder's own. */
    const char *token;  /* Of the page to get next; NULL before the first and after the last. */
} Pager;

static bool next_page(Attempt *attempt, void *data, GError **error)
{
    Pager *pager = data;
    g_autofree char *query = s3_listing_query(pager->dir->prefix, pager->token, pager->page_keys);
    S3Request request = {.method = "GET", .query = query};
    g_autoptr(HttpReply) reply = s3_send(pager->dir->bucket, &request, attempt, error);
    char *next = NULL;
    if (!reply || !s3_listing_parse(reply->body->str, reply->body->len, pager->dir->prefix,
                                    pager->listing, &next, error))
        return false;
    pager->token = next;
    pager->has_no_key = !strstr(reply->body->str, "Key>") && pager->listing->array->len == 0;
    if (next && !g_hash_table_add(pager->tokens, next)) {
        attempt->permanent = true;
        return fail(error, CKPT_ERROR_IO, "the server repeats a page of the listing; check it");
    }
    return true;
}

static Listing *s3_list(Dir *self, GError **error)
{
    g_autoptr(Listing) listing = listing_new();
    g_autoptr(GHashTable) tokens = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Pager pager = {
        .dir = (S3Dir *)self, .page_keys = S3_PAGE_KEYS, .listing = listing, .tokens = tokens};
    RetryPolicy policy = {.timeout = pager.dir->bucket->timeout};
    do {
        if (!retry_run(self->name, &policy, next_page, &pager, error))
            return NULL;
        /* Not LIMIT, which as a permanent error would let a run be judged without this folder. */
        if (listing->array->len > ENTRY_LIMIT || g_hash_table_size(tokens) > PAGE_LIMIT)
            return fail_null(error, CKPT_ERROR_IO,
                             "%s: lists more than %d names or %d pages; mount a narrower prefix",
                             self->name, ENTRY_LIMIT, PAGE_LIMIT);
    } while (pager.token);
    return listing_finish(g_steal_pointer(&listing));
}

static Dir *s3_open_dir(Dir *self, const Entry *entry)
{
    S3Dir *parent = (S3Dir *)self;
    S3Dir *dir = dir_new_child(sizeof *dir, self, entry->name);
    dir->bucket = s3_bucket_ref(parent->bucket);
    dir->prefix = g_strconcat(parent->prefix, entry->name, "/", NULL);
    return &dir->base;
}

static void s3_dir_destroy(Dir *self)
{
    s3_bucket_unref(((S3Dir *)self)->bucket);
    g_free(((S3Dir *)self)->prefix);
}

static bool probe(S3Dir *dir, const StoreOptions *options, GError **error)
{
    g_autoptr(Listing) listing = listing_new();
    g_autoptr(GHashTable) tokens = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Pager pager = {.dir = dir, .page_keys = 1, .listing = listing, .tokens = tokens};
    g_autoptr(AwsEndpoint) at = s3_bucket_address(dir->bucket, dir->bucket->region);
    g_autofree char *address = g_strconcat(at->scheme, "://", at->authority, NULL);
    StoreProbe first = {next_page, &pager, 1, address, .remedy = "--s3-endpoint, any proxy"};
    if (!store_probe(&dir->base, options, &first, error))
        return false;
    dir->was_empty = *dir->prefix && pager.has_no_key && !pager.token;
    return true;
}

Dir *s3_open(const char *scheme, const char *location, const StoreOptions *options, GError **error)
{
    static const DirOps ops = {.list = s3_list,
                               .open_dir = s3_open_dir,
                               .open_blob = s3_open_blob,
                               .destroy = s3_dir_destroy};
    g_autoptr(S3Source) source = s3_source_parse(location, error);
    if (!source)
        return NULL;
    const char *path = source->path;
    g_autofree char *name = g_strconcat(scheme, "://", source->bucket, path, NULL);
    S3Bucket *bucket = s3_bucket_new(source, options, error);
    if (!bucket) {
        g_prefix_error(error, "%s: ", name);
        return NULL;
    }
    g_autofree char *id = g_strconcat(bucket->id, path, NULL);
    S3Dir *dir = dir_new(sizeof *dir, &ops, name, id);
    g_autoptr(Dir) owner = &dir->base;
    dir->bucket = bucket;
    dir->prefix = *path ? g_strconcat(path + 1, "/", NULL) : g_strdup("");
    return probe(dir, options, error) ? g_steal_pointer(&owner) : NULL;
}

S3Bucket *s3_locate(Dir *dir, const char **prefix)
{
    *prefix = ((S3Dir *)dir)->prefix;
    return ((S3Dir *)dir)->bucket;
}

bool s3_prefix_was_empty(const Dir *top)
{
    return top->ops->list == s3_list && ((const S3Dir *)top)->was_empty;
}

bool s3_is_dir(const Dir *dir)
{
    return dir->ops->list == s3_list;
}
