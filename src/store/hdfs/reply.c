/*
 *   {"RemoteException": {"exception": "StandbyException", "message": "..." or null}}
 *   {"pathSuffix": NAME, "type": "FILE", "length": N, "modificationTime": MS, "fileId": N,
 *    "permission": "644"}
 *   LISTSTATUS         {"FileStatuses": {"FileStatus": [STATUS...]}}
 *   LISTSTATUS_BATCH   {"DirectoryListing": {"partialListing": THE SAME, "remainingEntries": N}}
 *
 * The HTTP status says little: a namenode sends most exceptions as 403, and HttpFS as 500.
 */
#include "store/hdfs/reply.h"

#include "base/text.h"

#include <inttypes.h>

#define MESSAGE_LIMIT 300
#define NANOS_PER_MILLI 1000000

typedef enum { CAUSE_OTHER, CAUSE_MISSING, CAUSE_TOKEN, CAUSE_ACCESS } Cause;

/* "NAME: MESSAGE", or NULL if the body is no exception. */
static char *exception_text(const HttpReply *reply)
{
    g_autoptr(json_object) body = webhdfs_json(reply, NULL);
    json_object *exception = json_member(body, "RemoteException", json_type_object);
    const char *name = json_text(exception, "exception");
    const char *message = json_text(exception, "message");
    if (!name)
        return NULL;
    char *text = g_strjoin(": ", name, message, NULL);
    text[strcspn(text, "\r\n")] = '\0'; /* A stack trace may follow. */
    return text;
}

/* A token that a standby cannot check comes back inside a SecurityException. */
static Cause cause_of(const char *text)
{
    static struct {
        Pattern pattern;
        Cause cause;
    } causes[] = {
        {{.source = "^(FileNotFound|ParentNotDirectory)Exception"}, CAUSE_MISSING},
        {{.source = "^AccessControlException.*\\(is not a directory\\)"}, CAUSE_MISSING},
        {{.source = "^(SecurityException|InvalidToken|AuthenticationException).*"
                    "(Standby|Retriable)Exception"},
         CAUSE_OTHER},
        {{.source = "^((Security|Authentication)Exception.*)?InvalidToken"}, CAUSE_TOKEN},
        {{.source = "^(AccessControl|Authorization|Authentication|Security)Exception"},
         CAUSE_ACCESS},
        /* HttpFS passes this one on without its class. */
        {{.source = "^RemoteException: .*not allowed to impersonate"}, CAUSE_ACCESS},
    };
    for (size_t i = 0; text && i < G_N_ELEMENTS(causes); i++)
        if (pattern_matches(&causes[i].pattern, text))
            return causes[i].cause;
    return CAUSE_OTHER;
}

static bool offers_kerberos(const HttpReply *reply)
{
    const char *challenge = http_header(reply, "www-authenticate");
    return reply->status == 401 && challenge && strcasestr(challenge, "negotiate");
}

bool webhdfs_wants_login(const HttpReply *reply)
{
    if (reply->status < 400)
        return false;
    g_autofree char *text = exception_text(reply);
    return offers_kerberos(reply) || cause_of(text) == CAUSE_TOKEN;
}

bool webhdfs_is_foreign(const HttpReply *reply)
{
    if (reply->status / 100 == 2 || http_status_is_transient(reply->status))
        return false;
    g_autofree char *text = exception_text(reply);
    return !text;
}

static bool fail_bare(const HttpReply *reply, GError **error)
{
    if (reply->status == 401 || reply->status == 403)
        return fail(error, CKPT_ERROR_DENIED,
                    "the server answered HTTP %ld; check the user and the credentials",
                    reply->status);
    return fail(error, CKPT_ERROR_IO, "the server answered HTTP %ld%s", reply->status,
                http_status_is_transient(reply->status)
                    ? ""
                    : ", and not in WebHDFS; name the namenode's HTTP port, usually 9870");
}

bool webhdfs_check(const HttpReply *reply, const char *secret, GError **error)
{
    if (reply->status / 100 == 2)
        return true;
    if (offers_kerberos(reply))
        return fail(error, CKPT_ERROR_DENIED,
                    "the cluster wants a Kerberos ticket; run kinit, or name a file with a "
                    "delegation token for it in HADOOP_TOKEN_FILE_LOCATION");
    g_autofree char *text = exception_text(reply);
    if (!text)
        return fail_bare(reply, error);
    Cause cause = cause_of(text);
    g_autoptr(GString) said = g_string_new(text);
    if (secret && *secret)
        g_string_replace(said, secret, "(hidden)", 0);
    g_string_truncate(said, MESSAGE_LIMIT);
    if (cause == CAUSE_MISSING)
        return fail(error, CKPT_ERROR_STALE, "was deleted or replaced after it was listed");
    if (cause == CAUSE_TOKEN || cause == CAUSE_ACCESS)
        return fail(error, CKPT_ERROR_DENIED,
                    "%s; check the permissions, and HADOOP_USER_NAME or the credentials",
                    said->str);
    return fail(error, reply->status == 400 ? CKPT_ERROR_USAGE : CKPT_ERROR_IO, "%s", said->str);
}

bool webhdfs_malformed(GError **error)
{
    return fail(error, CKPT_ERROR_IO, "the server's reply is not the JSON expected");
}

json_object *webhdfs_json(const HttpReply *reply, GError **error)
{
    json_object *body = json_parse("the reply", reply->body->str, reply->body->len, NULL);
    if (!body)
        webhdfs_malformed(error);
    return body;
}

/* Negative if it is missing. */
static int64_t integer(json_object *object, const char *key)
{
    json_object *member = json_member(object, key, json_type_int);
    return member ? json_object_get_int64(member) : -1;
}

bool webhdfs_parse_status(json_object *object, FileStatus *status, GError **error)
{
    const char *name = json_text(object, "pathSuffix"), *type = json_text(object, "type");
    const char *permission = json_text(object, "permission");
    int64_t size = integer(object, "length"), inode = integer(object, "fileId");
    int64_t time = integer(object, "modificationTime");
    if (!name || !type || size < 0 || !json_member(object, "modificationTime", json_type_int))
        return webhdfs_malformed(error);

    status->inode = (uint64_t)MAX(inode, 0);
    Entry *entry = &status->entry;
    *entry = (Entry){
        .name = name,
        .mode = permission ? g_ascii_strtoull(permission, NULL, 8) & 0777 : 0,
        .mtime = CLAMP(time, 0, G_MAXINT64 / NANOS_PER_MILLI) * NANOS_PER_MILLI,
    };
    if (g_str_equal(type, "FILE")) {
        g_snprintf(status->version, sizeof status->version, "%" PRIu64 "-%" PRId64 "-%" PRId64,
                   status->inode, time, size);
        entry->kind = ENTRY_FILE;
        entry->size = (uint64_t)size;
        entry->version = status->version;
    } else if (g_str_equal(type, "DIRECTORY")) {
        entry->kind = ENTRY_DIR;
    } else {
        entry->kind = ENTRY_LINK;
        entry->link = json_text(object, "symlink");
    }
    return entry->kind != ENTRY_LINK || entry->link || webhdfs_malformed(error);
}

bool webhdfs_parse_listing(json_object *answer, const char *start, Listing *listing,
                           const char **last, GError **error)
{
    json_object *batch = json_member(answer, "DirectoryListing", json_type_object);
    json_object *page = batch ? json_member(batch, "partialListing", json_type_object) : answer;
    json_object *statuses = json_member(json_member(page, "FileStatuses", json_type_object),
                                        "FileStatus", json_type_array);
    double remaining = 0;
    if (!statuses || (batch && !json_number(batch, "remainingEntries", &remaining)))
        return webhdfs_malformed(error);
    FileStatus status = {0};
    for (size_t i = 0; i < json_object_array_length(statuses); i++) {
        if (!webhdfs_parse_status(json_object_array_get_idx(statuses, i), &status, error))
            return false;
        if (!*status.entry.name) /* That is how a file lists. */
            return fail(error, CKPT_ERROR_STALE, "is a file now, and no longer a folder");
        if (g_str_has_prefix(status.entry.name, start))
            listing_add(listing, &status.entry);
    }
    *last = remaining > 0 ? status.entry.name : NULL;
    return remaining <= 0 || *last || webhdfs_malformed(error);
}

uint64_t webhdfs_inode(const Entry *entry)
{
    return g_ascii_strtoull(entry->version, NULL, 10);
}
