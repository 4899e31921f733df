#include "tree/settings/values.h"

#include "base/text.h"
#include "checkpoint/options.h"

bool option_parse_order(const char *text, void *field, GError **error)
{
    *(bool *)field = g_ascii_strcasecmp(text, "mtime") == 0;
    return *(bool *)field || g_ascii_strcasecmp(text, "step") == 0 ||
           fail(error, CKPT_ERROR_USAGE, "use step or mtime");
}

bool option_parse_metric(const char *text, void *field, GError **error)
{
    RunOptions *options = field;
    options->direction = text_has_suffix(text, ":min")   ? DIRECTION_MIN
                         : text_has_suffix(text, ":max") ? DIRECTION_MAX
                                                         : DIRECTION_UNKNOWN;
    const char *colon = strrchr(text, ':');
    if (colon && !options->direction)
        return fail(error, CKPT_ERROR_USAGE, "the direction must be :min or :max");
    g_free(options->metric);
    options->metric =
        colon == text ? NULL : g_strndup(text, colon ? (size_t)(colon - text) : strlen(text));
    return true;
}

/* Raw, because the names that it meets need not be UTF-8. */
static GRegex *compile(const char *text, GRegexCompileFlags flags, GError **error)
{
    g_autoptr(GError) failure = NULL;
    GRegex *regex = g_regex_new(text, flags | G_REGEX_RAW, 0, &failure);
    if (!regex)
        return fail_null(error, CKPT_ERROR_USAGE, "not a regular expression (%s); correct it",
                         failure->message);
    return regex;
}

GRegex *pattern_compile_whole(const char *text, GError **error)
{
    return compile(text, G_REGEX_ANCHORED, error);
}

bool option_parse_pattern(const char *text, void *field, GError **error)
{
    g_autoptr(GRegex) bare = compile(text, 0, error);
    if (!bare)
        return false;
    if (g_regex_get_capture_count(bare) == 0)
        return fail(error, CKPT_ERROR_USAGE,
                    "has no group; put the step in parentheses, as in ckpt-(\\d+)\\.pt");
    g_autofree char *whole = g_strconcat("(?:", text, ")\\z", NULL);
    g_clear_pointer((GRegex **)field, g_regex_unref);
    *(GRegex **)field = pattern_compile_whole(whole, error);
    return *(GRegex **)field != NULL;
}

bool option_append_regex(const char *text, void *field, GError **error)
{
    GRegex *regex = compile(text, G_REGEX_ANCHORED, error);
    if (regex)
        g_ptr_array_add(*(GPtrArray **)field, regex);
    return regex != NULL;
}
