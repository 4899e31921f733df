#include "control/privacy.h"

#include "control/sweep_queries.h"
#include "run/readers.h"

#include <unistd.h>

#define NOT_TOLD "part of the run is private, so only its owner is told more"

/* Fields are kept by name, so that one which is added later is private until it is listed here. */
static void keep_only(json_object *object, const char *keys)
{
    g_auto(GStrv) kept = g_strsplit(keys, " ", -1);
    json_object_object_foreach (object, key, value) {
        if (value && !g_strv_contains((const char *const *)kept, key))
            json_object_object_add(
                object, key,
                json_object_is_type(value, json_type_array) ? json_object_new_array() : NULL);
    }
}

static bool may_read_node(const Call *call, const Node *node)
{
    return access_permits(access_readers(node_access(node), node->kind), call->user, R_OK);
}

static bool may_read_path(const Call *call, const char *path)
{
    g_autoptr(Node) node = tree_lookup_merged(call->tree, path, NULL);
    return node && may_read_node(call, node);
}

typedef struct {
    const User *user;
    const char *checkpoint; /* NULL for all of the run. */
    bool is_permitted;
} Question;

static void *ask(Run *run, void *data, GError **error)
{
    Question *question = data;
    const Candidate *candidate = question->checkpoint ? run_find(run, question->checkpoint) : NULL;
    if (question->checkpoint && !candidate)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s is no checkpoint", question->checkpoint);
    const Checkpoint *checkpoint = candidate ? run_get(run, candidate, error) : NULL;
    if (candidate && !checkpoint)
        return NULL;
    Access readers = checkpoint ? checkpoint_readers(run, checkpoint) : run_readers(run);
    question->is_permitted = access_permits(readers, question->user, R_OK);
    return question;
}

/* `if_absent` is the answer if there is no such run or checkpoint. */
static bool may_read_in_run(const Call *call, const char *run, const char *checkpoint,
                            bool if_absent)
{
    Question question = {call->user, checkpoint, false};
    g_autoptr(GError) failure = NULL;
    return tree_ask_run(call->tree, run, ask, &question, &failure)
               ? question.is_permitted
               : if_absent && error_is(failure, CKPT_ERROR_ABSENT);
}

/* Whether the caller may read all of the stored folder that has the name, or its virtual root. */
static bool may_know_why(const Call *call, const char *path)
{
    g_autofree char *folder = path_parent(path);
    g_autoptr(Node) node = tree_lookup(call->tree, folder, NULL);
    while (node && node->is_virtual) {
        g_autofree char *below = g_steal_pointer(&folder);
        folder = path_parent(below);
        node_free(node);
        node = tree_lookup(call->tree, folder, NULL);
    }
    return node && may_read_path(call, folder) && may_read_in_run(call, folder, NULL, true) &&
           (*path_within(path, folder) != '@' || sweeps_may_read(call, folder));
}

void privacy_check_path(const Call *call, const ResolvedPath *resolved, GError **failure)
{
    const char *path = resolved->path;
    if (*failure) {
        CkptError code = (*failure)->code;
        if (resolved->is_denied || may_know_why(call, path))
            return;
        g_clear_error(failure);
        g_set_error(failure, CKPT_ERROR, code, "%s: %s; " NOT_TOLD, path,
                    code == CKPT_ERROR_ABSENT ? "does not exist" : "cannot be opened");
        return;
    }
    g_autofree char *parent = path_parent(path);
    /* The daemon would read with its own rights whatever a link outside of the tree leads to. */
    bool is_outside = resolved->outside != NULL;
    if (call->tells_content &&
        !(may_read_node(call, resolved->node) &&
          (resolved->node->kind != ENTRY_DIR || may_read_path(call, path)) &&
          (!is_outside || g_str_equal(resolved->outside, resolved->node->target)) &&
          (!*path || may_read_in_run(call, parent, path_base_name(path), !is_outside))))
        g_set_error(failure, CKPT_ERROR, CKPT_ERROR_DENIED,
                    "%s: Permission denied; ask its owner to let you read all of it", path);
}

static void *filter_rows(Run *run, void *data, G_GNUC_UNUSED GError **error)
{
    const Call *call = ((void **)data)[0];
    JSON_FOR_EACH (row, ((void **)data)[1], "checkpoints") {
        const Candidate *candidate = run_find(run, json_text(row, "name"));
        const Checkpoint *checkpoint = candidate ? run_get(run, candidate, NULL) : NULL;
        bool is_open =
            checkpoint && access_permits(checkpoint_readers(run, checkpoint), call->user, R_OK);
        keep_only(row, is_open ? "name step source size mtime complete cached" : "name");
        json_object_object_add(row, "private", json_object_new_boolean(!is_open));
    }
    return data;
}

/* A score may come from any file of the run, so all go if one is private. */
static void filter_run(const Call *call, const char *path, json_object *run)
{
    if (may_read_in_run(call, path, NULL, false))
        return;
    bool has_rows =
        tree_ask_run(call->tree, path, filter_rows, (void *[]){(void *)call, run}, NULL);
    keep_only(run, has_rows ? "version kind resolved order latest best checkpoints"
                            : "version kind resolved");
}

static void filter_entries(const Call *call, const char *folder, json_object *result)
{
    JSON_FOR_EACH (entry, result, "entries") {
        g_autofree char *path = path_join(folder, json_text(entry, "name"));
        bool is_run = g_strcmp0(json_text(entry, "kind"), "run") == 0;
        if (is_run && !may_read_path(call, path)) {
            json_set_text(entry, "kind", "folder");
            keep_only(entry, "name kind");
        }
        if (json_text(entry, "error"))
            json_set_text(entry, "error", "cannot be examined; try 'ckptfs explain' on it");
    }
}

void privacy_filter_path(const Call *call, json_object *result)
{
    const char *resolved = json_text(result, "resolved"), *state = json_text(result, "state");
    g_autofree char *path = path_join(call->folder, resolved ? resolved : "");
    json_object_object_del(result, "recent");
    json_object_object_del(result, "in_store");
    JSON_FOR_EACH (link, result, "links") {
        g_autofree char *at = path_join(call->folder, json_text(link, "path"));
        if (json_is_true(link, "moving") && !may_know_why(call, at)) {
            keep_only(link, "path target moving");
            json_set_text(link, "why", NOT_TOLD);
        }
    }
    if (g_strcmp0(state, "absent") == 0 && !may_know_why(call, path))
        keep_only(result, "version links resolved state error");
    json_object *run = json_member(result, "run", json_type_object);
    if (run || g_strcmp0(json_text(result, "kind"), "run") == 0)
        filter_run(call, path, run ? run : result);
    filter_entries(call, path, result);
}

/* The log and the queue of uploads name files. */
void privacy_filter_status(G_GNUC_UNUSED const Call *call, json_object *result)
{
    keep_only(result, "version ckptfs pid started inodes sources cache transfers uploads errors");
    JSON_FOR_EACH (source, result, "sources")
        keep_only(source, "source state");
    json_object *uploads = json_member(result, "uploads", json_type_object);
    if (uploads)
        keep_only(uploads, "target uploaded_bytes pending_count pending_bytes failing_count");
}
