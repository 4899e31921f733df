#include "store/store.h"

#include "base/log.h"
#include "store/hdfs/dir.h"
#include "store/local/dir.h"
#include "store/s3/dir.h"
#include "store/web/dir.h"

/* Someone is watching the mount start, so it does not sit out an outage. */
#define PROBE_TIMEOUT 8.0
#define IDLE_PROBE_TIMEOUT 2.0

static const struct {
    const char *scheme;
    /* `location` is what follows "://". */
    Dir *(*open)(const char *location, const StoreOptions *options, GError **error);
} stores[] = {
    {"s3", s3_open},           {"hdfs", hdfs_open},
    {"webhdfs", webhdfs_open}, {"swebhdfs", swebhdfs_open},
    {"http", web_open_http},   {"https", web_open_https},
};

Dir *store_open(const char *source, const StoreOptions *options, GError **error)
{
    g_autofree char *scheme = g_uri_parse_scheme(source);
    if (!scheme || !g_str_has_prefix(source + strlen(scheme), "://"))
        return local_open(source, error);

    g_autoptr(GString) known = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(stores); i++) {
        if (g_ascii_strcasecmp(scheme, stores[i].scheme) == 0)
            return stores[i].open(source + strlen(scheme) + strlen("://"), options, error);
        g_string_append_printf(known, "%s %s://", i + 1 < G_N_ELEMENTS(stores) ? "," : " or",
                               stores[i].scheme);
    }
    /* The rest of the address may hold a secret. */
    return fail_null(error, CKPT_ERROR_USAGE, "%s:// is not a kind of source; use a local folder%s",
                     scheme, known->str);
}

double store_probe_timeout(const StoreOptions *options)
{
    return MIN(options->timeout, options->may_be_down ? IDLE_PROBE_TIMEOUT : PROBE_TIMEOUT);
}

bool store_judge_probe(const StoreOptions *options, bool is_outage, GError **failure,
                       GError **error)
{
    if (!*failure)
        return true;
    if (!options->may_be_down || !is_outage)
        return error_propagate(error, failure);
    log_warning("%s. Mounting all the same, so that saves can go on", (*failure)->message);
    return true;
}
