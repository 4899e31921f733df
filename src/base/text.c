#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#define FILE_LIMIT (1 << 20)

bool text_has_suffix(const char *text, const char *suffix)
{
    size_t len = strlen(text), suffix_len = strlen(suffix);
    return len >= suffix_len && g_ascii_strcasecmp(text + len - suffix_len, suffix) == 0;
}

GRegex *pattern_regex(Pattern *pattern)
{
    /* Raw, because a file's name need not be UTF-8. */
    const GRegexCompileFlags flags = G_REGEX_CASELESS | G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY;
    if (g_once_init_enter(&pattern->compiled))
        g_once_init_leave(&pattern->compiled, g_regex_new(pattern->source, flags, 0, NULL));
    return pattern->compiled;
}

bool pattern_matches(Pattern *pattern, const char *text)
{
    return g_regex_match(pattern_regex(pattern), text, 0, NULL);
}

char *text_printable(const char *text)
{
    GString *out = g_string_new(NULL);
    while (*text) {
        gunichar c = g_utf8_get_char_validated(text, -1);
        if (!g_unichar_validate(c) || g_unichar_iscntrl(c)) {
            g_string_append_printf(out, "\\x%02x", (unsigned char)*text++);
        } else {
            g_string_append_unichar(out, c);
            text = g_utf8_next_char(text);
        }
    }
    return g_string_free(out, FALSE);
}

char *text_decode(const char *name, const void *bytes, size_t len, GError **error)
{
    const char *text = len ? bytes : "";
    if (memchr(text, '\0', len))
        return fail_null(error, CKPT_ERROR_FORMAT,
                         "%s: has zero bytes, as UTF-16 or a damaged file does; save it as UTF-8",
                         name);
    size_t mark = len >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
    return g_strndup(text + mark, len - mark);
}

char *text_read_file(const char *path, CkptError code, GError **error)
{
    FILE *file = fopen(path, "rbe");
    g_autofree char *bytes = g_malloc(FILE_LIMIT + 1);
    size_t len = file ? fread(bytes, 1, FILE_LIMIT + 1, file) : 0;
    int failure = !file || ferror(file) ? errno : len > FILE_LIMIT ? EFBIG : 0;
    if (file)
        fclose(file);
    if (failure)
        return fail_null(error, code, "%s: %s; name a readable text file of up to 1 MiB", path,
                         g_strerror(failure));
    g_autoptr(GError) cause = NULL;
    char *text = text_decode(path, bytes, len, &cause);
    return cause ? fail_null(error, code, "%s", cause->message) : text;
}

void text_append_field(GString *key, const char *text)
{
    g_string_append_printf(key, " %td:%s", text ? (ptrdiff_t)strlen(text) : -1, text ? text : "");
}

char *text_digest(const void *bytes, size_t len)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, len);
    return g_strdup_printf("%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

/* Levenshtein's distance. */
static size_t distance(const char *one, const char *other)
{
    size_t len = strlen(other);
    g_autofree size_t *row = g_new(size_t, len + 1);
    for (size_t j = 0; j <= len; j++)
        row[j] = j;
    for (; *one; one++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= len; j++) {
            size_t changed = diagonal + (g_ascii_tolower(*one) != g_ascii_tolower(other[j - 1]));
            diagonal = row[j];
            row[j] = MIN(changed, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[len];
}

const char *text_nearest(const char *mistyped, const GPtrArray *names)
{
    const char *nearest = NULL;
    size_t least = 2 + strlen(mistyped) / 4;
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        size_t found = g_str_has_prefix(name, mistyped) ? 1 : distance(mistyped, name);
        if (found < least) {
            nearest = name;
            least = found;
        }
    }
    return nearest;
}
