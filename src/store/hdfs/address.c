/*
 *   dfs.nameservices                    NAME,...
 *   dfs.ha.namenodes.NAME               ID,...      unset without high availability, as is ".ID"
 *   dfs.namenode.rpc-address.NAME.ID    HOST:PORT   what hdfs:// names, and of no use to HTTP
 *   dfs.namenode.http-address.NAME.ID   HOST:PORT   HOST may be 0.0.0.0; https-address likewise
 */
#include "store/hdfs/address.h"

#include "base/text.h"
#include "store/hdfs/hadoop_conf.h"

#include <netdb.h>

typedef struct {
    const char *scheme, *key, *port;
} Transport;

static const Transport plain = {"http", "dfs.namenode.http-address", ":9870"};
static const Transport secure = {"https", "dfs.namenode.https-address", ":9871"};

HdfsScheme hdfs_scheme(const char *address)
{
    char first = g_ascii_tolower(*address);
    return first == 'h' ? SCHEME_HDFS : first == 'w' ? SCHEME_WEBHDFS : SCHEME_SWEBHDFS;
}

/* Where ":PORT" starts, or the end. */
static const char *port_of(const char *address)
{
    const char *bracket = strchr(address, ']');
    return strchrnul(bracket ? bracket : address, ':');
}

/* Takes the host from one address and the port from the other. */
static bool add_origin(Namenodes *namenodes, const Transport *transport, const char *host,
                       const char *port, GError **error)
{
    static Pattern sound = {.source = "^([\\w.-]+|\\[[0-9a-f:.]+\\]):[0-9]{1,5}$"};
    port = port && *port_of(port) ? port_of(port) : transport->port;
    g_autofree char *address = g_strdup_printf("%.*s%s", (int)(port_of(host) - host), host, port);
    if (!pattern_matches(&sound, address) ||
        !g_ascii_string_to_unsigned(port + 1, 10, 1, G_MAXUINT16, NULL, NULL))
        return fail(error, CKPT_ERROR_USAGE, "'%s' cannot be a namenode; write HOST:PORT", address);
    g_autofree char *lower = g_ascii_strdown(address, -1);
    g_ptr_array_add(namenodes->origins, g_strconcat(transport->scheme, "://", lower, NULL));
    return true;
}

static char *setting(const HadoopConf *conf, const char *key, const char *suffix)
{
    g_autofree char *whole = g_strconcat(key, suffix, NULL);
    return hadoop_conf_get(conf, whole);
}

static GStrv split_list(const char *list)
{
    g_auto(GStrv) words = g_strsplit_set(list ? list : "", ", \t\r\n", -1);
    g_autoptr(GStrvBuilder) kept = g_strv_builder_new();
    for (char **word = words; *word; word++)
        if (**word)
            g_strv_builder_add(kept, *word);
    return g_strv_builder_end(kept);
}

/* What ends the keys of each namenode of the service. */
static GPtrArray *key_suffixes(const HadoopConf *conf, const char *service)
{
    g_autofree char *list = setting(conf, "dfs.ha.namenodes.", service);
    g_auto(GStrv) ids = split_list(list);
    GPtrArray *suffixes = g_ptr_array_new_with_free_func(g_free);
    for (char **id = ids; *id; id++)
        g_ptr_array_add(suffixes, g_strconcat(".", service, ".", *id, NULL));
    if (suffixes->len == 0)
        g_ptr_array_add(suffixes, g_strconcat(".", service, NULL));
    return suffixes;
}

static bool add_service(Namenodes *namenodes, const HadoopConf *conf, const Transport *transport,
                        GError **error)
{
    g_autoptr(GPtrArray) suffixes = key_suffixes(conf, namenodes->service);
    for (guint i = 0; i < suffixes->len; i++) {
        const char *suffix = suffixes->pdata[i];
        g_autofree char *rpc = setting(conf, "dfs.namenode.rpc-address", suffix);
        g_autofree char *own = setting(conf, transport->key, suffix);
        g_autofree char *common = hadoop_conf_get(conf, transport->key);
        bool has_host = own && !g_str_has_prefix(own, "0.0.0.0") && !g_str_has_prefix(own, "[::]");
        if (!has_host && !rpc)
            return fail(error, CKPT_ERROR_USAGE, "hdfs-site.xml has no host in %s%s; add it",
                        transport->key, suffix);
        if (!add_origin(namenodes, transport, has_host ? own : rpc, own ? own : common, error))
            return false;
    }
    return true;
}

static bool has_rpc_address(const HadoopConf *conf, const char *service, const char *authority)
{
    g_autofree char *wanted = g_strconcat(authority, *port_of(authority) ? "" : ":8020", NULL);
    g_autoptr(GPtrArray) suffixes = key_suffixes(conf, service);
    for (guint i = 0; i < suffixes->len; i++) {
        g_autofree char *rpc = setting(conf, "dfs.namenode.rpc-address", suffixes->pdata[i]);
        if (rpc && g_ascii_strcasecmp(rpc, wanted) == 0)
            return true;
    }
    return false;
}

static char *find_service(const HadoopConf *conf, HdfsScheme scheme, const char *authority)
{
    g_autofree char *list = hadoop_conf_get(conf, "dfs.nameservices");
    g_auto(GStrv) services = split_list(list);
    for (char **service = services; *service; service++)
        if (g_ascii_strcasecmp(*service, authority) == 0 ||
            (scheme == SCHEME_HDFS && has_rpc_address(conf, *service, authority)))
            return g_strdup(*service);
    return NULL;
}

/* `usual` gives the port to hosts that have none of their own for HTTP. */
static bool add_hosts(Namenodes *namenodes, HdfsScheme scheme, const Transport *transport,
                      const char *authority, const char *usual, GError **error)
{
    g_auto(GStrv) hosts = g_strsplit(authority, ",", -1);
    for (char **host = hosts; *host; host++) {
        bool has_port = scheme != SCHEME_HDFS && *port_of(*host);
        if (!add_origin(namenodes, transport, *host, has_port ? *host : usual, error))
            return false;
    }
    return true;
}

static char *default_authority(const HadoopConf *conf, HdfsScheme *scheme, GError **error)
{
    g_autofree char *current = hadoop_conf_get(conf, "fs.defaultFS");
    g_autofree char *former = hadoop_conf_get(conf, "fs.default.name");
    const char *address = current ? current : former;
    static Pattern usable = {.source = "^(s?web)?hdfs://[^/]"};
    if (!address || !pattern_matches(&usable, address))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "the source names no cluster, and fs.defaultFS names no HDFS; "
                         "set HADOOP_CONF_DIR, or write webhdfs://HOST:PORT/PATH");
    *scheme = hdfs_scheme(address);
    const char *start = strstr(address, "://") + strlen("://");
    return g_strndup(start, strcspn(start, "/"));
}

static bool add_configured(Namenodes *namenodes, HdfsScheme scheme, const char *given,
                           GError **error)
{
    g_autoptr(HadoopConf) conf = hadoop_conf_load(error);
    if (!conf)
        return false;
    bool wants_tls = scheme == SCHEME_SWEBHDFS;
    g_autofree char *authority = *given ? g_strdup(given) : default_authority(conf, &scheme, error);
    if (!authority)
        return false;
    g_autofree char *policy = hadoop_conf_get(conf, "dfs.http.policy");
    bool only_tls = policy && g_ascii_strcasecmp(policy, "HTTPS_ONLY") == 0;
    wants_tls = wants_tls || scheme == SCHEME_SWEBHDFS || (scheme == SCHEME_HDFS && only_tls);
    const Transport *transport = wants_tls ? &secure : &plain;

    namenodes->service = find_service(conf, scheme, authority);
    if (namenodes->service)
        return add_service(namenodes, conf, transport, error);
    g_autofree char *usual = hadoop_conf_get(conf, transport->key);
    return add_hosts(namenodes, scheme, transport, authority, usual, error);
}

Namenodes *namenodes_find(HdfsScheme scheme, const char *authority, GError **error)
{
    g_autoptr(Namenodes) namenodes = g_new0(Namenodes, 1);
    namenodes->origins = g_ptr_array_new_with_free_func(g_free);
    const Transport *transport = scheme == SCHEME_SWEBHDFS ? &secure : &plain;
    bool found = scheme != SCHEME_HDFS && *port_of(authority)
                     ? add_hosts(namenodes, scheme, transport, authority, NULL, error)
                     : add_configured(namenodes, scheme, authority, error);
    return found ? g_steal_pointer(&namenodes) : NULL;
}

void namenodes_free(Namenodes *namenodes)
{
    g_ptr_array_unref(namenodes->origins);
    g_free(namenodes->service);
    g_free(namenodes);
}

GStrv webhdfs_host_names(const char *url)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    g_autofree char *host = NULL;
    if (!g_uri_split_network(url, G_URI_FLAGS_ENCODED, NULL, &host, NULL, NULL))
        return g_strv_builder_end(names);
    g_strv_builder_add(names, host);
    struct addrinfo *found = NULL;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) == 0) {
        char number[NI_MAXHOST];
        for (const struct addrinfo *each = found; each; each = each->ai_next)
            if (getnameinfo(each->ai_addr, each->ai_addrlen, number, sizeof number, NULL, 0,
                            NI_NUMERICHOST) == 0)
                g_strv_builder_add(names, number);
        freeaddrinfo(found);
    }
    return g_strv_builder_end(names);
}
