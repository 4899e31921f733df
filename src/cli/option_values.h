/* Parsers for options' values. Each stores into `field`, or says what a right value looks like. */
#pragma once

#include "base/error.h"

typedef bool (*ValueParser)(const char *text, void *field, GError **error);

bool option_parse_switch(const char *text, void *field, GError **error); /* bool */
bool option_parse_text(const char *text, void *field, GError **error);   /* char * */
bool option_parse_path(const char *text, void *field, GError **error);   /* char *, made absolute */
bool option_parse_size(const char *text, void *field, GError **error);   /* int64_t */
bool option_parse_count(const char *text, void *field, GError **error);  /* unsigned */
bool option_parse_seconds(const char *text, void *field, GError **error); /* double */
bool option_parse_timeout(const char *text, void *field, GError **error); /* double, above 0 */
bool option_parse_order(const char *text, void *field, GError **error);   /* bool: by time */
bool option_parse_format(const char *text, void *field, GError **error);  /* UploadFormat */
bool option_parse_metric(const char *text, void *field, GError **error);  /* RunOptions */
bool option_parse_pattern(const char *text, void *field, GError **error); /* GRegex * */
bool option_append(const char *text, void *field, GError **error);        /* GPtrArray * of text */
bool option_append_regex(const char *text, void *field, GError **error); /* GPtrArray * of GRegex */
