/*
 * A transfer that breaks leaves a short file, so a file is written as ".ckptfs-OWNER._COPYING_"
 * beside its place, measured, and renamed. The upload id is that name. The owner tag is kept in the
 * extended attribute user.ckptfs, where the cluster allows it.
 */
#include "store/hdfs/upload.h"

#include "base/path.h"
#include "base/text.h"
#include "store/hdfs/dir.h"
#include "store/hdfs/reply.h"
#include "store/hdfs/umask.h"

#include <inttypes.h>

#define OWNER_ATTRIBUTE "user.ckptfs"
#define TEMPORARY_PREFIX ".ckptfs-"
#define TEMPORARY_SUFFIX "._COPYING_"

typedef struct {
    Target base;
    Cluster *cluster;
    const char *path;
    _Atomic uint32_t allowed; /* The bits that the umask leaves, and the owner's; 0 until known. */
} HdfsTarget;

/* Sending again does not help against a quota, or a name that HDFS refuses. */
static void judge(Attempt *attempt, const GError *failure)
{
    static Pattern lasting = {
        .source = "^(?:\\w*Quota\\w*Exceeded|InvalidPath|FileAlreadyExists|PathComponentTooLong|"
                  "MaxDirectoryItemsExceeded)Exception"};
    attempt->permanent |= pattern_matches(&lasting, failure->message);
}

typedef struct {
    HdfsTarget *target;
    NamenodeRequest request;
    bool is_optional; /* Any answer but an outage is final. */
    HttpReply *reply;
} Query;

static bool query_step(Attempt *attempt, void *data, GError **error)
{
    static Pattern refusal = {.source = "xattr|attributes"};
    Query *query = data;
    g_autoptr(GError) failure = NULL;
    query->reply = cluster_send(query->target->cluster, &query->request, attempt, &failure);
    if (query->reply) {
        target_note_date(&query->target->base, query->reply);
        return true;
    }
    judge(attempt, failure);
    attempt->permanent |= query->is_optional && pattern_matches(&refusal, failure->message);
    return error_propagate(error, &failure);
}

static HttpReply *ask(HdfsTarget *target, const char *method, const char *path, const char *op,
                      GError **error)
{
    g_autofree char *absolute = g_build_path("/", target->path, path, NULL);
    Query query = {.target = target,
                   .request = {.method = method, .path = absolute, .query = op},
                   .is_optional = strstr(op, "XATTR&") || strstr(op, "XATTRS&")};
    target_retry(&target->base, path, query_step, &query, error);
    return query.reply;
}

static bool get_status(HdfsTarget *target, const char *path, ObjectInfo *stored, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(HttpReply) reply = ask(target, "GET", path, "op=GETFILESTATUS", &failure);
    if (!reply)
        return error_is(failure, CKPT_ERROR_STALE) || error_propagate(error, &failure);
    g_autoptr(json_object) answer = webhdfs_json(reply, error);
    FileStatus status;
    if (!answer ||
        !webhdfs_parse_status(json_member(answer, "FileStatus", json_type_object), &status, error))
        return false;
    *stored = (ObjectInfo){.version = g_strdup(status.entry.version ? status.entry.version : ""),
                           .size = status.entry.size,
                           .mtime = status.entry.mtime,
                           .mode = status.entry.mode};
    return true;
}

/* Leaves *reply NULL if the cluster keeps no such attributes. */
static bool ask_of_owner(HdfsTarget *target, const char *method, const char *path, const char *op,
                         HttpReply **reply, GError **error)
{
    g_autoptr(GError) failure = NULL;
    *reply = ask(target, method, path, op, &failure);
    return !error_is(failure, CKPT_ERROR_IO) || error_propagate(error, &failure);
}

static bool hdfs_stat(Target *self, const char *path, ObjectInfo *stored, GError **error)
{
    HdfsTarget *target = (HdfsTarget *)self;
    g_autoptr(HttpReply) reply = NULL;
    if (!get_status(target, path, stored, error) ||
        (stored->version &&
         !ask_of_owner(target, "GET", path, "op=GETXATTRS&encoding=text", &reply, error)))
        return false;
    g_autoptr(json_object) answer = reply ? webhdfs_json(reply, NULL) : NULL;
    json_object *attributes = json_member(answer, "XAttrs", json_type_array);
    for (size_t i = 0; attributes && i < json_object_array_length(attributes); i++) {
        json_object *attribute = json_object_array_get_idx(attributes, i);
        const char *value = json_text(attribute, "value");
        if (g_strcmp0(json_text(attribute, "name"), OWNER_ATTRIBUTE) == 0 && value &&
            !stored->owner_tag)
            stored->owner_tag = g_strstrip(g_strdelimit(g_strdup(value), "\"", ' '));
    }
    return true;
}

static bool umask_step(Attempt *attempt, void *data, GError **error)
{
    HdfsTarget *target = data;
    uint32_t mask;
    if (!cluster_find_umask(target->cluster, &mask, attempt, error))
        return false;
    target->allowed = (~mask & 0777) | 0700;
    return true;
}

/* Left to CREATE or to one MKDIRS, a missing folder would get the mode of the one above it. */
static bool make_folder(HdfsTarget *target, const Put *put, const char *folder, GError **error)
{
    g_auto(ObjectInfo) present = {0};
    if (!*folder)
        return true;
    if (!get_status(target, folder, &present, error) || present.version)
        return present.version != NULL;
    g_autofree char *above = path_parent(folder);
    uint32_t local = put->folder_mode ? put->folder_mode(folder, put->data) : 0;
    g_autofree char *op = g_strdup_printf("op=MKDIRS&permission=%o",
                                          ((local ? local : 0777) | 0700) & target->allowed);
    g_autoptr(HttpReply) reply =
        make_folder(target, put, above, error) ? ask(target, "PUT", folder, op, error) : NULL;
    return reply != NULL;
}

static uint32_t file_mode(const HdfsTarget *target, const Put *put)
{
    return (put->mode ? put->mode : 0666) & target->allowed;
}

typedef struct {
    HdfsTarget *target;
    const Put *put;
    const char *temporary;
    char *excluded; /* From datanode_exclusion(), or NULL. */
} Creation;

static bool send_to_datanode(Creation *creation, const char *url, Attempt *attempt, GError **error)
{
    g_autoptr(GPtrArray) headers = g_ptr_array_new();
    g_ptr_array_add(headers, "content-type: application/octet-stream");
    g_ptr_array_add(headers, "x-xsrf-header: ckptfs");
    /* A gateway redirects to itself, and may want the ticket again. */
    const char *token = strstr(url, "delegation=");
    HttpRequest request = {.method = "PUT",
                           .url = url,
                           .headers = headers,
                           .content = &(HttpContent){creation->put->content, creation->put->sent},
                           .negotiate = !token && !strstr(url, "user.name=")};
    target_extend_timeout(&creation->target->base, attempt);
    bool is_sent = datanode_send(creation->target->cluster, &request, attempt, error);
    if (!is_sent && attempt->unreachable)
        creation->excluded = datanode_exclusion(url);
    return is_sent;
}

static bool create_step(Attempt *attempt, void *data, GError **error)
{
    Creation *creation = data;
    g_autofree char *excluded = g_steal_pointer(&creation->excluded);
    /* Its owner must be able to write it until it has its tag. */
    g_autofree char *query = g_strdup_printf("op=CREATE&overwrite=true&permission=%o%s",
                                             file_mode(creation->target, creation->put) | 0600,
                                             excluded ? excluded : "");
    g_autofree char *path = g_build_path("/", creation->target->path, creation->temporary, NULL);
    g_autofree char *url = NULL;
    NamenodeRequest request = {.method = "PUT", .path = path, .query = query, .datanode = &url};
    g_autoptr(GError) failure = NULL;
    g_autoptr(HttpReply) reply =
        cluster_send(creation->target->cluster, &request, attempt, &failure);
    if (reply && !url)
        return fail(error, CKPT_ERROR_IO, "the namenode names no datanode to write to");
    if (reply && send_to_datanode(creation, url, attempt, &failure))
        return true;
    judge(attempt, failure);
    return error_propagate(error, &failure);
}

static bool create(HdfsTarget *target, const Put *put, const char *temporary, ObjectInfo *stored,
                   GError **error)
{
    Creation creation = {.target = target, .put = put, .temporary = temporary};
    target_begin_transfer(&target->base);
    bool created = target_retry(&target->base, put->path, create_step, &creation, error);
    target_end_transfer(&target->base);
    g_free(creation.excluded);

    g_autofree char *op =
        g_strconcat("op=SETXATTR&flag=CREATE&xattr.name=" OWNER_ATTRIBUTE "&xattr.value=%22",
                    put->owner_tag, "%22", NULL);
    g_autoptr(HttpReply) marked = NULL;
    if (!created || !ask_of_owner(target, "PUT", temporary, op, &marked, error) ||
        !get_status(target, temporary, stored, error))
        return false;
    return (stored->version && stored->size == put->content->size) ||
           fail(error, CKPT_ERROR_IO, "%s/%s: %" PRIu64 " of %" PRIu64 " bytes arrived",
                target->base.top->name, put->path, stored->size, put->content->size);
}

static bool hdfs_remove(Target *self, const char *path, GError **error)
{
    g_autoptr(HttpReply) reply = ask((HdfsTarget *)self, "DELETE", path, "op=DELETE", error);
    return reply != NULL;
}

/* The namenode may refuse without an error, and then *is_done is false. */
static bool rename_file(HdfsTarget *target, const char *from, const char *to, bool overwrites,
                        bool *is_done, GError **error)
{
    g_autofree char *absolute = g_build_path("/", target->path, to, NULL);
    g_autofree char *destination = http_escape(absolute, "/");
    g_autofree char *op = g_strconcat("op=RENAME&destination=", destination,
                                      overwrites ? "&renameoptions=OVERWRITE" : NULL, NULL);
    g_autoptr(HttpReply) reply = ask(target, "PUT", from, op, error);
    g_autoptr(json_object) answer = reply ? webhdfs_json(reply, NULL) : NULL;
    json_object *result = json_member(answer, "boolean", json_type_boolean);
    *is_done =
        result ? json_object_get_boolean(result) : reply && overwrites && reply->body->len == 0;
    return reply != NULL;
}

static bool set_mode(HdfsTarget *target, const char *path, uint32_t mode, GError **error)
{
    g_autofree char *op = g_strdup_printf("op=SETPERMISSION&permission=%o", mode);
    g_autoptr(HttpReply) reply = ask(target, "PUT", path, op, error);
    return reply != NULL;
}

/* A file that leaves a private folder must keep out by itself whom that folder did. */
static bool keep_private(HdfsTarget *target, const Put *put, uint32_t mode, GError **error)
{
    uint32_t kept = mode;
    g_autofree char *folder = path_parent(put->path);
    while (!path_within(put->keep_as, folder)) {
        g_auto(ObjectInfo) status = {0};
        if (!get_status(target, folder, &status, error))
            return false;
        kept &= 0700 | (status.mode & 010 ? 070 : 0) | (status.mode & 01 ? 07 : 0);
        g_autofree char *below = folder;
        folder = path_parent(below);
    }
    return kept == mode || set_mode(target, put->path, kept, error);
}

static bool move_aside(HdfsTarget *target, const Put *put, uint32_t mode, GError **error)
{
    g_autofree char *folder = path_parent(put->keep_as);
    bool is_done;
    if (!make_folder(target, put, folder, error) || !keep_private(target, put, mode, error) ||
        !rename_file(target, put->path, put->keep_as, false, &is_done, error))
        return false;
    if (!is_done && (!target_remove(&target->base, put->keep_as, error) ||
                     !rename_file(target, put->path, put->keep_as, false, &is_done, error)))
        return false;
    return is_done || fail(error, CKPT_ERROR_STALE, "%s/%s: changed during the upload",
                           target->base.top->name, put->path);
}

/* A plain rename refuses to replace a file, but one that replaces cannot be given a version. */
static bool move_into_place(HdfsTarget *target, const Put *put, const char *temporary,
                            GError **error)
{
    const char *top = target->base.top->name;
    g_auto(ObjectInfo) present = {0};
    if (!get_status(target, put->path, &present, error))
        return false;
    if (g_strcmp0(present.version, put->replaces) != 0)
        return fail(error, CKPT_ERROR_STALE, "%s/%s: changed during the upload", top, put->path);
    bool overwrites = put->replaces && !put->keep_as, is_done;
    if ((put->keep_as && !move_aside(target, put, present.mode, error)) ||
        !rename_file(target, temporary, put->path, overwrites, &is_done, error))
        return false;
    if (!is_done && overwrites && put->allows_gap &&
        (!target_remove(&target->base, put->path, error) ||
         !rename_file(target, temporary, put->path, false, &is_done, error)))
        return false;
    if (!is_done && overwrites)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s/%s: this gateway cannot replace a file; remove the earlier upload, or "
                    "mount the namenode itself",
                    top, put->path);
    return is_done ||
           fail(error, CKPT_ERROR_STALE, "%s/%s: appeared during the upload", top, put->path);
}

static char *beside(const char *path, const char *name)
{
    const char *slash = strrchr(path, '/');
    return g_strdup_printf("%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
}

static bool hdfs_put(Target *self, const Put *put, ObjectInfo *stored, GError **error)
{
    HdfsTarget *target = (HdfsTarget *)self;
    g_autofree char *name = g_strconcat(TEMPORARY_PREFIX, put->owner_tag, TEMPORARY_SUFFIX, NULL);
    g_autofree char *temporary = beside(put->path, name);
    g_autofree char *folder = path_parent(put->path);
    if (!target->allowed && !target_retry(self, put->path, umask_step, target, error))
        return false;
    uint32_t mode = file_mode(target, put);
    return target_abort_resumed(self, put, error) && make_folder(target, put, folder, error) &&
           put->keep_upload_id(name, put->data, error) &&
           create(target, put, temporary, stored, error) &&
           ((mode & 0600) == 0600 || set_mode(target, temporary, mode | 0400, error)) &&
           move_into_place(target, put, temporary, error);
}

static bool hdfs_abort(Target *self, const char *path, const char *upload_id, GError **error)
{
    /* Any other id is from a mount that uploaded to another kind of store. */
    if (!g_str_has_prefix(upload_id, TEMPORARY_PREFIX) ||
        !g_str_has_suffix(upload_id, TEMPORARY_SUFFIX) || strchr(upload_id, '/'))
        return true;
    g_autofree char *temporary = beside(path, upload_id);
    return target_remove(self, temporary, error);
}

/* Names come in order, so a batch from just before `start` has those that begin with it. */
static bool list_batch(HdfsTarget *target, const char *folder, const char *start, Listing *listing,
                       char **after, GError **error)
{
    g_autofree char *from = g_steal_pointer(after), *encoded = http_escape(from, NULL);
    g_autofree char *op =
        g_strconcat("op=LISTSTATUS_BATCH", *from ? "&startAfter=" : "", encoded, NULL);
    g_autoptr(GError) failure = NULL;
    g_autoptr(HttpReply) reply =
        target->cluster->lacks_batches ? NULL : ask(target, "GET", folder, op, &failure);
    if (!reply && (!failure || error_is(failure, CKPT_ERROR_USAGE))) {
        g_clear_error(&failure);
        reply = ask(target, "GET", folder, "op=LISTSTATUS", &failure);
    }
    if (!reply)
        return error_is(failure, CKPT_ERROR_STALE) || error_propagate(error, &failure);
    g_autoptr(json_object) answer = webhdfs_json(reply, NULL);
    const char *last;
    g_clear_error(&failure);
    if (!webhdfs_parse_listing(answer, start, listing, &last, &failure))
        return error_is(failure, CKPT_ERROR_STALE) || error_propagate(error, &failure);
    /* The namenode's order is not strcmp()'s beyond ASCII. */
    bool is_past = !last || (g_str_is_ascii(last) && g_str_is_ascii(start) &&
                             strncmp(last, start, strlen(start)) > 0);
    if (!is_past && !g_str_equal(last, from))
        *after = g_strdup(last);
    return true;
}

static Listing *hdfs_list_start(Target *self, const char *folder, const char *start, GError **error)
{
    g_autoptr(Listing) listing = listing_new();
    char *after = g_strndup(start, *start && g_str_is_ascii(start) ? strlen(start) - 1 : 0);
    while (after)
        if (!list_batch((HdfsTarget *)self, folder, start, listing, &after, error))
            return NULL;
    return listing_finish(g_steal_pointer(&listing));
}

Target *hdfs_target_new(Dir *top)
{
    static const TargetOps ops = {.stat = hdfs_stat,
                                  .put = hdfs_put,
                                  .abort = hdfs_abort,
                                  .list = hdfs_list_start,
                                  .remove = hdfs_remove,
                                  .has_modes = true};
    const char *path;
    Cluster *cluster = webhdfs_locate(top, &path);
    HdfsTarget *target = target_new(sizeof *target, &ops, top, cluster->timeout);
    target->cluster = cluster;
    target->path = path;
    return &target->base;
}
