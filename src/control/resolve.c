/* "resolve": the path with every link in it followed, by what the sources hold now. */
#include "control/dispatch.h"

json_object *handle_resolve(Call *call, GError **error)
{
    tree_expire(call->tree);
    g_auto(ResolvedPath) resolved = {0};
    if (!call_follow(call, &resolved, error))
        return NULL;
    json_object *result = answer_new();
    call_set_path(call, result, "resolved", resolved.outside ? NULL : resolved.path);
    json_set_path(result, "outside", resolved.outside);
    return result;
}
