/* Small string helpers. Every returned string is the caller's to g_free(). */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Ignores ASCII letter case. */
bool text_has_suffix(const char *text, const char *suffix);

/* Whether `path` is `folder` or lies below it, going by their text alone. */
bool text_is_within(const char *path, const char *folder);

/* What follows the last slash, borrowed; and what comes before it, or "". */
const char *text_base_name(const char *path);
char *text_parent(const char *path);

/* A built-in regular expression. It ignores letter case and is compiled on first use. */
typedef struct {
    const char *source;
    GRegex *compiled;
} Pattern;
GRegex *pattern_regex(Pattern *pattern);
bool pattern_matches(Pattern *pattern, const char *text);

/* A copy that is safe on one line of a log or a terminal: control and non-UTF-8 bytes are \xNN. */
char *text_printable(const char *text);

/* A text file's bytes as a string: without a byte order mark, and converted if it is UTF-16. */
char *text_decode(const void *bytes, size_t len);

/* 32 hex digits that stand for the bytes. Not proof against someone who seeks a collision. */
char *text_digest(const void *bytes, size_t len);

/* The one of `names`, borrowed, that was likeliest meant; NULL if none is near. */
const char *text_nearest(const char *mistyped, const GPtrArray *names);
