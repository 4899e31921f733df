#include "cli/term/output.h"

#include "base/text.h"

#include <unistd.h>

bool output_is_terminal(FILE *stream)
{
    return isatty(fileno(stream)) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

static bool has_colour(void)
{
    const char *refusal = g_getenv("NO_COLOR");
    return (!refusal || !*refusal) && output_is_terminal(stdout);
}

void output_text(Style style, const char *format, ...)
{
    static const int codes[] = {
        [STYLE_BOLD] = 1, [STYLE_DIM] = 2, [STYLE_GOOD] = 32, [STYLE_WARN] = 33, [STYLE_BAD] = 31};
    va_list args;
    va_start(args, format);
    g_autofree char *raw = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *text = text_printable(raw);
    if (style != STYLE_PLAIN && *text && has_colour())
        printf("\033[%dm%s\033[0m", codes[style], text);
    else
        fputs(text, stdout);
}

void output_json(json_object *object)
{
    g_autoptr(GBytes) bytes = json_print(object);
    g_autofree char *text =
        g_utf8_make_valid(g_bytes_get_data(bytes, NULL), (gssize)g_bytes_get_size(bytes));
    fputs(text, stdout);
}

char *output_size(uint64_t bytes)
{
    if (bytes < 1024)
        return g_strdup_printf("%u B", (unsigned)bytes);
    double size = (double)bytes / 1024;
    const char *unit = "KMGTPE";
    for (; size >= 1023.95; unit++)
        size /= 1024;
    return g_strdup_printf("%.1f %ciB", size, *unit);
}

char *output_duration(double seconds)
{
    unsigned whole = (unsigned)CLAMP(seconds, 0, G_MAXINT), minutes = whole / 60;
    if (minutes == 0)
        return g_strdup_printf("%us", whole);
    if (minutes < 60)
        return g_strdup_printf("%um %us", minutes, whole % 60);
    if (minutes < 48 * 60)
        return g_strdup_printf("%uh %um", minutes / 60, minutes % 60);
    return g_strdup_printf("%ud", minutes / (24 * 60));
}

char *output_size_of(json_object *object, const char *key)
{
    return json_member(object, key, json_type_int) ? output_size(json_get_count(object, key))
                                                   : NULL;
}

char *output_age_of(json_object *object, const char *key)
{
    uint64_t time = json_get_count(object, key);
    return time ? output_duration((double)g_get_real_time() / G_USEC_PER_SEC - (double)time) : NULL;
}

char *output_share_of(json_object *object, const char *key)
{
    double share;
    return json_number(object, key, &share) ? g_strdup_printf("%d%%", (int)(share * 100)) : NULL;
}

char *output_counted(uint64_t count, const char *noun)
{
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%" G_GUINT64_FORMAT, count);
    for (gssize at = (gssize)text->len - 3; at > 0; at -= 3)
        g_string_insert_c(text, at, ',');
    g_string_append_printf(text, " %s%s", noun, count == 1 ? "" : "s");
    return g_string_free(text, FALSE);
}

void output_field(const char *label, Style style, const char *value)
{
    if (!value)
        return;
    output_text(STYLE_DIM, "  %-12s ", label);
    output_line(style, "%s", value);
}

void output_problems(json_object *object)
{
    JSON_FOR_EACH (warning, object, "warnings")
        output_field("warning", STYLE_WARN, json_object_get_string(warning));
    JSON_FOR_EACH (problem, object, "recent") {
        g_autofree char *age = output_age_of(problem, "time");
        g_autofree char *line = g_strdup_printf("%s ago: %s", age, json_text(problem, "message"));
        const char *level = json_text(problem, "level");
        output_field(level, g_str_equal(level, "error") ? STYLE_BAD : STYLE_WARN, line);
    }
}
