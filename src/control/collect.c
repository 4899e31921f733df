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
    const GatherOptions *options;
    const char *start;
    GPtrArray *nodes;
} Gathering;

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
    copy->mode = node->mode;
    copy->fan_in = node->fan_in;
    copy->weights_only = node->weights_only;
    return copy;
}

Blob *collect_file(const ResolvedPath *trail, GError **error)
{
    g_autoptr(Node) node = pin(trail->node, trail->outside, "", error);
    return node ? g_steal_pointer(&node->blob) : NULL;
}

static bool is_excluded(const Gathering *gathering, const char *name)
{
    const GPtrArray *patterns = gathering->options->exclude;
    for (guint i = 0; patterns && i < patterns->len; i++)
        if (fnmatch(patterns->pdata[i], name, 0) == 0)
            return true;
    return false;
}

static bool add(Gathering *gathering, const char *path, const Node *node, const char *outside,
                const char *name, unsigned depth, GError **error);

/* Whether the link will lead to the same thing in a copy: so it never climbs above the start. */
static bool stays_inside(const Gathering *gathering, const char *path, const char *name)
{
    g_auto(ResolvedPath) trail = {0};
    if (g_strcmp0(path_within(path, gathering->start), name) != 0 ||
        !resolve_path(gathering->tree, gathering->start, path, &trail, NULL) || trail.outside)
        return false;
    for (guint i = 0; i < trail.hops->len; i++)
        if (g_array_index(trail.hops, Link, i).is_volatile)
            return false;
    return !is_excluded(gathering, path_base_name(trail.path));
}

static bool add_link(Gathering *gathering, const char *path, const Node *link, const char *name,
                     unsigned depth, GError **error)
{
    g_auto(ResolvedPath) trail = {0};
    g_autoptr(GError) failure = NULL;
    if (!stays_inside(gathering, path, name) &&
        resolve_path(gathering->tree, gathering->options->top, path, &trail, &failure) &&
        (trail.outside ? g_file_test(trail.outside, G_FILE_TEST_IS_REGULAR)
                       : !path_within(path, trail.path)))
        return add(gathering, trail.path, trail.node, trail.outside, name, depth, error);
    if (failure && !error_is(failure, CKPT_ERROR_ABSENT))
        return error_propagate(error, &failure);
    g_ptr_array_add(gathering->nodes, node_new_link(name, link->target, link->mtime));
    return true;
}

static bool add_entry(Gathering *gathering, const char *folder, const Node *listed,
                      const char *folder_name, unsigned depth, GError **error)
{
    g_autofree char *path = path_join(folder, listed->name);
    g_autofree char *name = path_join(folder_name, listed->name);
    g_autoptr(Node) found = listed->needs_lookup ? tree_lookup(gathering->tree, path, error) : NULL;
    if (listed->needs_lookup && !found)
        return false;
    const Node *node = found ? found : listed;
    return node->target ? add_link(gathering, path, node, name, depth, error)
                        : add(gathering, path, node, NULL, name, depth, error);
}

static bool add(Gathering *gathering, const char *path, const Node *node, const char *outside,
                const char *name, unsigned depth, GError **error)
{
    if (cancel_token_is_cancelled(gathering->options->cancel))
        return fail(error, CKPT_ERROR_IO, "%s: the search was cancelled", path);
    if (depth > MAX_DEPTH)
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: lies more than %d folders deep; remove any link that leads in a circle",
                    path, MAX_DEPTH);
    Node *pinned = pin(node, outside, name, error);
    if (!pinned)
        return false;
    g_ptr_array_add(gathering->nodes, pinned);
    if (pinned->blob)
        return true;
    g_autoptr(GPtrArray) entries = tree_list(gathering->tree, path, error);
    for (guint i = 0; entries && i < entries->len; i++) {
        const Node *entry = entries->pdata[i];
        bool is_virtual_name = entry->is_virtual && !node->is_virtual;
        if (!is_virtual_name && !is_excluded(gathering, entry->name) &&
            !add_entry(gathering, path, entry, name, depth + 1, error))
            return false;
    }
    return entries != NULL;
}

GPtrArray *gather(Tree *tree, const ResolvedPath *trail, const GatherOptions *options,
                  GError **error)
{
    bool is_view = true;
    if (trail->node->is_virtual && trail->node->kind == ENTRY_DIR &&
        !runs_is_view(tree, trail->path, &is_view, error))
        return NULL;
    if (!is_view)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s: holds only links to views; name one view in it", trail->path);
    g_autoptr(GPtrArray) nodes = g_ptr_array_new_with_free_func((GDestroyNotify)node_free);
    Gathering gathering = {tree, options, trail->path, nodes};
    if (!add(&gathering, trail->path, trail->node, trail->outside, "", 0, error))
        return NULL;
    return g_steal_pointer(&nodes);
}
