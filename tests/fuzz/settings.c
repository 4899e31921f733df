/* Files that people write: ckptfs's own, AWS's and Hadoop's. Nothing that they name is opened. */
#include "fuzz.h"

#include "cli/parse_args.h"
#include "store/aws/config_file.h"
#include "store/hdfs/token.h"

#include <unistd.h>

void fuzz_config(GBytes *input)
{
    g_auto(Options) options;
    options_init(&options, "mount", NULL, true);
    GError *error = NULL;
    g_autofree char *text = fuzz_text(input);
    fuzz_expect(parse_config(&options, "config", text, &error), CKPT_ERROR_USAGE, &error);
}

static GHashTable *parse_aws(const char *text, AwsFile file)
{
    GError *error = NULL;
    GHashTable *values = aws_file_parse("config", text, file, &error);
    fuzz_expect(values, CKPT_ERROR_USAGE, &error);
    return values;
}

/* Windows's line ends must make no difference. */
void fuzz_aws(GBytes *input)
{
    g_autofree char *text = fuzz_text(input);
    g_autoptr(GString) windows = g_string_new(text);
    if (!strchr(text, '\r'))
        g_string_replace(windows, "\n", "\r\n", 0);
    for (AwsFile file = 0; file < AWS_FILES; file++) {
        g_autoptr(GHashTable) values = parse_aws(text, file);
        g_autoptr(GHashTable) others = parse_aws(windows->str, file);
        require(!values == !others);
        if (!values)
            continue;
        require(g_hash_table_size(values) == g_hash_table_size(others));
        GHashTableIter iter;
        g_hash_table_iter_init(&iter, values);
        for (void *key, *value; g_hash_table_iter_next(&iter, &key, &value);)
            require(g_strcmp0(value, g_hash_table_lookup(others, key)) == 0);
    }
}

static char *conf_folder, *conf_file;

static void remove_conf(void)
{
    unlink(conf_file);
    rmdir(conf_folder);
}

static void write_conf(const char *bytes, size_t len)
{
    if (!conf_folder) {
        conf_folder = g_dir_make_tmp("ckptfs-fuzz-XXXXXX", NULL);
        require(conf_folder && atexit(remove_conf) == 0);
        conf_file = g_build_filename(conf_folder, "hdfs-site.xml", NULL);
        g_setenv("HADOOP_CONF_DIR", conf_folder, TRUE);
    }
    require(g_file_set_contents_full(conf_file, len ? bytes : "", (gssize)len,
                                     G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

/* Whether it includes only itself or a missing neighbour. UTF-16 or an entity could hide others. */
static bool stays_in_folder(const char *text, size_t len)
{
    for (const char *at = text; (at = strstr(at, "href")); at++)
        if (!g_str_has_prefix(at, "href=\"hdfs-site.xml\"") &&
            !g_str_has_prefix(at, "href=\"missing.xml\""))
            return false;
    return strlen(text) == len && !strstr(text, "ENTITY");
}

/* The input is tried both as a token file and as hdfs-site.xml. */
void fuzz_hadoop(GBytes *input)
{
    size_t len;
    const char *bytes = g_bytes_get_data(input, &len);
    write_conf(bytes, len);
    GError *error = NULL;
    g_autoptr(GPtrArray) origins = g_ptr_array_new();
    g_ptr_array_add(origins, "http://127.0.0.1:9870");
    g_autofree char *token = NULL;
    fuzz_expect(webhdfs_token_read(conf_file, &(Namenodes){origins, "lab"}, &token, &error),
                CKPT_ERROR_USAGE, &error);

    g_autofree char *text = fuzz_text(input);
    if (!stays_in_folder(text, len))
        return;
    g_autoptr(Namenodes) namenodes = namenodes_find(len % 3, len % 2 ? "lab" : "", &error);
    if (fuzz_expect(namenodes, CKPT_ERROR_USAGE, &error))
        require(namenodes->origins->len > 0);
}
