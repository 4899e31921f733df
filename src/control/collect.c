#include "control/collect.h"

#include "base/path.h"
#include "control/run_queries.h"
#include "store/local/blob.h"
#include "store/local/dir.h"

#include <errno.h>
#include <fnmatch.h>

/* Links to folders can lead round in circles. */
#define MAX_DEPTH 64

typedef struct {
    Tree *tree;
    const CollectOptions *options;
    const char *start;
    GPtrArray *nodes;
} Collector;

static Node *pin_local(const char *path, const char *name, GError **error)
{
    struct stat status;
    if (stat(path, &status) != 0) {
        error_set_errno(error, errno, path);
        return NULL;
    }
    if (!S_ISREG(status.st_mode))
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: lies outside of the sources; use it there, or add it as a source",
                         path);
    char version[LOCAL_VERSION_SIZE];
    local_version(&status, version);
    Entry entry = {.name = name, .version = version};
    local_describe(&status, &entry);
    Node *node = node_new_file(name, local_blob_new(path, &entry), entry.mtime);
    node->mode = entry.mode;
    return node;
}

/* A copy of `node` under another name. `outside` is where it leads if it is a link. */
static Node *pin(const Node *node, const char *outside, const char *name, GError **error)
{
    if (outside || node->local_path)
        return pin_local(outside ? outside : node->local_path, name, error);
    Node *copy = node->blob ? node_new_file(name, blob_ref(node->blob), node->mtime)
                            : node_new(sizeof *copy, name, ENTRY_DIR, node->mtime);
    node_set_access(copy, node_access(node));
    copy->fan_in = node->fan_in;
    copy->weights_only = node->weights_only;
    return copy;
}

Blob *collect_file(const ResolvedPath *resolved, GError **error)
{
    g_autoptr(Node) node = pin(resolved->node, resolved->outside, "", error);
    return node ? g_steal_pointer(&node->blob) : NULL;
}

static bool is_excluded(const Collector *collector, const char *name)
{
    const GPtrArray *patterns = collector->options->exclude;
    for (guint i = 0; patterns && i < patterns->len; i++)
        if (fnmatch(patterns->pdata[i], name, 0) == 0)
            return true;
    return false;
}

static bool add(Collector *collector, const char *path, const Node *node, const char *outside,
                const char *name, unsigned depth, GError **error);

/* Whether the link will lead to the same thing in a copy: so it never climbs above the start. */
static bool stays_inside(const Collector *collector, const char *path, const char *name)
{
    g_auto(ResolvedPath) resolved = {0};
    if (g_strcmp0(path_within(path, collector->start), name) != 0 ||
        !resolve_path(collector->tree, collector->start, path, &resolved, NULL) || resolved.outside)
        return false;
    for (guint i = 0; i < resolved.hops->len; i++)
        if (g_array_index(resolved.hops, Link, i).is_volatile)
            return false;
    return !is_excluded(collector, path_base_name(resolved.path));
}

static bool add_link(Collector *collector, const char *path, const Node *link, const char *name,
                     unsigned depth, GError **error)
{
    g_auto(ResolvedPath) resolved = {0};
    g_autoptr(GError) failure = NULL;
    if (!stays_inside(collector, path, name) &&
        resolve_path(collector->tree, collector->options->top, path, &resolved, &failure) &&
        (resolved.outside ? g_file_test(resolved.outside, G_FILE_TEST_IS_REGULAR)
                          : !path_within(path, resolved.path)))
        return add(collector, resolved.path, resolved.node, resolved.outside, name, depth, error);
    if (failure && !error_is(failure, CKPT_ERROR_ABSENT))
        return error_propagate(error, &failure);
    g_ptr_array_add(collector->nodes, node_new_link(name, link->target, link->mtime));
    return true;
}

static bool add_entry(Collector *collector, const char *folder, const Node *listed,
                      const char *folder_name, unsigned depth, GError **error)
{
    g_autofree char *path = path_join(folder, listed->name);
    g_autofree char *name = path_join(folder_name, listed->name);
    g_autoptr(Node) found = listed->needs_lookup ? tree_lookup(collector->tree, path, error) : NULL;
    if (listed->needs_lookup && !found)
        return false;
    const Node *node = found ? found : listed;
    return node->target ? add_link(collector, path, node, name, depth, error)
                        : add(collector, path, node, NULL, name, depth, error);
}

static bool add(Collector *collector, const char *path, const Node *node, const char *outside,
                const char *name, unsigned depth, GError **error)
{
    if (cancel_token_is_cancelled(collector->options->cancel))
        return fail(error, CKPT_ERROR_IO, "%s: the search was cancelled", path);
    if (depth > MAX_DEPTH)
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: lies more than %d folders deep; remove any link that leads in a circle",
                    path, MAX_DEPTH);
    Node *pinned = pin(node, outside, name, error);
    if (!pinned)
        return false;
    g_ptr_array_add(collector->nodes, pinned);
    if (pinned->blob)
        return true;
    g_autoptr(GPtrArray) entries = tree_list(collector->tree, path, error);
    for (guint i = 0; entries && i < entries->len; i++) {
        const Node *entry = entries->pdata[i];
        bool is_virtual_name = entry->is_virtual && !node->is_virtual;
        if (!is_virtual_name && !is_excluded(collector, entry->name) &&
            !add_entry(collector, path, entry, name, depth + 1, error))
            return false;
    }
    return entries != NULL;
}

GPtrArray *collect(Tree *tree, const ResolvedPath *resolved, const CollectOptions *options,
                   GError **error)
{
    bool is_virtual_folder = resolved->node->is_virtual && resolved->node->kind == ENTRY_DIR;
    g_autofree char *view = NULL;
    if (is_virtual_folder && !runs_find_view(tree, resolved->path, &view, error))
        return NULL;
    if (is_virtual_folder && !view)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s: holds only links to views; name one view in it", resolved->path);
    g_autoptr(GPtrArray) nodes = g_ptr_array_new_with_free_func((GDestroyNotify)node_free);
    Collector collector = {tree, options, resolved->path, nodes};
    if (!add(&collector, resolved->path, resolved->node, resolved->outside, "", 0, error))
        return NULL;
    return g_steal_pointer(&nodes);
}
