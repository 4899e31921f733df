/* Small string helpers. Every returned string is the caller's to g_free(). */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Ignores ASCII letter case. */
bool text_has_suffix(const char *text, const char *suffix);

/* A built-in regular expression. It ignores letter case and is compiled on first use. */
typedef struct {
    const char *source;
    GRegex *compiled;
} Pattern;
GRegex *pattern_regex(Pattern *pattern);
bool pattern_matches(Pattern *pattern, const char *text);

/* A copy that is safe on one line of a log or a terminal: control and non-UTF-8 bytes are \xNN. */
char *text_printable(const char *text);

/* A UTF-8 file's bytes as a string, without a byte order mark. Fails with FORMAT, naming `name`. */
char *text_decode(const char *name, const void *bytes, size_t len, GError **error);
/* The same from a local file of up to 1 MiB. Fails with `code`. */
char *text_read_file(const char *path, CkptError code, GError **error);

/* Appends `text`, or NULL, to a key in such a way that no other fields could give that key. */
void text_append_field(GString *key, const char *text);

/* 32 hex digits that stand for the bytes. Not proof against someone who seeks a collision. */
char *text_digest(const void *bytes, size_t len);

/* The one of `names`, borrowed, that was likeliest meant; NULL if none is near. */
const char *text_nearest(const char *mistyped, const GPtrArray *names);
