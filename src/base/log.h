/* The log: one line a message, with control characters escaped. Any thread may write to it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Messages go to standard error until one of these is called. */
bool log_to_file(const char *path, GError **error);
void log_to_syslog(void);

/* A message that was written in the last few seconds is not written again. */
void log_info(const char *format, ...) G_GNUC_PRINTF(1, 2);
void log_warning(const char *format, ...) G_GNUC_PRINTF(1, 2);
void log_error(const char *format, ...) G_GNUC_PRINTF(1, 2);

typedef struct {
    int64_t time; /* Seconds since 1970. */
    bool is_error;
    char *message;
} LogProblem;

/* An array of the last few warnings and errors, oldest first. Sets *errors to the count of all. */
GArray *log_problems(uint64_t *errors);
