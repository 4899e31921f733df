/* The whole product, by path and with no FUSE in it. Any thread may call any of this. */
#pragma once

#include "tree/node.h"
#include "tree/options.h"

typedef struct Tree Tree;

/* Opens the cache and every source. `options` must outlive the tree. */
Tree *tree_open(TreeOptions *options, GError **error);
/* No node may be in use. */
void tree_close(Tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tree, tree_close)

Cache *tree_cache(const Tree *tree);
/* For how many seconds an answer may be reused, within what --refresh promises. */
double tree_answer_life(const Tree *tree);

/* A path is relative, "" being the top, and leads through no link. Both fail with ABSENT. */
Node *tree_lookup(Tree *tree, const char *path, GError **error);
/* An array of Node. */
GPtrArray *tree_list(Tree *tree, const char *path, GError **error);
