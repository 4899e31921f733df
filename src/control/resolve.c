/* "resolve": the path with every link in it followed. */
#include "control/dispatch.h"

json_object *handle_resolve(Call *call, GError **error)
{
    g_auto(ResolvedPath) trail = {0};
    if (!call_follow(call, &trail, error))
        return NULL;
    json_object *result = answer_new();
    call_set_path(call, result, "resolved", trail.outside ? NULL : trail.path);
    json_set_path(result, "outside", trail.outside);
    return result;
}
