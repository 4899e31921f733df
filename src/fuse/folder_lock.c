#include "fuse/folder_lock.h"

#include "base/path.h"
#include "base/request.h"
#include "fuse/alias/aliases.h"
#include "tree/run_names.h"

#include <errno.h>

/* Some other source may be the one that has stalled. */
#define LEAST_WAIT G_TIME_SPAN_SECOND
#define MAX_LISTING_AGE (250 * G_TIME_SPAN_MILLISECOND)

/* Stands in for the thread's requester. */
typedef struct {
    Requester base;
    const Requester *outer;
    const Tree *tree;
    _Atomic bool gave_up;
} ShortWait;

static bool is_cancelled(const Requester *self)
{
    ShortWait *wait = (ShortWait *)self;
    if (g_get_monotonic_time() - self->since > LEAST_WAIT && tree_has_stalled_source(wait->tree))
        wait->gave_up = true;
    return wait->gave_up || wait->outer->is_cancelled(wait->outer);
}

Node *folder_lock_lookup(Tree *tree, const char *path, GError **error)
{
    const char *name = path_base_name(path);
    const Requester *outer = context_get()->requester;
    if (!outer || !tree_local_layer(tree) || !virtual_is_reserved(name))
        return tree_lookup_deferring(tree, path, error);
    ShortWait wait = {{outer->since, is_cancelled}, outer, tree, false};
    g_autoptr(GError) failure = NULL;
    context_get()->requester = &wait.base;
    g_autoptr(Node) node = tree_lookup_lenient(tree, path, &failure);
    context_get()->requester = outer;
    if (!wait.gave_up || !error_is(failure, CKPT_ERROR_WOULD_BLOCK)) {
        if (!node)
            error_propagate(error, &failure);
        return g_steal_pointer(&node);
    }
    /* A file's size cannot be left for later. */
    if (g_str_equal(name, INDEX_NAME))
        return fail_null(error, CKPT_ERROR_IO, "%s: a store is not responding; try again later",
                         path);
    node = virtual_placeholder(name);
    return node->kind == ENTRY_DIR ? g_steal_pointer(&node) : node_new_deferred_link(name, 0);
}

bool folder_lock_serve_readlink(const Request *request, GError **error)
{
    g_autoptr(Node) node = tree_lookup_lenient(request->server->tree, request->path, error);
    if (!node)
        return false;
    Request resolved = *request;
    resolved.extra = node->target;
    return node->target ? aliases_serve_readlink(&resolved, error)
                        : fail_errno(error, ESTALE, "%s: is no longer a link", request->path);
}

/* opendir() and fts pass O_NONBLOCK. Whoever only syncs a folder does not, and must not wait. */
bool folder_lock_lists_early(const Tree *tree, int flags)
{
    return tree_local_layer(tree) && flags & O_NONBLOCK;
}

bool folder_lock_list_early(Tree *tree, const char *path, EarlyListing *early, GError **error)
{
    early->changes = local_layer_changes(tree_local_layer(tree));
    early->nodes = tree_list(tree, path, &early->failure);
    early->taken = g_get_monotonic_time();
    return !error_is(early->failure, CKPT_ERROR_WOULD_BLOCK) ||
           error_propagate(error, &early->failure);
}

GPtrArray *folder_lock_list(Tree *tree, const char *path, EarlyListing *early, GError **error)
{
    if (error_is(early->failure, CKPT_ERROR_IO)) {
        error_propagate(error, &early->failure);
        return NULL;
    }
    bool is_good = early->nodes && g_get_monotonic_time() - early->taken < MAX_LISTING_AGE &&
                   early->changes == local_layer_changes(tree_local_layer(tree));
    GPtrArray *nodes = is_good ? g_steal_pointer(&early->nodes) : NULL;
    early_listing_clear(early);
    return nodes ? nodes : tree_list(tree, path, error);
}

void early_listing_clear(EarlyListing *early)
{
    g_clear_pointer(&early->nodes, g_ptr_array_unref);
    g_clear_error(&early->failure);
}
