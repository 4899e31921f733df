/* "verify": reads all that is at or below a path, and says what is wrong with it. */
#include "control/collect.h"
#include "control/dispatch.h"
#include "verify/plan.h"

static const struct {
    const char *name, *list;
} kinds[FINDING_KINDS] = {
    [FINDING_INCOMPLETE] = {"incomplete", "problems"},
    [FINDING_DAMAGED] = {"damaged", "problems"},
    [FINDING_NOT_FINITE] = {"not_finite", "problems"},
    [FINDING_UNREADABLE] = {"failed", "errors"},
    [FINDING_DENIED] = {"denied", "errors"},
    [FINDING_UNCHECKED] = {"unchecked", "unchecked"},
    [FINDING_EXPECTED] = {"not_finite", "expected"},
};

static int by_path(const void *one, const void *other)
{
    return strcmp(((const Finding *)one)->path, ((const Finding *)other)->path);
}

/* Returns how many there are, also those that were not kept. */
static uint64_t add_list(const Call *call, const Verification *verification, const char *list,
                         json_object *result)
{
    json_object *array = json_object_new_array();
    for (guint i = 0; i < verification->findings->len; i++) {
        const Finding *finding = &g_array_index(verification->findings, Finding, i);
        if (!g_str_equal(kinds[finding->kind].list, list))
            continue;
        json_object *object = json_object_new_object();
        call_set_path(call, object, "path", finding->path);
        json_set_text(object, "tensor", finding->tensor);
        json_set_text(object, "kind", kinds[finding->kind].name);
        json_set_text(object, "cause", finding->cause);
        json_object_array_add(array, object);
    }
    json_object_object_add(result, list, array);
    uint64_t count = 0;
    for (int kind = 0; kind < FINDING_KINDS; kind++)
        count += g_str_equal(kinds[kind].list, list) ? verification->counts[kind] : 0;
    g_autofree char *key = g_strconcat(list, "_count", NULL);
    json_set_count(result, key, count);
    return count;
}

/* A view, or a file outside of the tree. */
static bool add_unstored(const Call *call, const ResolvedPath *resolved, VerifyPlan *plan,
                         GError **error)
{
    CollectOptions options = {.top = call->folder, .cancel = call->cancel};
    g_autoptr(GPtrArray) nodes = collect(call->tree, resolved, &options, error);
    for (guint i = 0; nodes && i < nodes->len; i++) {
        const Node *node = nodes->pdata[i];
        g_autofree char *path =
            *node->name ? path_join(resolved->path, node->name) : g_strdup(resolved->path);
        if (node->blob)
            verify_plan_add_file(plan, path, node->blob);
    }
    return nodes != NULL;
}

json_object *handle_verify(Call *call, GError **error)
{
    tree_expire(call->tree);
    g_auto(ResolvedPath) resolved = {0};
    if (!call_follow(call, &resolved, error))
        return NULL;
    g_auto(Verification) verification;
    verification_init(&verification, tree_cache(call->tree), call->cancel, &call->done);
    g_auto(VerifyPlan) plan =
        verify_plan_new(call->tree, &verification, call->folder, resolved.path);
    verification.is_view = resolved.node->is_virtual;
    if (!resolved.outside && !resolved.node->is_virtual)
        verify_plan_add_stored(&plan);
    else if (!add_unstored(call, &resolved, &plan, error))
        return NULL;
    call->total = plan.bytes;
    verify_plan_run(&plan);
    if (cancel_token_is_cancelled(call->cancel))
        return fail_null(error, CKPT_ERROR_IO, "%s: was not read to its end, as the mount ended",
                         resolved.path);

    json_object *result = answer_new();
    call_set_path(call, result, "resolved", resolved.path);
    json_set_count(result, "checkpoints", plan.checkpoints);
    json_set_count(result, "files", plan.files);
    json_set_count(result, "bytes", plan.bytes);
    json_set_count(result, "tensors", verification.tensors);
    g_array_sort(verification.findings, by_path);
    uint64_t problems = add_list(call, &verification, "problems", result);
    uint64_t errors = add_list(call, &verification, "errors", result);
    uint64_t unchecked = add_list(call, &verification, "unchecked", result);
    add_list(call, &verification, "expected", result);
    json_set_text(result, "state",
                  problems                             ? "damaged"
                  : errors                             ? "failed"
                  : unchecked || !verification.tensors ? "unchecked"
                                                       : "sound");
    return result;
}
