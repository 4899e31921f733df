/* Parsers for options' values. Each stores into `field`, or says what a right value looks like. */
#pragma once

#include "base/error.h"

typedef bool (*ValueParser)(const char *text, void *field, GError **error);

bool value_parse_switch(const char *text, void *field, GError **error);  /* bool */
bool value_parse_text(const char *text, void *field, GError **error);    /* char * */
bool value_parse_path(const char *text, void *field, GError **error);    /* char *, made absolute */
bool value_parse_size(const char *text, void *field, GError **error);    /* int64_t */
bool value_parse_count(const char *text, void *field, GError **error);   /* unsigned */
bool value_parse_seconds(const char *text, void *field, GError **error); /* double */
bool value_parse_timeout(const char *text, void *field, GError **error); /* double, above 0 */
bool value_parse_order(const char *text, void *field, GError **error);   /* bool: by time */
bool value_parse_format(const char *text, void *field, GError **error);  /* UploadFormat */
bool value_parse_metric(const char *text, void *field, GError **error);  /* RunOptions */
bool value_parse_pattern(const char *text, void *field, GError **error); /* GRegex * */
bool value_append(const char *text, void *field, GError **error);        /* GPtrArray * of text */
bool value_append_regex(const char *text, void *field, GError **error);  /* GPtrArray * of GRegex */
