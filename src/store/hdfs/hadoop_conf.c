/*
 *   <configuration xmlns:xi="http://www.w3.org/2001/XInclude">
 *     <property> <name>KEY</name> <value>${OTHER.KEY}</value> <final>true</final> </property>
 *     <property name="KEY" value="${env.VARIABLE:-default}"/>
 *     <xi:include href="more.xml"> <xi:fallback> ... </xi:fallback> </xi:include>
 *   </configuration>
 *
 * A later property replaces an earlier one, unless that was final.
 */
#include "store/hdfs/hadoop_conf.h"

#include <expat.h>
#include <sys/stat.h>

#define FILE_LIMIT (4 << 20)
#define FILE_COUNT_LIMIT 64
/* Hadoop's own limit, which also ends a value that refers to itself. */
#define EXPANSION_LIMIT 20

struct HadoopConf {
    GHashTable *values;
    GHashTable *finals;
    unsigned files;
};

typedef struct {
    HadoopConf *conf;
    const char *path;
    XML_Parser parser;
    GString *text;
    char *name, *value;
    bool final;
    unsigned skipped; /* The depth within an include that was found, whose fallback is not used. */
    char *missing;    /* An include that was not found, until its fallback turns up. */
    GError *error;
} Reading;

static bool read_file(HadoopConf *conf, const char *path, GError **error);

static const char *attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (g_str_equal(*attributes, name))
            return attributes[1];
    return NULL;
}

static bool is_element(const char *element, const char *name)
{
    const char *colon = strchr(element, ':');
    return g_str_equal(colon ? colon + 1 : element, name);
}

static void include(Reading *reading, const char *href)
{
    g_autofree char *folder = g_path_get_dirname(reading->path);
    g_autofree char *named = g_filename_from_uri(href, NULL, NULL);
    g_autofree char *path = g_canonicalize_filename(named ? named : href, folder);
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        reading->missing = g_steal_pointer(&path);
    else if (read_file(reading->conf, path, &reading->error))
        reading->skipped = 1;
    else
        XML_StopParser(reading->parser, XML_FALSE);
}

static void replace_text(char **text, const char *with)
{
    g_free(*text);
    *text = with ? g_strstrip(g_strdup(with)) : NULL;
}

static void on_start(void *data, const char *element, const char **attributes)
{
    Reading *reading = data;
    g_string_truncate(reading->text, 0);
    const char *href = attribute(attributes, "href");
    if (reading->skipped) {
        reading->skipped++;
    } else if (is_element(element, "property")) {
        replace_text(&reading->name, attribute(attributes, "name"));
        replace_text(&reading->value, attribute(attributes, "value"));
        reading->final = g_strcmp0(attribute(attributes, "final"), "true") == 0;
    } else if (is_element(element, "include") && href && !reading->missing) {
        include(reading, href);
    } else if (is_element(element, "fallback")) {
        g_clear_pointer(&reading->missing, g_free);
    }
}

static void on_text(void *data, const char *text, int len)
{
    g_string_append_len(((Reading *)data)->text, text, len);
}

static void keep_property(const Reading *reading)
{
    HadoopConf *conf = reading->conf;
    if (!reading->name || !reading->value || g_hash_table_contains(conf->finals, reading->name))
        return;
    g_hash_table_insert(conf->values, g_strdup(reading->name), g_strdup(reading->value));
    if (reading->final)
        g_hash_table_add(conf->finals, g_strdup(reading->name));
}

static void on_end(void *data, const char *element)
{
    Reading *reading = data;
    if (reading->skipped)
        reading->skipped--;
    else if (is_element(element, "name"))
        replace_text(&reading->name, reading->text->str);
    else if (is_element(element, "value"))
        replace_text(&reading->value, reading->text->str);
    else if (is_element(element, "final"))
        reading->final = strstr(reading->text->str, "true") != NULL;
    else if (is_element(element, "property"))
        keep_property(reading);
    else if (is_element(element, "include") && reading->missing)
        XML_StopParser(reading->parser, XML_FALSE);
}

static bool parse(Reading *reading, const char *bytes, size_t len, GError **error)
{
    XML_SetUserData(reading->parser, reading);
    XML_SetElementHandler(reading->parser, on_start, on_end);
    XML_SetCharacterDataHandler(reading->parser, on_text);
    if (XML_Parse(reading->parser, bytes, (int)len, XML_TRUE))
        return true;
    if (reading->error)
        return error_propagate(error, &reading->error);
    if (reading->missing)
        return fail(error, CKPT_ERROR_USAGE, "%s: includes %s, which is missing; copy that too",
                    reading->path, reading->missing);
    return fail(error, CKPT_ERROR_USAGE, "%s: line %lu: %s; correct it", reading->path,
                (unsigned long)XML_GetCurrentLineNumber(reading->parser),
                XML_ErrorString(XML_GetErrorCode(reading->parser)));
}

static bool read_file(HadoopConf *conf, const char *path, GError **error)
{
    if (++conf->files > FILE_COUNT_LIMIT)
        return fail(error, CKPT_ERROR_USAGE,
                    "%s: more than %d files are included; see whether it includes itself", path,
                    FILE_COUNT_LIMIT);
    struct stat status;
    if (stat(path, &status) == 0 && (!S_ISREG(status.st_mode) || status.st_size > FILE_LIMIT))
        return fail(error, CKPT_ERROR_USAGE, "%s: is not a file of at most %d MiB; correct it",
                    path, FILE_LIMIT >> 20);
    g_autofree char *bytes = NULL;
    g_autoptr(GError) failure = NULL;
    gsize len;
    if (!g_file_get_contents(path, &bytes, &len, &failure))
        return fail(error, CKPT_ERROR_USAGE, "%s; check HADOOP_CONF_DIR", failure->message);

    g_autoptr(GString) text = g_string_new(NULL);
    Reading reading = {.conf = conf, .path = path, .parser = XML_ParserCreate(NULL), .text = text};
    if (!reading.parser)
        return fail(error, CKPT_ERROR_USAGE, "%s: no memory to parse it", path);
    bool sound = parse(&reading, bytes, len, error);
    XML_ParserFree(reading.parser);
    g_free(reading.name);
    g_free(reading.value);
    g_free(reading.missing);
    return sound;
}

static char *find_folder(GError **error)
{
    const char *named = g_getenv("HADOOP_CONF_DIR"), *home = g_getenv("HADOOP_HOME");
    if (!named || !*named)
        return home && *home ? g_build_filename(home, "etc", "hadoop", NULL)
                             : g_strdup("/etc/hadoop/conf");
    if (!g_file_test(named, G_FILE_TEST_IS_DIR))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "HADOOP_CONF_DIR=%s is not a folder; name the one with hdfs-site.xml",
                         named);
    return g_canonicalize_filename(named, NULL);
}

HadoopConf *hadoop_conf_load(GError **error)
{
    static const char *const names[] = {"core-site.xml", "hdfs-site.xml"};
    g_autofree char *folder = find_folder(error);
    if (!folder)
        return NULL;
    g_autoptr(HadoopConf) conf = g_new0(HadoopConf, 1);
    conf->values = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    conf->finals = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = g_build_filename(folder, names[i], NULL);
        if (g_file_test(path, G_FILE_TEST_EXISTS) && !read_file(conf, path, error))
            return NULL;
    }
    return g_steal_pointer(&conf);
}

void hadoop_conf_free(HadoopConf *conf)
{
    g_hash_table_unref(conf->values);
    g_hash_table_unref(conf->finals);
    g_free(conf);
}

/* Borrowed, perhaps from `variable`. As in a shell, ":-" also replaces an empty value. */
static const char *variable_value(const HadoopConf *conf, const char *variable)
{
    if (!g_str_has_prefix(variable, "env."))
        return g_hash_table_lookup(conf->values, variable);
    const char *start = variable + strlen("env."), *rest = start + strcspn(start, ":-");
    g_autofree char *name = g_strndup(start, (size_t)(rest - start));
    const char *value = g_getenv(name);
    if (g_str_has_prefix(rest, ":-"))
        return value && *value ? value : rest + 2;
    return value || *rest != '-' ? value : rest + 1;
}

/* Replaces the first innermost ${...}; false if there is none, or it has no value. */
static bool expand_one(const HadoopConf *conf, GString *text)
{
    const char *first = strstr(text->str, "${");
    const char *end = first ? strchr(first, '}') : NULL;
    if (!end)
        return false;
    const char *start = g_strrstr_len(first, end - first, "${");
    g_autofree char *variable = g_strndup(start + 2, (size_t)(end - start - 2));
    const char *value = variable_value(conf, variable);
    if (!value)
        return false;
    gssize at = start - text->str;
    g_string_insert(g_string_erase(text, at, end + 1 - start), at, value);
    return true;
}

char *hadoop_conf_get(const HadoopConf *conf, const char *key)
{
    GString *text = g_string_new(g_hash_table_lookup(conf->values, key));
    for (int i = 0; i < EXPANSION_LIMIT && expand_one(conf, text); i++)
        continue;
    return g_string_free(text, text->len == 0);
}
