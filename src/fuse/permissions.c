#include "fuse/permissions.h"

#include "base/path.h"

#include <errno.h>

User *permissions_user(fuse_req_t req)
{
    const struct fuse_ctx *caller = fuse_req_ctx(req);
    if (caller->uid == 0 || caller->uid == geteuid())
        return NULL;
    /* They come from /proc. One that it hides has only its own group. */
    int room = fuse_req_getgroups(req, 0, NULL);
    room = MAX(room, 0);
    User *user = g_malloc0(sizeof *user + (size_t)(room + 1) * sizeof(gid_t));
    int count = fuse_req_getgroups(req, room, user->groups + 1);
    user->uid = caller->uid;
    user->groups[0] = caller->gid;
    user->group_count = 1 + (size_t)CLAMP(count, 0, room);
    return user;
}

static bool check_one(Tree *tree, const char *path, const User *user, int wanted, GError **error)
{
    g_autoptr(Node) node = tree_lookup_lenient(tree, path, error);
    return node && (access_permits(node_access(node), user, wanted) ||
                    fail_errno(error, EACCES, "%s: is not open to user %u", path, user->uid));
}

/* The kernel remembers names for all users alike, so each folder above is checked every time. */
bool permissions_check(const Request *request, int wanted, GError **error)
{
    Tree *tree = request->server->tree;
    g_autofree User *user = request->server->checks_modes ? permissions_user(request->req) : NULL;
    const char *path = request->path;
    for (const char *end = path; user && *path && end; end = strchr(end + 1, '/')) {
        g_autofree char *folder = g_strndup(path, (size_t)(end - path));
        if (!check_one(tree, folder, user, X_OK, error))
            return false;
    }
    return !user || !wanted || check_one(tree, path, user, wanted, error);
}

bool permissions_filter_listing(const Request *request, GPtrArray *nodes, GError **error)
{
    Tree *tree = request->server->tree;
    const LocalLayer *local = tree_local_layer(tree);
    g_autofree User *user = local && nodes->len ? permissions_user(request->req) : NULL;
    if (!user)
        return true;
    g_autoptr(Node) folder = tree_lookup_merged(tree, request->path, error);
    if (!folder)
        return false;
    if (!folder->limits_entries || access_permits(node_access(folder), user, R_OK))
        return true;
    for (guint i = nodes->len; i-- > 0;) {
        g_autofree char *path = path_join(request->path, ((Node *)nodes->pdata[i])->name);
        struct stat status;
        if (!local_layer_stat(local, path, &status))
            g_ptr_array_remove_index(nodes, i);
    }
    return true;
}
