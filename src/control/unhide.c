/* "hidden" and "unhide": the remote names that were removed through the mount. */
#include "control/dispatch.h"

#include "write/edit.h"

static int compare_paths(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

/* Those that the store records as removed, whichever node did it. */
static bool add_removed(const Call *call, const char *path, GPtrArray *paths, GError **error)
{
    g_autoptr(GPtrArray) removed = uploader_find_removed(call->uploader, path, error);
    for (guint i = 0; removed && i < removed->len; i++)
        if (!g_ptr_array_find_with_equal_func(paths, removed->pdata[i], g_str_equal, NULL))
            g_ptr_array_add(paths, g_strdup(removed->pdata[i]));
    g_ptr_array_sort(paths, compare_paths);
    return removed != NULL;
}

static json_object *report(Call *call, bool unhides, GError **error)
{
    g_autofree char *path = call_path(call, error);
    if (!path)
        return NULL;
    if (!tree_local_layer(call->tree))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "this mount hides nothing; run unhide on the one with --writable");
    g_autoptr(GPtrArray) paths = edit_find_hidden(call->tree, path);
    if ((call->uploader && !add_removed(call, path, paths, error)) ||
        (unhides && call->uploader && !uploader_restore(call->uploader, path, error)) ||
        (unhides && !edit_unhide(call->tree, path, error)))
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
