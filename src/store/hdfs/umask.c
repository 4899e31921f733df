#include "store/hdfs/umask.h"

#include "base/text.h"
#include "http/xml.h"
#include "store/hdfs/hadoop_conf.h"

#define UMASK_KEY "fs.permissions.umask-mode"
#define DEFAULT_UMASK 022

static uint32_t bits_of(const char *letters, const char *names, const uint32_t *bits)
{
    uint32_t all = 0;
    for (size_t i = 0; names[i]; i++)
        all |= strchr(letters, names[i]) ? bits[i] : 0;
    return all;
}

bool hdfs_parse_umask(const char *text, uint32_t *mask)
{
    static Pattern octal = {.source = "^\\s*0?[0-7]{1,3}\\s*$"};
    static Pattern symbolic = {.source = "^(?:\\s*[ugoa]*=[rwx-]*\\s*(?:,|$))+$"};
    if (text && pattern_matches(&octal, text)) {
        *mask = g_ascii_strtoull(text, NULL, 8) & 0777;
        return true;
    }
    if (!text || !pattern_matches(&symbolic, text))
        return false;
    *mask = 0777;
    g_auto(GStrv) words = g_strsplit_set(text, "=,", -1);
    for (char **word = words; word[0] && word[1]; word += 2) {
        uint32_t who = bits_of(word[0], "ugoa", (uint32_t[]){0700, 070, 07, 0777});
        *mask &= ~((who ? who : 0777) & bits_of(word[1], "rwx", (uint32_t[]){0444, 0222, 0111}));
    }
    return true;
}

bool cluster_find_umask(Cluster *cluster, uint32_t *mask, Attempt *attempt, GError **error)
{
    g_autoptr(HadoopConf) conf = hadoop_conf_load(NULL);
    g_autofree char *own = conf ? hadoop_conf_get(conf, UMASK_KEY) : NULL;
    if (hdfs_parse_umask(own, mask))
        return true;
    g_autoptr(HttpReply) reply = cluster_get_page(cluster, "/conf?name=" UMASK_KEY, attempt, error);
    if (!reply)
        return false;
    g_autofree char *told = xml_find(reply->body->str, reply->body->len, "property/value");
    if (!hdfs_parse_umask(told, mask))
        *mask = DEFAULT_UMASK;
    return true;
}
