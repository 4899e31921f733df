/* Everything at or below a path, with each file pinned to one version, for copying or fetching. */
#pragma once

#include "base/request.h"
#include "tree/resolve.h"

/* The file that the path ends at, also if that lies outside of the tree. Takes no folder. */
Blob *collect_file(const ResolvedPath *resolved, GError **error);

typedef struct {
    const char *top;          /* As for resolve_path(). */
    const GPtrArray *exclude; /* Shell patterns for the names to leave out, or NULL. */
    CancelToken *cancel;      /* Withdrawing it ends the search. May be NULL. */
} CollectOptions;

/*
 * An array of Node, each named by its path from the resolved path, a folder before what it holds.
 * The first is that end itself, "". Every file has a blob. A stored link stays one if it leads to
 * something else in the array, to nothing, or to a folder above itself or outside of the tree; any
 * other is replaced by what it leads to. A run's virtual names are left out.
 */
GPtrArray *collect(Tree *tree, const ResolvedPath *resolved, const CollectOptions *options,
                   GError **error);
