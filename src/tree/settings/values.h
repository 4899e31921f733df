/* Parsers for the values that both an option and a ckptfs.conf can give. */
#pragma once

#include "base/error.h"

bool option_parse_order(const char *text, void *field, GError **error);   /* bool: by time */
bool option_parse_metric(const char *text, void *field, GError **error);  /* RunOptions */
bool option_parse_pattern(const char *text, void *field, GError **error); /* GRegex * */
bool option_append_regex(const char *text, void *field, GError **error); /* GPtrArray * of GRegex */

/* Compiles again the text of what option_parse_pattern() made. */
GRegex *pattern_compile_whole(const char *text, GError **error);
