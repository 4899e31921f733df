/*
 * A request carries a delegation token if there is one, else user.name. When that is refused, the
 * token file is read again, and failing that a token is fetched with SPNEGO. So a token is never
 * renewed, only replaced; and the namenode is spared from minting one for every redirect.
 */
#include "store/hdfs/cluster.h"

#include "store/hdfs/reply.h"
#include "store/hdfs/token.h"

#include <stdatomic.h>

/* From user.name or an expired token to the file's token, and from that to Kerberos. */
#define LOGIN_STEPS 2
#define ACTIVE_LIFE (5 * G_TIME_SPAN_SECOND)

typedef struct {
    char *token;
    bool negotiate;
} Identity;

static void identity_clear(Identity *identity)
{
    g_free(identity->token);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Identity, identity_clear)

static Identity current_identity(Cluster *cluster)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cluster->lock);
    return (Identity){g_strdup(cluster->token), cluster->kerberos && !cluster->token};
}

static char *build_url(const Cluster *cluster, const char *origin, const NamenodeRequest *request,
                       const Identity *identity)
{
    /* Some gateways do not decode %3D, and "=" is legal in a path. */
    g_autofree char *path = http_escape(request->path, "/=");
    if (identity->negotiate)
        return g_strconcat(origin, "/webhdfs/v1", path, "?", request->query, NULL);
    g_autofree char *who = http_escape(identity->token ? identity->token : cluster->user, NULL);
    return g_strconcat(origin, "/webhdfs/v1", path, "?", request->query,
                       identity->token ? "&delegation=" : "&user.name=", who, NULL);
}

static HttpReply *send_as(Cluster *cluster, const char *origin, const NamenodeRequest *request,
                          const Identity *identity, Attempt *attempt, GError **error)
{
    g_autofree char *url = build_url(cluster, origin, request, identity);
    g_autoptr(GPtrArray) headers = g_ptr_array_new();
    /* For servers with dfs.webhdfs.rest-csrf.enabled. */
    g_ptr_array_add(headers, "x-xsrf-header: ckptfs");
    HttpRequest http = {.method = request->method,
                        .url = url,
                        .headers = headers,
                        .stream = request->stream,
                        .negotiate = identity->negotiate};
    g_autoptr(HttpReply) reply = http_send(&http, attempt, error);
    if (reply && request->datanode && http_is_redirect(reply)) {
        *request->datanode = http_redirect(reply, url, error);
        return *request->datanode ? g_steal_pointer(&reply) : NULL;
    }
    return g_steal_pointer(&reply);
}

/* Whether the file has a token that has not been tried yet, which is then the current one. */
static bool reread_token_file(Cluster *cluster)
{
    g_autofree char *token = NULL;
    if (!cluster->token_file ||
        !webhdfs_token_read(cluster->token_file, cluster->namenodes, &token, NULL) || !token)
        return false;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cluster->lock);
    if (g_strcmp0(token, cluster->filed_token) == 0)
        return false;
    g_free(cluster->filed_token);
    g_free(cluster->token);
    cluster->filed_token = g_strdup(token);
    cluster->token = g_steal_pointer(&token);
    return true;
}

static bool log_in(Cluster *cluster, const char *origin, Attempt *attempt, GError **error)
{
    NamenodeRequest request = {.method = "GET", .path = "/", .query = "op=GETDELEGATIONTOKEN"};
    g_autoptr(HttpReply) reply =
        send_as(cluster, origin, &request, &(Identity){.negotiate = true}, attempt, error);
    if (!reply)
        return false;
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) answer = NULL;
    if (webhdfs_check(reply, NULL, &failure))
        answer = webhdfs_json(reply, &failure);
    if (reply->status == 401 || error_is(failure, CKPT_ERROR_IO))
        return error_propagate(error, &failure);

    /* Where no token is to be had, every request uses SPNEGO. */
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cluster->lock);
    g_free(cluster->token);
    cluster->token =
        g_strdup(json_text(json_member(answer, "Token", json_type_object), "urlString"));
    cluster->kerberos = true;
    return true;
}

static bool replace_identity(Cluster *cluster, const char *origin, const Identity *refused,
                             Attempt *attempt, GError **error)
{
    g_auto(Identity) current = current_identity(cluster);
    bool replaced = g_strcmp0(current.token, refused->token) != 0 || current.negotiate;
    g_autoptr(GError) failure = NULL;
    if (replaced || reread_token_file(cluster) || log_in(cluster, origin, attempt, &failure))
        return true;
    if (refused->token && error_is(failure, CKPT_ERROR_DENIED))
        g_prefix_error(&failure, "the delegation token is invalid or has expired, and ");
    return error_propagate(error, &failure);
}

static HttpReply *send_to(Cluster *cluster, const char *origin, const NamenodeRequest *request,
                          Attempt *attempt, GError **error)
{
    for (int step = 0;; step++) {
        g_auto(Identity) identity = current_identity(cluster);
        g_autoptr(HttpReply) reply = send_as(cluster, origin, request, &identity, attempt, error);
        if (!reply)
            return NULL;
        if (step < LOGIN_STEPS && !identity.negotiate && webhdfs_wants_login(reply)) {
            if (!replace_identity(cluster, origin, &identity, attempt, error))
                return NULL;
            continue;
        }
        if (request->datanode && http_is_redirect(reply))
            return g_steal_pointer(&reply);
        attempt->permanent = !cluster->answered && webhdfs_is_foreign(reply);
        return webhdfs_check(reply, identity.token, error) ? g_steal_pointer(&reply) : NULL;
    }
}

static HttpReply *get_page(Cluster *cluster, unsigned index, const char *target, Attempt *attempt,
                           GError **error)
{
    g_mutex_lock(&cluster->lock);
    bool negotiate = cluster->kerberos;
    g_mutex_unlock(&cluster->lock);
    g_autofree char *user = http_escape(cluster->user, NULL);
    g_autofree char *url = g_strconcat(cluster->namenodes->origins->pdata[index], target,
                                       strchr(target, '?') ? "&" : "?", "user.name=", user, NULL);
    HttpRequest request = {.method = "GET", .url = url, .negotiate = negotiate};
    g_autoptr(HttpReply) reply = http_send(&request, attempt, error);
    if (reply && http_status_is_transient(reply->status) && reply->status != 500)
        return fail_null(error, CKPT_ERROR_IO, "the server answered HTTP %ld", reply->status);
    return g_steal_pointer(&reply);
}

/* A standby refuses every request, but an observer answers reads from its own, older state. */
static bool check_active(Cluster *cluster, unsigned index, Attempt *attempt, GError **error)
{
    gint64 now = g_get_monotonic_time();
    if (cluster->namenodes->origins->len == 1 ||
        (cluster->confirmed == index && now < cluster->active_until))
        return true;
    g_autoptr(HttpReply) reply = get_page(cluster, index, "/isActive", attempt, error);
    if (!reply)
        return false;
    if (reply->status == 405 && strcasestr(reply->body->str, "not active"))
        return fail(error, CKPT_ERROR_IO, "the namenode is a standby or an observer");
    cluster->confirmed = index;
    cluster->active_until = now + ACTIVE_LIFE;
    return true;
}

/* Of the threads that see one namenode fail, only the first moves on. */
static void move_on(Cluster *cluster, unsigned index, GError **failure, GError **error)
{
    if (error_is(*failure, CKPT_ERROR_IO)) {
        cluster->active_until = 0;
        atomic_compare_exchange_strong(&cluster->active, &index,
                                       (index + 1) % cluster->namenodes->origins->len);
    }
    error_propagate(error, failure);
}

HttpReply *cluster_send(Cluster *cluster, const NamenodeRequest *request, Attempt *attempt,
                        GError **error)
{
    unsigned index = cluster->active;
    const char *origin = cluster->namenodes->origins->pdata[index];
    g_autoptr(GError) failure = NULL;
    HttpReply *reply = check_active(cluster, index, attempt, &failure)
                           ? send_to(cluster, origin, request, attempt, &failure)
                           : NULL;
    if (!reply)
        move_on(cluster, index, &failure, error);
    return reply;
}

HttpReply *cluster_get_page(Cluster *cluster, const char *target, Attempt *attempt, GError **error)
{
    unsigned index = cluster->active;
    g_autoptr(GError) failure = NULL;
    HttpReply *reply = get_page(cluster, index, target, attempt, &failure);
    if (!reply)
        move_on(cluster, index, &failure, error);
    return reply;
}

json_object *cluster_ask(Cluster *cluster, const NamenodeRequest *request, Attempt *attempt,
                         GError **error)
{
    g_autoptr(HttpReply) reply = cluster_send(cluster, request, attempt, error);
    json_object *answer = reply ? webhdfs_json(reply, error) : NULL;
    if (answer)
        cluster->answered = true;
    return answer;
}

bool datanode_send(Cluster *cluster, const HttpRequest *request, Attempt *attempt, GError **error)
{
    g_autoptr(HttpReply) reply = http_send(request, attempt, error);
    if (!reply && attempt->unreachable)
        g_prefix_error(error, "cannot reach the datanode ");
    const char *token = strstr(request->url, "delegation=");
    token = token ? token + strlen("delegation=") : "";
    g_autofree char *secret = g_strndup(token, strcspn(token, "&"));
    if (reply && strstr(reply->body->str, "StandbyException"))
        cluster->active_until = 0;
    return reply && webhdfs_check(reply, secret, error);
}

char *datanode_exclusion(const char *url)
{
    g_auto(GStrv) names = webhdfs_host_names(url);
    g_autofree char *list = g_strjoinv(",", names), *hosts = http_escape(list, NULL);
    return g_strconcat(*hosts ? "&excludedatanodes=" : "", hosts, NULL);
}

static const char *variable(const char *name)
{
    const char *value = g_getenv(name);
    return value && *value ? value : NULL;
}

Cluster *cluster_new(Namenodes *namenodes, const char *user, double timeout, GError **error)
{
    g_autoptr(Cluster) cluster = g_atomic_rc_box_new0(Cluster);
    g_mutex_init(&cluster->lock);
    cluster->namenodes = namenodes;
    cluster->timeout = timeout;
    user = user ? user : variable("HADOOP_USER_NAME");
    cluster->user = g_strdup(user ? user : g_get_user_name());
    const char *token_file = variable("HADOOP_TOKEN_FILE_LOCATION");
    if (token_file) {
        cluster->token_file = g_canonicalize_filename(token_file, NULL);
        if (!webhdfs_token_read(cluster->token_file, namenodes, &cluster->filed_token, error))
            return NULL;
        cluster->token = g_strdup(cluster->filed_token);
    }
    return g_steal_pointer(&cluster);
}

Cluster *cluster_ref(Cluster *cluster)
{
    return g_atomic_rc_box_acquire(cluster);
}

static void cluster_clear(void *data)
{
    Cluster *cluster = data;
    namenodes_free(cluster->namenodes);
    g_free(cluster->user);
    g_free(cluster->token_file);
    g_free(cluster->filed_token);
    g_free(cluster->token);
    g_mutex_clear(&cluster->lock);
}

void cluster_unref(Cluster *cluster)
{
    g_atomic_rc_box_release_full(cluster, cluster_clear);
}
