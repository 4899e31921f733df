#include "store/store.h"

#include "store/local.h"
#include "store/s3.h"
#include "store/web.h"
#include "store/webhdfs.h"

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
