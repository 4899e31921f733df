/* The whole product, by path and with no FUSE in it. Any thread may call any of this. */
#pragma once

#include "run/run.h"
#include "source/listing_cache.h"
#include "tree/local_layer.h"
#include "tree/node.h"
#include "tree/options.h"

typedef struct Tree Tree;

/* Opens the cache and every source. `options` must outlive the tree. */
Tree *tree_open(TreeOptions *options, GError **error);
/* No node may be in use. */
void tree_close(Tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tree, tree_close)

Cache *tree_cache(const Tree *tree);
/* The ListingCache of each source, in order. Borrowed. */
const GPtrArray *tree_listing_caches(const Tree *tree);
/* A source as store_open() gave it, and the NAME that it is shown under or "". Borrowed. */
Dir *tree_store(const Tree *tree, guint index, const char **name);
/* Takes `top`, and returns what is to stand for it. */
typedef Dir *(*DirWrapper)(Dir *top, void *data);
/* Shows the source that has `listings` through a wrapper. Only before the tree is used. */
void tree_wrap_source(Tree *tree, ListingCache *listings, DirWrapper wrap, void *data);
/* NULL unless the tree is writable. */
LocalLayer *tree_local_layer(const Tree *tree);
/* For how many seconds an answer may be reused, within what --refresh promises. */
double tree_attr_timeout(const Tree *tree);

/* A path is relative, "" being the top, and leads through no link. Both fail with ABSENT. */
Node *tree_lookup(Tree *tree, const char *path, GError **error);
/* An array of Node. */
GPtrArray *tree_list(Tree *tree, const char *path, GError **error);
/* The same, going by the last listing of a store that does not answer. */
GPtrArray *tree_list_known(Tree *tree, const char *path, GError **error);

/* Returns an answer that borrows nothing from the run. It is asked again if it fails with STALE. */
typedef void *(*RunQuestion)(Run *run, void *data, GError **error);
/* Puts the question to the run at `path`. Fails with ABSENT if that is no run. */
void *tree_ask_run(Tree *tree, const char *path, RunQuestion question, void *data, GError **error);
