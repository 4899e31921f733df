/* Follows the links in a path, as the kernel would on a mount, and keeps a record of the way. */
#pragma once

#include "base/path.h"
#include "base/text.h"
#include "tree/tree.h"

typedef struct {
    char *path, *target; /* A link, and its text. */
    bool is_volatile;
} Link;

typedef struct {
    const User *user; /* If set beforehand, each folder on the way must let this user through. */
    bool is_denied;   /* One did not. */
    GArray *hops;
    /* It leads through no link. It names `node`, or else what could not be found or followed. */
    char *path;
    Node *node;
    /* If `node` is a link that leaves the tree: the absolute path that the whole stands for. */
    char *outside;
} ResolvedPath;

/* Fills in the zeroed trail even if it fails. No link may lead above `top`, which `path` is in. */
bool resolve_path(Tree *tree, const char *top, const char *path, ResolvedPath *trail,
                  GError **error);
void resolved_path_clear(ResolvedPath *trail);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ResolvedPath, resolved_path_clear)
