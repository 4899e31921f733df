/* "prefetch": fills the cache with what a path needs. A view's inputs come; nothing is computed. */
#include "control/cache_coverage.h"
#include "control/collect.h"

static void *fail_to_fit(const char *path, uint64_t size, uint64_t room, GError **error)
{
    g_autofree char *needed = g_format_size_full(size, G_FORMAT_SIZE_IEC_UNITS);
    g_autofree char *held = g_format_size_full(room, G_FORMAT_SIZE_IEC_UNITS);
    return fail_null(error, CKPT_ERROR_LIMIT,
                     "%s: needs %s, but the cache keeps only %s; prefetch less, or mount with a "
                     "larger --cache-size on a disk that has the room",
                     *path ? path : "the mount", needed, held);
}

json_object *handle_prefetch(Call *call, GError **error)
{
    g_auto(ResolvedPath) resolved = {0};
    if (!call_follow(call, &resolved, error))
        return NULL;
    CollectOptions options = {.top = call->folder, .cancel = call->cancel};
    g_autoptr(GPtrArray) nodes =
        resolved.outside ? g_ptr_array_new() : collect(call->tree, &resolved, &options, error);
    if (!nodes)
        return NULL;
    g_autoptr(CacheCoverage) coverage = cache_coverage_new();
    uint64_t files = 0;
    for (guint i = 0; i < nodes->len; i++) {
        const Node *node = nodes->pdata[i];
        if (node->blob)
            cache_coverage_add(coverage, node->blob);
        files += node->blob != NULL;
    }

    CoverageBytes before = cache_coverage_measure(coverage);
    uint64_t room = cache_room(tree_cache(call->tree));
    if (before.size > room)
        return fail_to_fit(resolved.path, before.size, room, error);
    if (!cache_coverage_fetch(coverage, call, error) || !cache_flush(tree_cache(call->tree), error))
        return NULL;
    CoverageBytes after = cache_coverage_measure(coverage);
    if (after.held < after.size)
        return fail_to_fit(resolved.path, after.size, after.held, error);

    json_object *result = answer_new();
    call_set_path(call, result, "resolved", resolved.path);
    json_set_count(result, "files", files);
    json_set_count(result, "bytes", after.size);
    json_set_count(result, "fetched", after.size - before.held);
    return result;
}
