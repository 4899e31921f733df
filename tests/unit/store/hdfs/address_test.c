#include "store/aws/home.h"
#include "store/hdfs/address.h"

#include <criterion/criterion.h>

TestSuite(webhdfs_address, .init = aws_home_enter, .fini = aws_home_leave);

typedef struct {
    HdfsScheme scheme;
    const char *authority;
    const char *settings; /* "KEY=VALUE KEY=VALUE" */
    const char *want;     /* The origins with spaces between, or words of the error. */
} Case;

#define HA                                                                                         \
    "dfs.nameservices=other,prod dfs.ha.namenodes.prod=a,b "                                       \
    "dfs.namenode.rpc-address.prod.a=one:8020 dfs.namenode.http-address.prod.a=web:1 "             \
    "dfs.namenode.rpc-address.prod.b=two:9000 dfs.namenode.http-address.prod.b=0.0.0.0:2 "         \
    "dfs.namenode.https-address.prod.a=web:3 "

static Namenodes *find(const Case *each, GError **error)
{
    g_autoptr(GString) site = g_string_new("<configuration>");
    g_auto(GStrv) settings = g_strsplit(each->settings, " ", -1);
    for (char **setting = settings; *setting; setting++) {
        g_auto(GStrv) pair = g_strsplit(*setting, "=", 2);
        if (*pair)
            g_string_append_printf(site, "<property name='%s' value='%s'/>", pair[0], pair[1]);
    }
    aws_home_write("hdfs-site.xml", g_string_append(site, "</configuration>")->str);
    g_setenv("HADOOP_CONF_DIR", ".", TRUE);
    return namenodes_find(each->scheme, each->authority, error);
}

Test(webhdfs_address, finds_the_http_port_of_each_namenode)
{
    const Case cases[] = {
        {SCHEME_WEBHDFS, "NN:50070", "", "http://nn:50070"},
        {SCHEME_WEBHDFS, "nn", "", "http://nn:9870"},
        {SCHEME_SWEBHDFS, "nn", "", "https://nn:9871"},
        {SCHEME_WEBHDFS, "[::1]:1,two:2", "", "http://[::1]:1 http://two:2"},
        {SCHEME_WEBHDFS, "one,two:2", "", "http://one:9870 http://two:2"},
        {SCHEME_WEBHDFS, "one,two", "", "http://one:9870 http://two:9870"},
        {SCHEME_HDFS, "nn:8020", "", "http://nn:9870"},
        {SCHEME_HDFS, "nn:8020", "dfs.namenode.http-address=0.0.0.0:5", "http://nn:5"},
        {SCHEME_HDFS, "nn", "dfs.http.policy=https_only", "https://nn:9871"},
        {SCHEME_HDFS, "solo", "dfs.nameservices=solo dfs.namenode.http-address.solo=nn:7",
         "http://nn:7"},
        {SCHEME_HDFS, "prod", HA, "http://web:1 http://two:2"},
        {SCHEME_HDFS, "PROD", HA, "http://web:1 http://two:2"},
        {SCHEME_HDFS, "one", HA, "http://web:1 http://two:2"},
        {SCHEME_HDFS, "two:9000", HA, "http://web:1 http://two:2"},
        {SCHEME_HDFS, "two:9001", HA, "http://two:9870"},
        {SCHEME_WEBHDFS, "prod", HA, "http://web:1 http://two:2"},
        {SCHEME_SWEBHDFS, "prod", HA, "https://web:3 https://two:9871"},
        {SCHEME_HDFS, "prod", HA "dfs.http.policy=HTTPS_ONLY", "https://web:3 https://two:9871"},
        {SCHEME_HDFS, "", HA "fs.defaultFS=hdfs://prod/", "http://web:1 http://two:2"},
        {SCHEME_HDFS, "", "fs.default.name=hdfs://nn:9000", "http://nn:9870"},
        {SCHEME_HDFS, "", "fs.defaultFS=swebhdfs://nn:4", "https://nn:4"},
        {SCHEME_SWEBHDFS, "", "fs.defaultFS=hdfs://nn:9000", "https://nn:9871"},
    };
    for (const Case *each = cases; each < cases + G_N_ELEMENTS(cases); each++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Namenodes) namenodes = find(each, &error);
        cr_assert_not_null(namenodes, "%s: %s", each->authority, error->message);
        g_ptr_array_add(namenodes->origins, NULL);
        g_autofree char *origins = g_strjoinv(" ", (char **)namenodes->origins->pdata);
        cr_expect_str_eq(origins, each->want, "%s gives %s", each->authority, origins);
    }
}

Test(webhdfs_address, bad_clusters_are_refused_with_the_cause)
{
    const Case cases[] = {
        {SCHEME_WEBHDFS, "nn:0", "", "write HOST:PORT"},
        {SCHEME_WEBHDFS, "nn:65536", "", "write HOST:PORT"},
        {SCHEME_WEBHDFS, "nn:", "", "write HOST:PORT"},
        {SCHEME_WEBHDFS, "nn:1,", "", "write HOST:PORT"},
        {SCHEME_WEBHDFS, "n n:1", "", "write HOST:PORT"},
        {SCHEME_WEBHDFS, "[::1:1", "", "write HOST:PORT"},
        {SCHEME_HDFS, "", "", "set HADOOP_CONF_DIR"},
        {SCHEME_HDFS, "", "fs.defaultFS=file:///", "names no HDFS"},
        {SCHEME_HDFS, "", "fs.defaultFS=viewfs://all", "names no HDFS"},
        {SCHEME_HDFS, "other", HA, "no host in dfs.namenode.http-address.other"},
        {SCHEME_HDFS, "a", "dfs.nameservices=a dfs.namenode.http-address.a=${unset}:1", "${unset}"},
    };
    for (const Case *each = cases; each < cases + G_N_ELEMENTS(cases); each++) {
        g_autoptr(GError) error = NULL;
        cr_assert_null(find(each, &error), "%s", each->authority);
        cr_expect(error_is(error, CKPT_ERROR_USAGE) && strstr(error->message, each->want), "%s",
                  error->message);
    }
}

Test(webhdfs_address, an_http_port_needs_no_settings)
{
    g_setenv("HADOOP_CONF_DIR", "absent", TRUE);
    g_autoptr(Namenodes) namenodes = namenodes_find(SCHEME_WEBHDFS, "nn:1", NULL);
    cr_assert_not_null(namenodes);
}
