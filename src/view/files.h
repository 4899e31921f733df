/* The names in a view's folder: its own files, and those that it carries from its source. */
#pragma once

#include "view/view.h"

typedef struct {
    Blob *blob;      /* A new reference; NULL for a folder. */
    int64_t mtime;   /* 0 for the view's own. */
    bool is_native;  /* It is one of native_files.h, and so comes from no side file. */
    unsigned fan_in; /* As in View, for a file of weights; else 0. */
} ViewFile;

/* `path` is that of a folder in the view, and "" its top. Fails with ABSENT. Modifiers are not
 * found.
 */
bool view_lookup(const ViewSpec *spec, const char *path, const char *name, ViewFile *file,
                 GError **error);
/* Only the names and kinds are filled in. */
Listing *view_list(const ViewSpec *spec, const char *path, GError **error);
