#include "base/ini.h"

#include "base/text.h"

/* A "#" or ";" opens a comment only after a space, outside quotes. */
char *ini_unquote(char *value)
{
    char *start = value + strspn(value, " \t");
    char *closing = *start && strchr("\"'", *start) ? strchr(start + 1, *start) : NULL;
    for (char *at = closing ? closing : value; *at; at++)
        if (g_ascii_isspace(at[0]) && (at[1] == '#' || at[1] == ';'))
            at[1] = '\0';
    size_t len = strlen(g_strchomp(start));
    if (!closing || start[len - 1] != *start)
        return start;
    start[len - 1] = '\0';
    return start + 1;
}

static bool visit_line(char *text, IniVisit visit, void *data, GError **error)
{
    size_t indent = strspn(text, " \t");
    if (strchr("#;", *g_strstrip(text))) /* Or empty. */
        return true;
    g_autofree char *name = g_strndup(text, strcspn(text, "=: \t"));
    const char *mark = text + strlen(name) + strspn(text + strlen(name), " \t");
    IniLine line = {indent, text, .name = name, .is_assignment = *mark == '=' || *mark == ':'};
    g_autofree char *rest = g_strdup(mark + line.is_assignment);
    line.raw = mark + line.is_assignment + strspn(rest, " \t");
    line.value = strchr("#;", *mark) ? NULL : ini_unquote(rest);
    const char *end = *text == '[' ? strchr(text, ']') : NULL;
    g_autofree char *section = end ? g_strndup(text + 1, (size_t)(end - text - 1)) : NULL;
    line.section = section;
    if (strstr(name, "\u00a0") || (line.value && strstr(line.value, "\u00a0")))
        return fail(error, CKPT_ERROR_USAGE, "has a non-breaking space; type the line again");
    return visit(&line, data, error);
}

bool ini_parse(const char *name, const char *text, IniVisit visit, void *data, GError **error)
{
    static Pattern line_end = {.source = "\\r\\n?|\\n"};
    g_auto(GStrv) lines = g_regex_split(pattern_regex(&line_end), text, 0);
    for (char **line = lines; *line; line++) {
        if (!visit_line(*line, visit, data, error)) {
            g_prefix_error(error, "%s, line %td: ", name, line - lines + 1);
            return false;
        }
    }
    return true;
}
