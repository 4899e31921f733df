/* The whole product, by path and with no FUSE in it. Any thread may call any of this. */
#pragma once

#include "run/run.h"
#include "source/source.h"
#include "tree/local_layer.h"
#include "tree/node.h"
#include "tree/options.h"

typedef struct Tree Tree;

/* Opens the cache and every source. `options` must outlive the tree. */
Tree *tree_open(TreeOptions *options, GError **error);
/* The same, but each Dir in `stores` stands for the source of its index. NULL ones are opened. */
Tree *tree_open_stores(TreeOptions *options, const GPtrArray *stores, GError **error);
/* No node may be in use. */
void tree_close(Tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tree, tree_close)

Cache *tree_cache(const Tree *tree);
/* An array of Source, in order. Borrowed. */
const GPtrArray *tree_sources(const Tree *tree);
/* Every folder is listed again before it is next used. */
void tree_expire(const Tree *tree);
/* Whether some source is being asked, and has long given nothing. */
bool tree_has_stalled_source(const Tree *tree);
/* NULL unless the tree is writable. */
LocalLayer *tree_local_layer(const Tree *tree);
/* The owner and mode of the top, which is no more readable than any source that is merged there. */
Entry tree_describe_top(const Tree *tree);
/* --refresh, in seconds. */
double tree_refresh(const Tree *tree);
/* For how many seconds an answer may be reused, within what --refresh promises. */
double tree_attr_timeout(const Tree *tree);

/*
 * A path is relative, "" being the top, and leads through no link. These fail with ABSENT, and may
 * be called from within one another.
 */
Node *tree_lookup(Tree *tree, const char *path, GError **error);
/*
 * The same for a system call, which may be about to make the name. In an outage ABSENT may then be
 * a guess, if the tree is writable or has --allow-stale.
 */
Node *tree_lookup_lenient(Tree *tree, const char *path, GError **error);
/* The same for the kernel's lookup, which does not need a link's target: it may be deferred. */
Node *tree_lookup_deferring(Tree *tree, const char *path, GError **error);
/* The same for a file or link that is to be read. Fails if a local copy may be out of date. */
Node *tree_lookup_content(Tree *tree, const char *path, GError **error);
/* Asks every source even for a name of the local layer, whose other copies may narrow its mode. */
Node *tree_lookup_merged(Tree *tree, const char *path, GError **error);
/* A stored folder, as it is now. */
Dir *tree_open_dir(Tree *tree, const char *path, GError **error);
/* An array of Node. */
GPtrArray *tree_list(Tree *tree, const char *path, GError **error);
/* The same, going by the last listing of a store that does not answer. */
GPtrArray *tree_list_known(Tree *tree, const char *path, GError **error);

/* Fails with ABSENT unless the folder is a checkpoint, complete or not, by those listings. */
bool tree_find_checkpoint(Tree *tree, const char *path, GError **error);

/* Asks about the node at `path`, which can be walked meanwhile; otherwise as tree_ask_run(). */
typedef void *(*FolderQuestion)(Node *folder, void *data, GError **error);
void *tree_ask_folder(Tree *tree, const char *path, FolderQuestion question, void *data,
                      GError **error);

/* Returns an answer that borrows nothing from the run. It is asked again if it fails with STALE. */
typedef void *(*RunQuestion)(Run *run, void *data, GError **error);
/* Puts the question to the run at `path`. Fails with ABSENT if that is no run. */
void *tree_ask_run(Tree *tree, const char *path, RunQuestion question, void *data, GError **error);
/* The same, never by an old listing; and `with_hidden`, as if no name had a whiteout. */
void *tree_ask_run_strictly(Tree *tree, const char *path, bool with_hidden, RunQuestion question,
                            void *data, GError **error);
