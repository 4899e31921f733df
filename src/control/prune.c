/* "prune": the one command that deletes from the store. */
#include "archive/archive.h"
#include "base/parallel.h"
#include "base/path.h"
#include "control/dispatch.h"
#include "control/prune_local.h"
#include "run/retention.h"

#include <math.h>

#define DELETIONS_AT_ONCE 8

typedef struct {
    char *path;
    uint64_t bytes;
    const Leftover *leftover; /* NULL for a checkpoint that is not kept. */
    char *file;               /* Where that is, if there is no store. */
    bool is_begun, is_done;
} Deletion;

typedef struct {
    Call *call;
    const char *path;
    char *folder; /* The run's local one. */
    Retention retention;
    GHashTable *kept;  /* Names in the run. */
    GPtrArray *chosen; /* The paths of those that the rules keep, if anything else goes. */
    GArray *deletions; /* Deletion. */
} Prune;

static void deletion_clear(void *deletion)
{
    g_free(((Deletion *)deletion)->path);
    g_free(((Deletion *)deletion)->file);
}

static void *find_kept(Run *run, void *data, GError **error)
{
    Prune *prune = data;
    return retention_find_kept(run, &prune->retention, prune->kept, error) ? prune : NULL;
}

/* Only the local folder has links. Any name in a target's text counts, however it gets there. */
static void keep_link_targets(const char *folder, const char *name, GHashTable *kept)
{
    g_autofree char *path = path_join(folder, name);
    g_autofree char *target = g_file_read_link(path, NULL);
    g_auto(GStrv) parts = g_strsplit(target ? target : "", "/", -1);
    for (char **part = parts; *part; part++) {
        g_hash_table_add(kept, g_strdup(*part));
        g_hash_table_add(kept, g_strndup(*part, archive_stem_length(*part)));
    }
    g_autoptr(GDir) dir = target ? NULL : g_dir_open(path, 0, NULL);
    for (const char *child; dir && (child = g_dir_read_name(dir));)
        keep_link_targets(path, child, kept);
}

/* What stays may link to a checkpoint, which then stays too and may link to another. */
static void keep_linked(const Prune *prune, const GPtrArray *surplus)
{
    g_autoptr(GHashTable) going = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < surplus->len; i++)
        g_hash_table_add(going, ((const Checkpoint *)surplus->pdata[i])->name);
    g_autoptr(GHashTable) walked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint known = G_MAXUINT; known != g_hash_table_size(prune->kept);) {
        known = g_hash_table_size(prune->kept);
        g_autoptr(GDir) dir = g_dir_open(prune->folder, 0, NULL);
        for (const char *name; dir && (name = g_dir_read_name(dir));) {
            if (g_hash_table_contains(walked, name) ||
                (g_hash_table_contains(going, name) && !g_hash_table_contains(prune->kept, name)))
                continue;
            g_hash_table_add(walked, g_strdup(name));
            keep_link_targets(prune->folder, name, prune->kept);
        }
    }
}

static bool is_ours(const Prune *prune, const Checkpoint *checkpoint)
{
    const Call *call = prune->call;
    g_autofree char *parent = path_parent(checkpoint->address);
    if (!call->uploader)
        return g_str_equal(parent, prune->folder);
    return path_is_within(checkpoint->address, local_layer_folder(tree_local_layer(call->tree))) ||
           path_is_within(checkpoint->address, uploader_target_name(call->uploader));
}

static void *find_surplus(Run *run, void *data, GError **error)
{
    Prune *prune = data;
    g_autoptr(GPtrArray) surplus =
        find_kept(run, prune, error) ? retention_find_surplus(run, prune->kept, error) : NULL;
    if (!surplus)
        return NULL;
    g_ptr_array_set_size(prune->chosen, 0);
    g_autoptr(GList) names = surplus->len ? g_hash_table_get_keys(prune->kept) : NULL;
    for (GList *name = names; name; name = name->next)
        if (listing_find(run->listing, name->data))
            g_ptr_array_add(prune->chosen, path_join(prune->path, name->data));
    keep_linked(prune, surplus);
    for (guint i = 0; i < surplus->len; i++) {
        const Checkpoint *checkpoint = surplus->pdata[i];
        if (g_hash_table_contains(prune->kept, checkpoint->name) || !is_ours(prune, checkpoint))
            continue;
        Deletion deletion = {path_join(prune->path, checkpoint->name), checkpoint->size, NULL,
                             .file = prune->call->uploader ? NULL : g_strdup(checkpoint->address)};
        g_array_append_val(prune->deletions, deletion);
    }
    return prune;
}

/* Names that are hidden on this node may go too, but must not displace those that it shows. */
static bool plan_checkpoints(Prune *prune, GError **error)
{
    json_object *request = prune->call->request;
    double last = 0, best = 0, every = 0;
    bool has_last = json_number(request, "keep_last", &last);
    bool has_best = json_number(request, "keep_best", &best);
    if (!json_number(request, "keep_every", &every) && !has_last && !has_best)
        return true;
    if (!(fmin(last, fmin(best, every)) >= 0 && last + best + every < 3.0 * G_MAXUINT))
        return fail(error, CKPT_ERROR_USAGE, "give whole numbers of what to keep, 0 or more");
    prune->retention = (Retention){(size_t)last, (size_t)best, (int64_t)every};
    Tree *tree = prune->call->tree;
    return tree_ask_run_strictly(tree, prune->path, false, find_kept, prune, error) &&
           tree_ask_run_strictly(tree, prune->path, true, find_surplus, prune, error);
}

static bool delete_one(size_t index, void *data, GError **error)
{
    const Prune *prune = data;
    Deletion *deletion = &g_array_index(prune->deletions, Deletion, index);
    Call *call = prune->call;
    if (cancel_token_is_cancelled(call->cancel))
        return fail(error, CKPT_ERROR_IO, "prune was interrupted; run it again");
    deletion->is_begun = true;
    if (deletion->file       ? !prune_local_delete(deletion->file, error)
        : deletion->leftover ? !uploader_prune_leftover(call->uploader, deletion->leftover, error)
                             : !uploader_prune(call->uploader, deletion->path, error))
        return false;
    deletion->is_done = true;
    call->done += deletion->bytes;
    return true;
}

static void append_paths(GString *text, const Prune *prune, bool is_done, const char *heading)
{
    for (guint i = 0; i < prune->deletions->len; i++) {
        const Deletion *deletion = &g_array_index(prune->deletions, Deletion, i);
        if (!deletion->is_begun || deletion->is_done != is_done)
            continue;
        g_string_append_printf(text, "%s%s%s", heading, deletion->path,
                               deletion->leftover ? " (unlisted versions)" : "");
        heading = ", ";
    }
}

static bool delete_all(Prune *prune, GError **error)
{
    Uploader *uploader = prune->call->uploader;
    g_autoptr(GError) failure = NULL;
    /* Or the only copy of what is left of the run could be on this node. */
    for (guint i = 0; uploader && !failure && i < prune->chosen->len; i++)
        uploader_check_prune(uploader, prune->chosen->pdata[i], false, &failure);
    for (guint i = 0; uploader && !failure && i < prune->deletions->len; i++) {
        const Deletion *deletion = &g_array_index(prune->deletions, Deletion, i);
        uploader_check_prune(uploader, deletion->path, deletion->leftover != NULL, &failure);
    }
    if (!failure && parallel_for_dedicated(prune->deletions->len, DELETIONS_AT_ONCE, delete_one,
                                           prune, &failure))
        return true;
    g_autoptr(GString) outcome = g_string_new(NULL);
    append_paths(outcome, prune, true, ". Deleted: ");
    append_paths(outcome, prune, false, ". Not deleted, or only in part: ");
    g_set_error(error, failure->domain, failure->code, "%s%s", failure->message,
                outcome->len ? outcome->str : ". Nothing was deleted");
    return false;
}

static json_object *describe(const Prune *prune, bool is_deleted)
{
    json_object *result = answer_new(), *items = json_object_new_array();
    for (guint i = 0; i < prune->deletions->len; i++) {
        const Deletion *deletion = &g_array_index(prune->deletions, Deletion, i);
        json_object *item = json_object_new_object();
        call_set_path(prune->call, item, "path", deletion->path);
        json_set_text(item, "reason", deletion->leftover ? deletion->leftover->reason : "not kept");
        json_set_count(item, "bytes", deletion->bytes);
        json_object_array_add(items, item);
    }
    json_object_object_add(result, "deleted", json_object_new_boolean(is_deleted));
    json_set_count(result, "bytes", prune->call->total);
    json_object_object_add(result, "saves", items);
    return result;
}

/* The local folder of `path`, if this tree may delete there. */
static char *find_folder(const Call *call, const char *path, GError **error)
{
    const LocalLayer *local = tree_local_layer(call->tree);
    const char *relative = call->uploader ? path_within(path, local_layer_prefix(local)) : NULL;
    if (relative)
        return g_build_filename(local_layer_folder(local), relative, NULL);
    if (!call->is_direct)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "prune deletes from the store that --upload names; give a path that a "
                         "mount with --upload saves to, or the run's own address");
    const Source *source = tree_sources(call->tree)->pdata[0];
    g_autofree char *folder = g_build_filename(source->store->name, path, NULL);
    return prune_local_check(folder, error) ? g_steal_pointer(&folder) : NULL;
}

json_object *handle_prune(Call *call, GError **error)
{
    g_autofree char *path = call_path(call, error);
    g_autofree char *folder = path ? find_folder(call, path, error) : NULL;
    if (!folder)
        return NULL;
    g_autoptr(GHashTable) kept = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GArray) deletions = g_array_new(FALSE, FALSE, sizeof(Deletion));
    g_array_set_clear_func(deletions, deletion_clear);
    g_autoptr(GPtrArray) chosen = g_ptr_array_new_with_free_func(g_free);
    Prune prune = {call, path, folder, .kept = kept, .chosen = chosen, .deletions = deletions};
    tree_expire(call->tree);
    g_autoptr(GPtrArray) leftovers = NULL;
    if (!plan_checkpoints(&prune, error) ||
        (call->uploader && json_is_true(call->request, "removed") &&
         !(leftovers = uploader_find_leftovers(call->uploader, path, error))))
        return NULL;
    for (guint i = 0; leftovers && i < leftovers->len; i++) {
        const Leftover *leftover = leftovers->pdata[i];
        g_array_append_vals(
            deletions,
            &(Deletion){g_strdup(leftover->path), leftover->bytes, leftover, .file = NULL}, 1);
    }
    for (guint i = 0; i < deletions->len; i++)
        call->total += g_array_index(deletions, Deletion, i).bytes;
    bool deletes = json_is_true(call->request, "yes");
    bool ok = !deletes || delete_all(&prune, error);
    tree_expire(call->tree);
    return ok ? describe(&prune, deletes) : NULL;
}
