/* "resolve": the path with every link in it followed, by what the sources hold now. */
#include "checkpoint/undecoded.h"
#include "control/sweep_queries.h"
#include "run/selection.h"

/* Each round finds one more damaged archive, or ends. */
#define MAX_ROUNDS 100

typedef struct {
    RunLink link;
    bool found_damage;
} Decoding;

/* A large compressed archive counts as complete until it is decoded, which is remembered. */
static void *decode(Run *run, void *data, GError **error)
{
    Decoding *decoding = data;
    g_autoptr(Selection) selection =
        (decoding->link.is_many ? selection_many : selection_one)(run, decoding->link.name, error);
    for (guint i = 0; selection && i < selection->checkpoints->len; i++) {
        g_autoptr(GError) failure = NULL;
        decoding->found_damage |= !run_unpack(run, selection->checkpoints->pdata[i], &failure);
        if (!run_may_skip(error, &failure))
            return NULL;
    }
    return selection ? decoding : NULL;
}

static bool decode_targets(Tree *tree, const ResolvedPath *resolved, bool *found_damage,
                           GError **error)
{
    for (guint i = 0; resolved->hops && i < resolved->hops->len && !*found_damage; i++) {
        const Link *hop = &g_array_index(resolved->hops, Link, i);
        Decoding decoding = {0};
        g_autoptr(GError) failure = NULL;
        if (hop->is_volatile && run_link_locate(tree, hop->path, &decoding.link, &failure) &&
            !sweeps_decode(tree, &decoding.link, &decoding.found_damage, &failure) &&
            error_is(failure, CKPT_ERROR_ABSENT)) {
            g_clear_error(&failure);
            tree_ask_run(tree, decoding.link.run, decode, &decoding, &failure);
        }
        run_link_clear(&decoding.link);
        if (failure && !error_is(failure, CKPT_ERROR_ABSENT))
            return error_propagate(error, &failure);
        *found_damage = decoding.found_damage;
    }
    return true;
}

/* Entering a link's target decodes it too, after which the link may lead elsewhere. */
static bool may_have_found_damage(const ResolvedPath *resolved, const GError *failure)
{
    return resolved->hops && resolved->hops->len &&
           (error_is(failure, CKPT_ERROR_FORMAT) || error_is(failure, CKPT_ERROR_INCOMPLETE));
}

static bool follow_decoded(Call *call, ResolvedPath *resolved, GError **error)
{
    g_autofree char *failed_at = NULL;
    for (int round = 0; round < MAX_ROUNDS; round++) {
        g_autoptr(GError) failure = NULL;
        bool found_damage = false;
        if (call_follow(call, resolved, &failure)) {
            if (!decode_targets(call->tree, resolved, &found_damage, error))
                return false;
            if (!found_damage)
                return true;
        } else if (!may_have_found_damage(resolved, failure) ||
                   g_strcmp0(failed_at, resolved->path) == 0) {
            return error_propagate(error, &failure);
        }
        g_free(failed_at);
        failed_at = found_damage ? NULL : g_strdup(resolved->path);
        resolved_path_clear(resolved);
        *resolved = (ResolvedPath){0};
    }
    return fail(error, CKPT_ERROR_FORMAT,
                "the path leads to one damaged archive after another; copy them again");
}

json_object *handle_resolve(Call *call, GError **error)
{
    tree_expire(call->tree);
    g_auto(ResolvedPath) resolved = {0};
    if (!follow_decoded(call, &resolved, error))
        return NULL;
    json_object *result = answer_new();
    call_set_path(call, result, "resolved", resolved.outside ? NULL : resolved.path);
    json_set_path(result, "outside", resolved.outside);
    return result;
}
