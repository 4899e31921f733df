/*
 * [default]                  # or [profile NAME]; in the credentials file, [NAME]
 * region = eu-west-1
 * s3 =                       # an empty value opens a group
 *   addressing_style = path
 * [services NAME]
 * sts =
 *   endpoint_url = https://...
 *
 * AWS's tools go by indentation, so that one stray space hides a key. Here it matters for one key
 * alone: a profile's endpoint_url, which can be either the group's or the profile's own.
 */
#include "store/aws/config_file.h"

#include "base/ini.h"
#include "base/text.h"

typedef struct {
    AwsFile file;
    GHashTable *values; /* "KIND NAME\nKEY" -> value. A section itself has an empty KEY. */
    char *section;      /* "KIND NAME" */
    char *group;
    size_t group_indent;
    const char *last; /* The entry that an indented line continues. */
} Parser;

static char *section_name(char *title, AwsFile file)
{
    g_strstrip(title);
    if (g_ascii_strcasecmp(title, "default") == 0)
        return g_strdup("profile default");
    if (file == AWS_FILE_CREDENTIALS)
        return g_strconcat("profile ", title, NULL);
    size_t len = strcspn(title, " \t");
    g_autofree char *kind = g_ascii_strdown(title, (gssize)len);
    return g_strconcat(kind, " ", ini_unquote(title + len), NULL);
}

static void begin_section(Parser *parser, char *title)
{
    g_free(parser->section);
    parser->section = section_name(title, parser->file);
    g_clear_pointer(&parser->group, g_free);
    parser->last = NULL;
    g_hash_table_replace(parser->values, g_strconcat(parser->section, "\n", NULL), g_strdup(""));
}

static void add_value(Parser *parser, const char *key, const char *value, size_t indent)
{
    if (!*value) {
        g_free(parser->group);
        parser->group = g_strdup(key);
        parser->group_indent = indent;
    } else if (!g_str_has_prefix(parser->section, "services ") && indent <= parser->group_indent) {
        g_clear_pointer(&parser->group, g_free);
    }
    bool nested = parser->group && g_str_equal(key, "endpoint_url");
    char *entry = nested ? g_strdup_printf("%s\n%s.%s", parser->section, parser->group, key)
                         : g_strdup_printf("%s\n%s", parser->section, key);
    g_hash_table_replace(parser->values, entry, g_strdup(value));
    parser->last = entry;
}

static void continue_value(Parser *parser, const char *line)
{
    char *entry = g_strdup(parser->last);
    char *value = g_strconcat(g_hash_table_lookup(parser->values, entry), " ", line, NULL);
    g_hash_table_replace(parser->values, entry, g_strstrip(value));
    parser->last = entry;
}

static bool parse_line(const IniLine *line, void *data, GError **error)
{
    static Pattern word = {.source = "^[a-z][\\w.-]*$"};
    Parser *parser = data;
    g_autofree char *key = g_ascii_strdown(line->name, -1);
    /* A command keeps its quotes and its "#". */
    const char *value = g_str_equal(key, "credential_process") ? line->raw : line->value;
    if (line->section)
        begin_section(parser, line->section);
    else if (parser->section && line->is_assignment && pattern_matches(&word, key))
        add_value(parser, key, value, line->indent);
    else if (parser->last && line->indent > 0 && *key != '[')
        continue_value(parser, line->text);
    else
        return fail(
            error, CKPT_ERROR_USAGE,
            "neither a [section] nor a 'name = value' within one; correct it, or put # in front");
    return true;
}

GHashTable *aws_file_parse(const char *path, const char *text, AwsFile file, GError **error)
{
    g_autoptr(GHashTable) values = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    Parser parser = {.file = file, .values = values};
    bool ok = ini_parse(path, text, parse_line, &parser, error);
    g_free(parser.section);
    g_free(parser.group);
    return ok ? g_steal_pointer(&values) : NULL;
}

GHashTable *aws_file_read(const char *path, AwsFile file, GError **error)
{
    g_autofree char *text = g_file_test(path, G_FILE_TEST_EXISTS)
                                ? text_read_file(path, CKPT_ERROR_USAGE, error)
                                : g_strdup("");
    return text ? aws_file_parse(path, text, file, error) : NULL;
}

static const char *look_up(GHashTable *values, const char *kind, const char *name, const char *key)
{
    g_autofree char *entry = g_strdup_printf("%s %s\n%s", kind, name, key);
    return g_hash_table_lookup(values, entry);
}

const char *aws_file_get(GHashTable *values, const char *kind, const char *name, const char *key)
{
    const char *value = look_up(values, kind, name, key);
    return value && *value ? value : NULL;
}

bool aws_file_has_profile(GHashTable *values, const char *profile)
{
    return look_up(values, "profile", profile, "") != NULL;
}
