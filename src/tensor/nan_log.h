/* Which inputs brought NaN into a mean. That shows only when the mean is read. */
#pragma once

#include <glib.h>

typedef struct NanLog NanLog;

/* `id` stands for the mean, `name` is for messages, and `inputs` are the inputs' names. */
NanLog *nan_log_new(const char *id, const char *name, const char *const *inputs, size_t count);
NanLog *nan_log_ref(NanLog *log); /* Both accept NULL. */
void nan_log_unref(NanLog *log);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NanLog, nan_log_unref)

/* Warns of an input, the first time. Any thread may call. */
void nan_log_note(NanLog *log, size_t input, const char *tensor);

/* The warnings about the mean with that id, if it is among the last few that had any. */
GStrv nan_log_warnings(const char *id);
