/* "hidden" and "unhide": the remote names that were removed through the mount. */
#include "control/dispatch.h"

#include "write/edit.h"

static json_object *report(Call *call, bool unhides, GError **error)
{
    g_autofree char *path = call_path(call, error);
    if (!path)
        return NULL;
    if (!tree_local_layer(call->tree))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "this mount hides nothing; run unhide on the one with --writable");
    g_autoptr(GPtrArray) paths = edit_find_hidden(call->tree, path);
    if (unhides && !edit_unhide(call->tree, path, error))
        return NULL;
    json_object *result = answer_new(), *hidden = json_object_new_array();
    for (guint i = 0; i < paths->len; i++) {
        json_object *item = json_object_new_object();
        call_set_path(call, item, "path", paths->pdata[i]);
        json_object_array_add(hidden, item);
    }
    json_object_object_add(result, "hidden", hidden);
    return result;
}

json_object *handle_hidden(Call *call, GError **error)
{
    return report(call, false, error);
}

json_object *handle_unhide(Call *call, GError **error)
{
    return report(call, true, error);
}
