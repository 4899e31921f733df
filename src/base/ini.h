/*
 * Files of settings, such as --config and ~/.aws/config. inih's lines are too short for a session
 * token, and GKeyFile knows neither indentation nor a name without a value.
 */
#pragma once

#include "base/error.h"

/* A line that is neither blank nor a comment. */
typedef struct {
    size_t indent;
    const char *text; /* All of it, without the spaces around it. */
    char *section;    /* The title, if the line is a "[section]"; else NULL. */
    const char *name;
    bool is_assignment; /* "=" or ":" follows the name, and not just a space. */
    const char *raw;    /* What follows that. */
    const char *value;  /* The same without quotes and comment. NULL if the name stands alone. */
} IniLine;

typedef bool (*IniVisit)(const IniLine *line, void *data, GError **error);

/* Puts `name` and the line's number in front of an error. Its own errors are USAGE. */
bool ini_parse(const char *name, const char *text, IniVisit visit, void *data, GError **error);

/* Cuts the spaces, the quotes and a comment off `value`, in place. */
char *ini_unquote(char *value);
