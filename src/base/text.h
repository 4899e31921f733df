/* Small string helpers. Every returned string is the caller's to g_free(). */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Ignores ASCII letter case. */
bool text_has_suffix(const char *text, const char *suffix);

/* A copy that is safe on one line of a log or a terminal: control and non-UTF-8 bytes are \xNN. */
char *text_printable(const char *text);

/* A text file's bytes as a string: without a byte order mark, and converted if it is UTF-16. */
char *text_decode(const void *bytes, size_t len);

/* 32 hex digits that stand for the bytes. Not proof against someone who seeks a collision. */
char *text_digest(const void *bytes, size_t len);
