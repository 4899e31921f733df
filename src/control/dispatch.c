#include "control/dispatch.h"

#include "control/privacy.h"

static const struct {
    const char *name;
    CallHandler handle;
    /* Fits the result for another user. Without one, the command is for the owner and root. */
    void (*filter)(const Call *call, json_object *result);
} handlers[] = {
    {.name = "explain", .handle = handle_explain, .filter = privacy_filter_path},
    {.name = "hidden", .handle = handle_hidden},
    {.name = "ls", .handle = handle_ls, .filter = privacy_filter_path},
    {.name = "prefetch", .handle = handle_prefetch},
    {.name = "prune", .handle = handle_prune},
    {.name = "refresh", .handle = handle_refresh},
    {.name = "resolve", .handle = handle_resolve, .filter = privacy_filter_path},
    {.name = "status", .handle = handle_status, .filter = privacy_filter_status},
    {.name = "sync", .handle = handle_sync},
    {.name = "unhide", .handle = handle_unhide},
    {.name = "verify", .handle = handle_verify},
};

json_object *call_dispatch(Call *call, GError **error)
{
    const char *name = json_text(call->request, "command");
    if (tree_local_layer(call->tree))
        local_layer_end_vacancies(tree_local_layer(call->tree));
    for (size_t i = 0; name && i < G_N_ELEMENTS(handlers); i++) {
        if (!g_str_equal(name, handlers[i].name))
            continue;
        if (call->user && !handlers[i].filter)
            return fail_null(
                error, CKPT_ERROR_DENIED,
                "%s: not permitted on another user's mount; run it as that user or root", name);
        call->tells_content = handlers[i].handle != handle_resolve;
        json_object *result = handlers[i].handle(call, error);
        if (result && call->user)
            handlers[i].filter(call, result);
        return result;
    }
    return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                     "the mount does not know the command '%s'; mount again with this ckptfs",
                     name ? name : "");
}

char *call_path(const Call *call, GError **error)
{
    const char *given = json_text(call->request, "path");
    if (!given)
        return fail_null(error, CKPT_ERROR_USAGE, "the request names no path; give one");
    g_auto(GStrv) names = g_strsplit(given, "/", -1);
    for (char **name = names; *name; name++)
        if (!**name || g_str_equal(*name, ".") || g_str_equal(*name, ".."))
            return fail_null(error, CKPT_ERROR_USAGE,
                             "%s: not a plain path below the mount; leave out '.' and '..'", given);
    return path_join(call->folder, given);
}

bool call_follow(const Call *call, ResolvedPath *resolved, GError **error)
{
    g_autofree char *path = call_path(call, error);
    if (!path)
        return false;
    g_autoptr(GError) failure = NULL;
    resolved->user = call->user;
    resolve_path(call->tree, call->folder, path, resolved, &failure);
    if (call->user)
        privacy_check_path(call, resolved, &failure);
    return !failure || error_propagate(error, &failure);
}

void call_set_path(const Call *call, json_object *object, const char *key, const char *path)
{
    json_set_path(object, key, path ? path_within(path, call->folder) : NULL);
}

const char *call_kind(const Node *node)
{
    return node->kind == ENTRY_DIR ? "folder" : node->kind == ENTRY_LINK ? "link" : "file";
}
