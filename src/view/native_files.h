/* The files of a view that are in its source's own format, for loaders that read no other. */
#pragma once

#include "view/view.h"

#define ORBAX_FOLDER "orbax"

/* The names that they have in `folder`, which is a path within the view. Nothing is laid out for
 * "". */
bool native_list(View *view, const char *folder, Listing *names, GError **error);

/* Sets *owner to the view if the path, within it, is theirs or is below theirs; else to NULL. */
bool native_find_owner(const ViewSpec *spec, const char *path, View **owner, GError **error);
/* For such a path: sets *file to a new reference, or to NULL for a folder. Fails with ABSENT. */
bool native_lookup(View *view, const char *path, Blob **file, GError **error);

/* For native_files.c. Each adds to a tree from a path to its Blob, through native_add(). */
bool write_orbax(const View *view, GTree *files, GError **error);
bool write_keras(const View *view, GTree *files, GError **error);
/* The file is `parts` end to end. */
void native_add(const View *view, GTree *files, const char *path, GPtrArray *parts);
/* Takes over `bytes`. */
void native_add_whole(const View *view, GTree *files, const char *path, Blob *bytes);
