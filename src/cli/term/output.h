/* How the subcommands write for people, and for programs. Strings are the caller's to g_free(). */
#pragma once

#include "control/json.h"

#include <stdio.h>

typedef enum { STYLE_PLAIN, STYLE_BOLD, STYLE_DIM, STYLE_GOOD, STYLE_WARN, STYLE_BAD } Style;

/* Whether `stream` is a terminal that can redraw a line. */
bool output_is_terminal(FILE *stream);

/* Prints to standard output with control characters escaped; in colour only on a terminal. */
void output_text(Style style, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* The same, and ends the line. */
#define output_line(...) (output_text(__VA_ARGS__), (void)putchar('\n'))

/* Indented, and valid UTF-8 whatever the names in it. */
void output_json(json_object *object);

char *output_size(uint64_t bytes);     /* "1.5 GiB" */
char *output_duration(double seconds); /* "45s", "3m 20s", "5h 2m", "12d" */

/* The same for members of an answer. Each is NULL if there is no such number. */
char *output_size_of(json_object *object, const char *key);
char *output_age_of(json_object *object, const char *key);   /* Of seconds since 1970. */
char *output_share_of(json_object *object, const char *key); /* "100%" only for all of it. */

/* "1 file", "1,200 files" */
char *output_counted(uint64_t count, const char *noun);

/* A line of a report: an indented label and its value, or nothing if that is NULL. */
void output_field(const char *label, Style style, const char *value);
/* One for each text in the object's "warnings", and for each entry of the log in its "recent". */
void output_problems(json_object *object);
