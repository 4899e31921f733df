#include "tree/resolve.h"

#include "base/path.h"
#include "base/request.h"

#include <unistd.h>

#define MAX_HOPS 40

static void hop_clear(void *data)
{
    Link *hop = data;
    g_free(hop->path);
    g_free(hop->target);
}

/* Takes `path`. */
static void move_to(ResolvedPath *trail, char *path)
{
    g_free(trail->path);
    trail->path = path;
    g_clear_pointer(&trail->node, node_free);
}

/* The trail is at a link: puts its target in front of `rest`. */
static bool take_link(ResolvedPath *trail, GString *rest, GError **error)
{
    trail->is_denied =
        trail->node->is_volatile && !access_permits(node_access(trail->node), trail->user, R_OK);
    if (trail->is_denied)
        return fail(error, CKPT_ERROR_DENIED,
                    "%s: Permission denied; it leads into a run that you may not enter",
                    trail->path);
    Link hop = {g_strdup(trail->path), g_strdup(trail->node->target), trail->node->is_volatile};
    g_array_append_val(trail->hops, hop);
    if (trail->hops->len > MAX_HOPS)
        return fail(error, CKPT_ERROR_FORMAT, "%s: the links form a loop; remove one of them",
                    hop.path);
    if (*hop.target == '/') {
        trail->outside = g_build_filename(hop.target, rest->str, NULL);
        return true;
    }
    g_string_prepend(g_string_prepend_c(rest, '/'), hop.target);
    move_to(trail, path_parent(hop.path));
    return true;
}

static bool check_search(Tree *tree, ResolvedPath *trail, GError **error)
{
    if (!trail->node && !(trail->node = tree_lookup(tree, trail->path, error)))
        return false;
    trail->is_denied = trail->node->kind == ENTRY_DIR &&
                       !access_permits(node_access(trail->node), trail->user, X_OK);
    return !trail->is_denied ||
           fail(error, CKPT_ERROR_DENIED, "%s: Permission denied; ask its owner to let you in",
                *trail->path ? trail->path : ".");
}

bool resolve_path(Tree *tree, const char *top, const char *path, ResolvedPath *trail,
                  GError **error)
{
    trail->hops = g_array_new(FALSE, FALSE, sizeof(Link));
    g_array_set_clear_func(trail->hops, hop_clear);
    trail->path = g_strdup(top);
    g_autoptr(GString) rest = g_string_new(path_within(path, top));
    while (rest->len > 0 && !trail->outside) {
        g_autofree char *name = g_strndup(rest->str, strcspn(rest->str, "/"));
        g_string_erase(rest, 0, (gssize)MIN(strlen(name) + 1, rest->len));
        if (trail->user && *name && !check_search(tree, trail, error))
            return false;
        if (g_str_equal(name, "..") && g_str_equal(trail->path, top))
            return fail(
                error, CKPT_ERROR_UNSUPPORTED,
                "%s: leads above the top of the tree, or of the part of it that is mounted here",
                path);
        if (g_str_equal(name, "..")) {
            move_to(trail, path_parent(trail->path));
        } else if (*name && !g_str_equal(name, ".")) {
            move_to(trail, path_join(trail->path, name));
            context_get()->user = trail->user;
            trail->node = tree_lookup(tree, trail->path, error);
            context_get()->user = NULL;
            if (!trail->node || (trail->node->target && !take_link(trail, rest, error)))
                return false;
        }
    }
    if (!trail->node)
        trail->node = tree_lookup(tree, trail->path, error);
    return trail->node != NULL;
}

void resolved_path_clear(ResolvedPath *trail)
{
    g_clear_pointer(&trail->hops, g_array_unref);
    move_to(trail, NULL);
    g_clear_pointer(&trail->outside, g_free);
}
