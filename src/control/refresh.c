/* "refresh": forgets every listing, and takes those on the way to a path anew. */
#include "base/parallel.h"
#include "base/path.h"
#include "control/dispatch.h"
#include "run/latest.h"

static void *find_latest(Run *run, G_GNUC_UNUSED void *data, GError **error)
{
    const Checkpoint *latest = latest_find(run, error);
    return latest ? g_strdup(latest->name) : NULL;
}

static bool check_source(size_t index, void *sources, GError **error)
{
    const Source *source = ((const GPtrArray *)sources)->pdata[index];
    return listing_cache_check(source->listings, true, error);
}

json_object *handle_refresh(Call *call, GError **error)
{
    const GPtrArray *sources = tree_sources(call->tree);
    tree_expire(call->tree);
    if (!parallel_for(sources->len, check_source, (void *)sources, error))
        return NULL;
    /* The kernel reuses an answer for this long, and some are on their way to it. */
    context_sleep((gint64)((tree_attr_timeout(call->tree) + 0.02) * G_TIME_SPAN_SECOND));

    g_auto(ResolvedPath) resolved = {0};
    if (!call_follow(call, &resolved, error))
        return NULL;
    g_autofree char *folder =
        resolved.node->kind == ENTRY_DIR ? g_strdup(resolved.path) : path_parent(resolved.path);
    g_autoptr(GPtrArray) entries = tree_list(call->tree, folder, error);
    if (!entries)
        return NULL;
    g_autoptr(GError) failure = NULL;
    g_autofree char *latest = tree_ask_run(call->tree, folder, find_latest, NULL, &failure);
    if (!error_ignore_permanent(error, &failure))
        return NULL;

    json_object *result = answer_new();
    call_set_path(call, result, "folder", folder);
    json_set_count(result, "entries", entries->len);
    json_set_text(result, "latest", latest);
    return result;
}
