/* The layouts whose files cannot be understood one by one. */
#pragma once

#include "base/dir.h"
#include "verify/findings.h"

/* From each file's name to its items. NULL, with no error, if it is no distributed checkpoint. */
GHashTable *verify_list_items(Dir *dir, const Listing *listing, GError **error);
/* A file of those, with its value in that table. */
void verify_items(const Subject *subject, Blob *file, GArray *items);

/* Whether the folder is the top of one of Orbax's trees. */
bool verify_is_tree(const Listing *listing);
/* `files` has the Blob of every file below it. */
void verify_tree(const Subject *subject, Dir *dir, const GPtrArray *files);
