/* Parsers for options' values. Each stores into `field`, or says what a right value looks like. */
#pragma once

#include "tree/settings/values.h"

typedef bool (*ValueParser)(const char *text, void *field, GError **error);

bool option_parse_switch(const char *text, void *field, GError **error); /* bool */
bool option_parse_text(const char *text, void *field, GError **error);   /* char * */
bool option_parse_path(const char *text, void *field, GError **error);   /* char *, made absolute */
bool option_parse_size(const char *text, void *field, GError **error);   /* int64_t */
bool option_parse_count(const char *text, void *field, GError **error);  /* unsigned */
bool option_parse_seconds(const char *text, void *field, GError **error); /* double */
bool option_parse_timeout(const char *text, void *field, GError **error); /* double, above 0 */
bool option_parse_format(const char *text, void *field, GError **error);  /* UploadFormat */
bool option_append(const char *text, void *field, GError **error);        /* GPtrArray * of text */
