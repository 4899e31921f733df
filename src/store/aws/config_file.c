/*
 * [default]                  # or [profile NAME]; in the credentials file, [NAME]
 * region = eu-west-1
 * s3 =                       # an empty value opens a group
 *   addressing_style = path
 * [services NAME]
 * sts =
 *   endpoint_url = https://...
 *
 * GKeyFile knows no groups within a section. AWS's tools go by indentation, so that one stray
 * space hides a key. Here it matters for one key alone: a profile's endpoint_url, which can be
 * either the group's or the profile's own.
 */
#include "store/aws/config_file.h"

#include "base/text.h"

typedef struct {
    AwsFile file;
    GHashTable *values; /* "KIND NAME\nKEY" -> value. A section itself has an empty KEY. */
    char *section;      /* "KIND NAME" */
    char *group;
    size_t group_indent;
    const char *last; /* The entry that an indented line continues. */
} Parser;

static char *unquote(char *text)
{
    size_t len = strlen(g_strstrip(text));
    if (len < 2 || !strchr("\"'", *text) || text[len - 1] != *text)
        return text;
    text[len - 1] = '\0';
    return text + 1;
}

static char *section_name(char *title, AwsFile file)
{
    g_strstrip(title);
    if (g_ascii_strcasecmp(title, "default") == 0)
        return g_strdup("profile default");
    if (file == AWS_FILE_CREDENTIALS)
        return g_strconcat("profile ", title, NULL);
    size_t len = strcspn(title, " \t");
    g_autofree char *kind = g_ascii_strdown(title, (gssize)len);
    return g_strconcat(kind, " ", unquote(title + len), NULL);
}

static bool begin_section(Parser *parser, char *line)
{
    char *end = strchr(line, ']');
    if (!end)
        return false;
    *end = '\0';
    g_free(parser->section);
    parser->section = section_name(line + 1, parser->file);
    g_clear_pointer(&parser->group, g_free);
    parser->last = NULL;
    g_hash_table_replace(parser->values, g_strconcat(parser->section, "\n", NULL), g_strdup(""));
    return true;
}

/* A command keeps its quotes and its "#". */
static char *clean_value(const char *key, char *value)
{
    if (g_str_equal(key, "credential_process"))
        return g_strstrip(value);
    for (char *at = value; *at; at++)
        if (g_ascii_isspace(at[0]) && (at[1] == '#' || at[1] == ';'))
            at[1] = '\0';
    return unquote(value);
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

static bool continue_value(Parser *parser, const char *line)
{
    if (!parser->last)
        return false;
    char *entry = g_strdup(parser->last);
    char *value = g_strconcat(g_hash_table_lookup(parser->values, entry), " ", line, NULL);
    g_hash_table_replace(parser->values, entry, g_strstrip(value));
    parser->last = entry;
    return true;
}

static bool parse_line(Parser *parser, char *line)
{
    size_t indent = strspn(line, " \t");
    if (strchr("#;", *g_strstrip(line))) /* Or empty. */
        return true;
    if (*line == '[')
        return begin_section(parser, line);
    size_t len = strspn(line, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.-");
    char *mark = line + len + strspn(line + len, " \t");
    if (!g_ascii_isalpha(*line) || (*mark != '=' && *mark != ':'))
        return indent > 0 && continue_value(parser, line);
    if (!parser->section)
        return false;
    g_autofree char *key = g_ascii_strdown(line, (gssize)len);
    add_value(parser, key, clean_value(key, mark + 1), indent);
    return true;
}

GHashTable *aws_file_parse(const char *path, const char *text, AwsFile file, GError **error)
{
    g_autoptr(GString) plain = g_string_new(text);
    g_string_replace(plain, "\r\n", "\n", 0);
    g_string_replace(plain, "\u00a0", " ", 0); /* Comes with text that is pasted from a page. */
    g_auto(GStrv) lines = g_strsplit_set(plain->str, "\r\n", -1);
    g_autoptr(GHashTable) values = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    Parser parser = {.file = file, .values = values};
    char **line = lines;
    while (*line && parse_line(&parser, *line))
        line++;
    g_free(parser.section);
    g_free(parser.group);
    if (*line)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s, line %td: neither a [section] nor a 'name = value' within one; "
                         "correct it, or put # in front",
                         path, line - lines + 1);
    return g_steal_pointer(&values);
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
