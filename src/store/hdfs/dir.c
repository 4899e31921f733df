#include "store/hdfs/dir.h"

#include "base/text.h"
#include "store/hdfs/blob.h"
#include "store/hdfs/reply.h"

#define ENTRY_LIMIT 500000

typedef struct {
    Dir base;
    Cluster *cluster;
    char *path;
    bool is_top;
    _Atomic uint32_t mode; /* Of the top; 0 until the namenode has told it. */
} HdfsDir;

typedef struct {
    HdfsDir *dir;
    Listing *listing;
    GHashTable *lasts; /* The last name of each page, to notice a server that goes in circles. */
    const char *after; /* The name to go on from; NULL before the first page and after the last. */
} Pager;

static json_object *ask_for_page(const Pager *pager, Attempt *attempt, GError **error)
{
    Cluster *cluster = pager->dir->cluster;
    g_autofree char *after = http_escape(pager->after ? pager->after : "", NULL);
    g_autofree char *query =
        g_strconcat("op=LISTSTATUS_BATCH", *after ? "&startAfter=" : "", after, NULL);
    NamenodeRequest request = {.method = "GET", .path = pager->dir->path, .query = query};
    if (!cluster->lacks_batches) {
        g_autoptr(GError) failure = NULL;
        json_object *answer = cluster_ask(cluster, &request, attempt, &failure);
        if (!error_is(failure, CKPT_ERROR_USAGE)) {
            if (!answer)
                error_propagate(error, &failure);
            return answer;
        }
    }
    request.query = "op=LISTSTATUS";
    json_object *answer = cluster_ask(cluster, &request, attempt, error);
    if (answer)
        cluster->lacks_batches = true;
    return answer;
}

/* No listing has it. After a failure, the next listing asks again. */
static void learn_top_mode(HdfsDir *dir, Attempt attempt)
{
    NamenodeRequest request = {.method = "GET", .path = dir->path, .query = "op=GETFILESTATUS"};
    g_autoptr(json_object) answer = cluster_ask(dir->cluster, &request, &attempt, NULL);
    FileStatus status;
    if (answer &&
        webhdfs_parse_status(json_member(answer, "FileStatus", json_type_object), &status, NULL))
        dir->mode = status.entry.mode ? status.entry.mode : 0755;
}

uint32_t hdfs_top_mode(const Dir *top)
{
    uint32_t mode = ((const HdfsDir *)top)->mode;
    return mode ? mode : 0700;
}

static bool next_page(Attempt *attempt, void *data, GError **error)
{
    Pager *pager = data;
    g_autoptr(json_object) answer = ask_for_page(pager, attempt, error);
    if (!answer)
        return false;
    const char *last;
    if (!webhdfs_parse_listing(answer, "", pager->listing, &last, error))
        return false;
    if (last && g_hash_table_contains(pager->lasts, last)) {
        attempt->permanent = true;
        return fail(error, CKPT_ERROR_IO, "the server repeats a page of the listing; check it");
    }
    char *after = g_strdup(last);
    if (after)
        g_hash_table_add(pager->lasts, after);
    pager->after = after;
    if (pager->dir->is_top && !pager->dir->mode)
        learn_top_mode(pager->dir, *attempt);
    return true;
}

static Listing *hdfs_list(Dir *self, GError **error)
{
    g_autoptr(Listing) listing = listing_new();
    g_autoptr(GHashTable) lasts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Pager pager = {.dir = (HdfsDir *)self, .listing = listing, .lasts = lasts};
    RetryPolicy policy = {.timeout = pager.dir->cluster->timeout};
    do {
        if (!retry_run(self->name, &policy, next_page, &pager, error))
            return NULL;
        /* Not LIMIT, which as a permanent error would let a run be judged without this folder. */
        if (listing->array->len + g_hash_table_size(lasts) > ENTRY_LIMIT)
            return fail_null(error, CKPT_ERROR_IO, "%s: lists more than %d names; split it up",
                             self->name, ENTRY_LIMIT);
    } while (pager.after);
    return listing_finish(g_steal_pointer(&listing));
}

static Dir *hdfs_open_dir(Dir *self, const Entry *entry)
{
    const HdfsDir *parent = (HdfsDir *)self;
    HdfsDir *dir = dir_new_child(sizeof *dir, self, entry->name);
    dir->cluster = cluster_ref(parent->cluster);
    dir->path = g_build_path("/", parent->path, entry->name, NULL);
    return &dir->base;
}

static Blob *hdfs_open_blob(Dir *self, const Entry *entry, G_GNUC_UNUSED GError **error)
{
    const HdfsDir *dir = (HdfsDir *)self;
    g_autofree char *path = g_build_path("/", dir->path, entry->name, NULL);
    return webhdfs_blob_new(dir->cluster, self, path, entry);
}

static void hdfs_dir_destroy(Dir *self)
{
    cluster_unref(((HdfsDir *)self)->cluster);
    g_free(((HdfsDir *)self)->path);
}

static bool probe(HdfsDir *dir, const StoreOptions *options, GError **error)
{
    g_autoptr(Listing) listing = listing_new();
    g_autoptr(GHashTable) lasts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Pager pager = {.dir = dir, .listing = listing, .lasts = lasts};
    const GPtrArray *origins = dir->cluster->namenodes->origins;
    StoreProbe first = {next_page, &pager, origins->len, origins->pdata[0],
                        .remedy = "the address, HADOOP_CONF_DIR"};
    return store_probe(&dir->base, options, &first, error);
}

static Dir *open_top(Cluster *cluster, const char *name, const char *path,
                     const StoreOptions *options, GError **error)
{
    static const DirOps ops = {.list = hdfs_list,
                               .open_dir = hdfs_open_dir,
                               .open_blob = hdfs_open_blob,
                               .destroy = hdfs_dir_destroy};
    g_autofree char *id =
        g_strconcat("webhdfs ", (const char *)cluster->namenodes->origins->pdata[0], path, NULL);
    HdfsDir *dir = dir_new(sizeof *dir, &ops, name, id);
    g_autoptr(Dir) owner = &dir->base;
    dir->cluster = cluster_ref(cluster);
    dir->path = g_strdup(path);
    dir->is_top = true;
    return probe(dir, options, error) ? g_steal_pointer(&owner) : NULL;
}

Dir *hdfs_open(const char *scheme, const char *location, const StoreOptions *options,
               GError **error)
{
    static Pattern secret = {.source = "^[^/@]*:[^/]*@|^[^/]*\\?|[?&](delegation|user\\.name)="};
    if (pattern_matches(&secret, location))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s:// sources take no password and no query; use HADOOP_USER_NAME, "
                         "HADOOP_TOKEN_FILE_LOCATION or kinit",
                         scheme);
    g_autofree char *authority = g_strndup(location, strcspn(location, "/"));
    const char *rest = location + strlen(authority);
    g_autofree char *path = g_canonicalize_filename(rest + strspn(rest, "/"), "/");
    const char *at = strrchr(authority, '@'), *hosts = at ? at + 1 : authority;
    g_autofree char *user = at && at > authority ? g_strndup(authority, at - authority) : NULL;
    g_autofree char *name = g_strconcat(scheme, "://", hosts, path, NULL);

    Namenodes *namenodes = namenodes_find(hdfs_scheme(scheme), hosts, error);
    g_autoptr(Cluster) cluster =
        namenodes ? cluster_new(namenodes, user, options->timeout, error) : NULL;
    if (!cluster) {
        g_prefix_error(error, "%s: ", name);
        return NULL;
    }
    return open_top(cluster, name, path, options, error);
}

Cluster *webhdfs_locate(Dir *dir, const char **path)
{
    *path = ((HdfsDir *)dir)->path;
    return ((HdfsDir *)dir)->cluster;
}
