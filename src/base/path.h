/* Paths as text, where "" is the top of a tree. The caller frees the strings that are not const. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Either may be "". */
char *path_join(const char *folder, const char *name);

/* What follows the last slash; and what comes before it, or "". */
const char *path_base_name(const char *path);
char *path_parent(const char *path);

/* Whether `path` is `folder` or lies below it. No relative path is within "". */
bool path_is_within(const char *path, const char *folder);
/* What follows `folder` in `path`, or NULL if that is not within it. All of it follows "". */
const char *path_within(const char *path, const char *folder);
