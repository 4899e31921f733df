/*
 * Only GET is used, since a presigned address is good for one method. No request is conditional,
 * since a server that redirects would test the condition against the wrong thing: every reply's
 * validator is checked instead.
 */
#include "store/web/request.h"

#include "base/secret.h"
#include "base/time.h"

#include <inttypes.h>
#include <limits.h>

#define REDIRECT_LIMIT 10

typedef struct {
    const Get *get;
    const char *url, *first_url;
} Hop;

/* "scheme://host:port", or NULL. */
static char *origin_of(const char *url)
{
    g_autofree char *scheme = NULL, *host = NULL;
    int port;
    if (!g_uri_split_network(url, G_URI_FLAGS_ENCODED, &scheme, &host, &port, NULL) || !*host)
        return NULL;
    g_autofree char *lower = g_ascii_strdown(host, -1);
    int usual = g_str_equal(scheme, "https") ? 443 : 80;
    return g_uri_join(G_URI_FLAGS_ENCODED, scheme, NULL, lower, port < 0 ? usual : port, "", NULL,
                      NULL);
}

/* nginx, Apache and their like make an ETag of the time and the size, which two files may share. */
static bool is_made_of_size(const char *etag, uint64_t size)
{
    g_autofree char *hex = g_strdup_printf("%" PRIx64, size);
    g_autofree char *decimal = g_strdup_printf("%" PRIu64, size);
    g_auto(GStrv) fields = g_strsplit_set(etag, "\"-:", -1);
    return g_strv_contains((const char *const *)fields, hex) ||
           g_strv_contains((const char *const *)fields, decimal);
}

/*
 * A weak ETag may outlast a change of bytes, and a time may until its second is over. A time tells
 * apart only the versions of one file, so the path that the redirects led to counts with it. Any
 * other strong ETag stands alone, since that path may hold a token that is new each time.
 */
static RemoteFileInfo read_info(const HttpReply *reply, const Hop *hop)
{
    int64_t modified = http_header_time(reply, "last-modified"),
            date = http_header_time(reply, "date");
    RemoteFileInfo info = {.size = http_whole_size(reply),
                           .mtime = time_from_seconds(modified),
                           .ranged = reply->status == 206};
    const char *etag = http_header(reply, "etag");
    bool is_strong = etag && *etag && !g_str_has_prefix(etag, "W/");
    /* A server that gives every file the time 0 says nothing by it. */
    if (!is_strong && modified <= 0)
        return info;
    int64_t now = date > 0 ? date : g_get_real_time() / G_USEC_PER_SEC;
    info.by_time = !is_strong;
    info.too_fresh = info.by_time && now <= modified;

    const char *url = is_strong && !is_made_of_size(etag, info.size) ? hop->first_url : hop->url;
    const char *host = strstr(url, "://") + strlen("://"), *path = host + strcspn(host, "/?#");
    g_autofree char *all = g_strdup_printf("%.*s\n%s\n%" PRId64, (int)strcspn(path, "?#"), path,
                                           etag ? etag : "", is_strong ? 0 : modified);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, all, -1);
    g_strlcpy(info.validator, digest, sizeof info.validator);
    return info;
}

bool remote_file_info_check(const RemoteFileInfo *listed, const RemoteFileInfo *now, GError **error)
{
    if (!*now->validator)
        return fail(error, CKPT_ERROR_IO, "the server's reply has no ETag and no Last-Modified");
    /* Under an unchanged ETag, a part that states another size is only a broken reply. */
    bool is_resized =
        now->size != SIZE_UNKNOWN && now->size != listed->size && (now->by_time || !now->ranged);
    if (is_resized || !g_str_equal(now->validator, listed->validator))
        return fail(error, CKPT_ERROR_STALE, "was replaced after it was listed; open it again");
    return true;
}

static bool hop_accept(void *data, const HttpReply *reply, GError **error)
{
    const Hop *hop = data;
    if (reply->status != 200 && (hop->get->len == 0 || reply->status < 206))
        return fail(error, CKPT_ERROR_IO, "the server answered HTTP %ld, and not with the file",
                    reply->status);
    RemoteFileInfo info = read_info(reply, hop);
    return hop->get->accept(hop->get->data, reply, &info, error);
}

static bool hop_write(void *data, const void *bytes, size_t len)
{
    const Get *get = ((Hop *)data)->get;
    return get->write(get->data, bytes, len);
}

static HttpReply *send_hop(const Resource *resource, Hop *hop, Attempt *attempt, GError **error)
{
    const Get *get = hop->get;
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(headers, g_strdup("Accept-Encoding: identity"));
    if (get->len)
        g_ptr_array_add(headers, g_strdup_printf("Range: bytes=%" PRIu64 "-%" PRIu64, get->offset,
                                                 get->offset + get->len - 1));
    g_autofree char *origin = origin_of(hop->url);
    if (resource->authorization && g_strcmp0(origin, resource->origin) == 0)
        g_ptr_array_add(headers, g_strdup(resource->authorization));
    HttpStream stream = {hop_accept, hop_write, hop};
    HttpRequest request = {.method = "GET", .url = hop->url, .headers = headers, .stream = &stream};
    return http_send(&request, attempt, error);
}

static bool check_status(const HttpReply *reply, Hop *hop, Attempt *attempt, GError **error)
{
    long status = reply->status;
    if (status / 100 == 2)
        return true;
    if (status == 416)
        return hop_accept(hop, reply, error);
    if (status == 404 || status == 410)
        return fail(error, CKPT_ERROR_STALE, "is not on the server (HTTP %ld); check the address",
                    status);
    if (status == 401 || status == 403)
        return fail(error, CKPT_ERROR_DENIED,
                    "access is denied (HTTP %ld); check the password, or sign the address afresh",
                    status);
    attempt->permanent = !http_status_is_transient(status);
    return fail(error, CKPT_ERROR_IO, "the server answered HTTP %ld%s", status,
                attempt->permanent ? "; check the address" : "");
}

/* Leaves the last address that was asked in *url. */
static bool follow(Resource *resource, char **url, const Get *get, Attempt *attempt, GError **error)
{
    for (int hops = 0; hops <= REDIRECT_LIMIT; hops++) {
        Hop hop = {get, *url, resource->url};
        g_autoptr(HttpReply) reply = send_hop(resource, &hop, attempt, error);
        if (!reply || !http_is_redirect(reply))
            return reply && check_status(reply, &hop, attempt, error);
        char *next = http_redirect(reply, *url, error);
        if (!next)
            return false;
        g_free(*url);
        *url = next;
    }
    attempt->permanent = true;
    return fail(error, CKPT_ERROR_IO, "the server redirects more than %d times; check the address",
                REDIRECT_LIMIT);
}

bool resource_get(Resource *resource, const Get *get, Attempt *attempt, GError **error)
{
    g_mutex_lock(&resource->lock);
    bool is_short = get->shortcut && resource->shortcut;
    g_autofree char *url = g_strdup(is_short ? resource->shortcut : resource->url);
    g_mutex_unlock(&resource->lock);

    g_autoptr(GError) failure = NULL;
    bool got = follow(resource, &url, get, attempt, &failure);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&resource->lock);
    g_clear_pointer(&resource->shortcut, g_free);
    if (got && !g_str_equal(url, resource->url))
        resource->shortcut = g_steal_pointer(&url);
    /* An address that a redirect gave may have expired, so the first one has the last word. */
    if (!got && is_short) {
        failure->code = CKPT_ERROR_IO;
        attempt->permanent = false;
    }
    return got || error_propagate(error, &failure);
}

static char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    g_autofree char *name = slash ? g_uri_unescape_string(slash + 1, "/") : NULL;
    bool is_usable = name && *name && !g_str_equal(name, ".") && !g_str_equal(name, "..") &&
                     strlen(name) <= NAME_MAX;
    return is_usable ? g_steal_pointer(&name) : NULL;
}

static char *basic_authorization(const char *userinfo)
{
    g_autofree char *plain = g_uri_unescape_string(userinfo, NULL);
    const char *given = plain ? plain : userinfo;
    g_autofree char *pair = g_strconcat(given, strchr(given, ':') ? "" : ":", NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));
    return g_strconcat("Authorization: Basic ", encoded, NULL);
}

/* The address is cut apart by hand, because a parser would normalize what may have been signed. */
Resource *resource_new(const char *address, double timeout, GError **error)
{
    g_autofree char *whole = http_escape(address, HTTP_URL_SYNTAX);
    whole[strcspn(whole, "#")] = '\0';
    const char *start = strstr(whole, "://") + strlen("://");
    const char *at = memrchr(start, '@', strcspn(start, "/?"));
    g_autofree char *userinfo = at ? g_strndup(start, (size_t)(at - start)) : NULL;

    g_autoptr(Resource) resource = g_atomic_rc_box_new0(Resource);
    g_mutex_init(&resource->lock);
    resource->timeout = timeout;
    resource->url = g_strdup_printf("%.*s%s", (int)(start - whole), whole, at ? at + 1 : start);
    resource->origin = origin_of(resource->url);
    if (!resource->origin)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "a web address is malformed; write http[s]://HOST[:PORT]/FILE, and "
                         "percent-encode any %%, #, ? or / that is part of a name or a password");
    g_autofree char *bare = g_strndup(resource->url, strcspn(resource->url, "?"));
    resource->file_name = base_name(bare + (start - whole));
    /* A password with a slash in it can pass for a port and a path. */
    resource->name = g_strdup(bare);
    secret_hide(resource->name);
    if (!resource->file_name)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s: does not end with a file's name; give the address of one file",
                         resource->name);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, whole, -1);
    resource->id = g_strconcat(bare, "\n", digest, NULL);
    resource->authorization = userinfo ? basic_authorization(userinfo) : NULL;
    return g_steal_pointer(&resource);
}

Resource *resource_ref(Resource *resource)
{
    return g_atomic_rc_box_acquire(resource);
}

static void resource_clear(void *data)
{
    Resource *resource = data;
    g_free(resource->name);
    g_free(resource->id);
    g_free(resource->file_name);
    g_free(resource->url);
    g_free(resource->origin);
    g_free(resource->authorization);
    g_free(resource->shortcut);
    g_mutex_clear(&resource->lock);
}

void resource_unref(Resource *resource)
{
    g_atomic_rc_box_release_full(resource, resource_clear);
}
