/* Which names may be changed, and how one that another source has becomes local. */
#pragma once

#include "write/edit.h"

/* The stored name at `path`. Fails with EROFS for a virtual one. */
Node *editable_find(Tree *tree, const char *path, GError **error);

/* Whether `path` may be made. */
bool editable_check_new(Tree *tree, const char *path, GError **error);

/*
 * Gives `node`, at `path`, a local copy with the same mode and time, unless it has one. Of a file
 * it takes the first `len` bytes. The copy appears whole or not at all.
 */
bool copy_up(Tree *tree, const char *path, const Node *node, uint64_t len, const Owner *owner,
             GError **error);
