#include "control/call.h"

static const struct {
    const char *name;
    CallHandler handle;
    bool changes_state;
} handlers[] = {
    {"status", handle_status, false},
};

json_object *call_dispatch(Call *call, Standing standing, GError **error)
{
    const char *name = json_text(call->request, "command");
    for (size_t i = 0; name && i < G_N_ELEMENTS(handlers); i++) {
        if (!g_str_equal(name, handlers[i].name))
            continue;
        if (standing == STANDING_OWNER ||
            (standing == STANDING_READER && !handlers[i].changes_state))
            return handlers[i].handle(call, error);
        return fail_null(error, CKPT_ERROR_DENIED,
                         "%s: not permitted on another user's mount; run it as that user or root",
                         name);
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
    return g_build_path("/", call->folder, given, NULL);
}
