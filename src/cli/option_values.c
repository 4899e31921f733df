#include "cli/option_values.h"

#include "base/text.h"
#include "checkpoint/options.h"
#include "upload/options.h"

#include <math.h>

#define MAX_SECONDS 1e9

bool option_parse_switch(const char *text, void *field, GError **error)
{
    static Pattern on = {.source = "^(?:true|yes|on|1)$"}, off = {.source = "^(?:false|no|off|0)$"};
    *(bool *)field = pattern_matches(&on, text);
    return *(bool *)field || pattern_matches(&off, text) ||
           fail(error, CKPT_ERROR_USAGE, "use true or false, or give no value");
}

bool option_parse_text(const char *text, void *field, G_GNUC_UNUSED GError **error)
{
    g_free(*(char **)field);
    *(char **)field = g_strdup(text);
    return true;
}

/* No shell expands a "~" after "=", or in a file. */
bool option_parse_path(const char *text, void *field, GError **error)
{
    bool is_home = g_str_has_prefix(text, "~/");
    g_autofree char *path =
        g_canonicalize_filename(text + (is_home ? 2 : 0), is_home ? g_get_home_dir() : NULL);
    return option_parse_text(path, field, error);
}

bool option_parse_size(const char *text, void *field, GError **error)
{
    static Pattern size = {.source = "^\\d+(?:\\.\\d+)? *(?:[KMGT]i?)?B?$"};
    static const char units[] = "KMGT";
    char *rest = NULL;
    double bytes = g_ascii_strtod(text, &rest);
    rest += strspn(rest, " ");
    const char *unit = *rest ? strchr(units, g_ascii_toupper(*rest)) : NULL;
    bytes = ldexp(bytes, unit ? 10 * (int)(unit - units + 1) : 0);
    if (!pattern_matches(&size, text) || bytes >= 0x1p62)
        return fail(error, CKPT_ERROR_USAGE,
                    "not a size; give a number with K, M, G or T, such as 50G");
    *(int64_t *)field = (int64_t)bytes;
    return true;
}

bool option_parse_count(const char *text, void *field, GError **error)
{
    guint64 count;
    if (!g_ascii_string_to_unsigned(text, 10, 0, G_MAXINT, &count, NULL))
        return fail(error, CKPT_ERROR_USAGE, "give a whole number, 0 or more");
    *(unsigned *)field = (unsigned)count;
    return true;
}

bool option_parse_seconds(const char *text, void *field, GError **error)
{
    char *rest = NULL;
    double seconds = g_ascii_strtod(text, &rest);
    if (rest == text || (*rest && !g_str_equal(rest, "s")) ||
        !(seconds >= 0 && seconds <= MAX_SECONDS))
        return fail(error, CKPT_ERROR_USAGE, "give a number of seconds, such as 5 or 0.5");
    *(double *)field = seconds;
    return true;
}

bool option_parse_timeout(const char *text, void *field, GError **error)
{
    return option_parse_seconds(text, field, error) &&
           (*(double *)field > 0 || fail(error, CKPT_ERROR_USAGE, "give more than 0 seconds"));
}

bool option_parse_format(const char *text, void *field, GError **error)
{
    bool is_tar = g_ascii_strcasecmp(text, "tar") == 0;
    *(UploadFormat *)field = is_tar ? UPLOAD_TAR : UPLOAD_FILES;
    return is_tar || g_ascii_strcasecmp(text, "files") == 0 ||
           fail(error, CKPT_ERROR_USAGE, "use files or tar");
}

bool option_append(const char *text, void *field, G_GNUC_UNUSED GError **error)
{
    g_ptr_array_add(*(GPtrArray **)field, g_strdup(text));
    return true;
}
