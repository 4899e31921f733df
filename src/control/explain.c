/* "explain": what a path is and how it came to be so. A path that fails is an answer too. */
#include "base/path.h"
#include "base/text.h"
#include "control/cache_coverage.h"
#include "control/collect.h"
#include "control/explain_link.h"
#include "control/run_queries.h"
#include "control/status.h"
#include "saves/saves_dir.h"
#include "view/view.h"

#define MAX_DESCRIPTION ((size_t)64 << 20)

static json_object *describe_links(const Call *call, const ResolvedPath *trail)
{
    json_object *links = json_object_new_array();
    for (guint i = 0; trail->hops && i < trail->hops->len; i++) {
        const Link *hop = &g_array_index(trail->hops, Link, i);
        json_object *link = json_object_new_object();
        call_set_path(call, link, "path", hop->path);
        json_set_text(link, "target", hop->target);
        json_object_object_add(link, "moving", json_object_new_boolean(hop->is_volatile));
        g_autoptr(GError) failure = NULL;
        if (!hop->is_volatile) {
            json_set_text(link, "why", "a link that is stored in the source");
        } else if (!explain_link(call->tree, hop->path, link, &failure)) {
            g_prefix_error(&failure, "not every checkpoint could be examined: ");
            json_set_text(link, "why", failure->message);
        }
        json_object_array_add(links, link);
    }
    return links;
}

static void add_file(json_object *result, Blob *file)
{
    g_autoptr(CacheCoverage) footprint = cache_coverage_new();
    cache_coverage_add(footprint, file);
    json_set_count(result, "size", file->size);
    cache_coverage_report(footprint, result);
}

/* Only a read finds them. */
static void add_nan_warnings(const Call *call, const char *folder, json_object *result)
{
    g_autofree char *path = path_join(folder, "model.safetensors");
    g_autoptr(Node) weights = tree_lookup(call->tree, path, NULL);
    g_autofree char *id = weights ? view_id_of(weights->blob) : NULL;
    g_auto(GStrv) warnings = id ? nan_log_warnings(id) : NULL;
    json_object *list = json_object_new_array();
    for (char **warning = warnings; warning && *warning; warning++)
        json_object_array_add(list, json_new_text(*warning));
    json_object_object_add(result, "warnings", list);
}

static bool add_view(const Call *call, const char *folder, json_object *result, GError **error)
{
    g_autofree char *path = path_join(folder, "view.json");
    g_autoptr(Node) node = tree_lookup(call->tree, path, error);
    json_object *view = node ? json_read(node->blob, MAX_DESCRIPTION, error) : NULL;
    if (view)
        json_object_object_add(result, "view", view);
    add_nan_warnings(call, folder, result);
    return view != NULL;
}

static bool add_view_folder(const Call *call, const char *folder, json_object *result,
                            GError **error)
{
    json_set_text(result, "kind", "view");
    g_autofree char *path = path_join(folder, "model.safetensors");
    g_autoptr(Node) weights = tree_lookup(call->tree, path, error);
    if (weights)
        add_file(result, weights->blob);
    return weights && add_view(call, folder, result, error);
}

typedef struct {
    const char *name;
    json_object *result;
} Explained;

static void *add_checkpoint(Run *run, void *data, GError **error)
{
    json_object *result = ((Explained *)data)->result;
    const char *name = ((Explained *)data)->name;
    g_autoptr(GError) reason = NULL;
    if (!runs_probe(run, name, &reason) &&
        (error_is(reason, CKPT_ERROR_ABSENT) || !error_is_permanent(reason))) {
        error_propagate(error, &reason);
        return NULL;
    }
    json_set_text(result, "kind", "checkpoint");
    json_object_object_add(result, "complete", json_object_new_boolean(!reason));
    json_set_text(result, "reason", reason ? reason->message : NULL);
    const Checkpoint *checkpoint = run_get(run, run_find(run, name), NULL);
    if (!checkpoint)
        return result;
    g_autoptr(CacheCoverage) footprint = cache_coverage_new();
    cache_coverage_add_checkpoint(footprint, checkpoint);
    json_object_object_add(result, "step",
                           checkpoint->step < 0 ? NULL : json_object_new_int64(checkpoint->step));
    json_set_text(result, "source", checkpoint->address);
    json_set_count(result, "size", checkpoint->size);
    cache_coverage_report(footprint, result);
    return result;
}

/* A stored name hides the bare virtual one, and a writable mount has none. */
static bool note_hidden_name(const Call *call, const char *path, json_object *result)
{
    static Pattern hiding = {.source = "^(?:latest|best|avg|fp32|weights)$"};
    if (!pattern_matches(&hiding, path_base_name(path)))
        return false;
    g_autofree char *parent = path_parent(path);
    g_autofree char *name = g_strconcat("@", path_base_name(path), NULL);
    g_autofree char *other = path_join(parent, name);
    g_autoptr(Node) node = tree_lookup(call->tree, other, NULL);
    if (node)
        json_set_text(result, "virtual_name", name);
    return node != NULL;
}

static bool describe_folder(const Call *call, const char *path, json_object *result, GError **error)
{
    g_autoptr(GError) failure = NULL;
    json_object *run = runs_describe(call->tree, path, &failure);
    if (run) {
        json_set_text(result, "kind", "run");
        json_object_object_add(result, "run", run);
        return true;
    }
    if (!error_is(failure, CKPT_ERROR_ABSENT))
        return error_propagate(error, &failure);
    g_autoptr(GPtrArray) entries = tree_list(call->tree, path, error);
    if (entries)
        json_set_count(result, "entries", entries->len);
    return entries != NULL;
}

static bool describe(const Call *call, const ResolvedPath *trail, json_object *result,
                     GError **error)
{
    const char *path = trail->path;
    json_set_text(result, "kind", call_kind(trail->node));
    json_set_text(result, "outside", trail->outside);
    if (trail->outside)
        return true;
    bool is_folder = trail->node->kind == ENTRY_DIR;
    g_autofree char *view = NULL;
    g_autofree char *parent = path_parent(path);
    if (!runs_find_view(call->tree, path, &view, error))
        return false;
    if (trail->node->is_view)
        return add_view_folder(call, path, result, error);
    if (!is_folder) {
        g_autoptr(Blob) file = collect_file(trail, error);
        if (!file)
            return false;
        json_set_text(result, "source", file->name);
        add_file(result, file);
    }
    if (view)
        return add_view(call, view, result, error);
    g_autoptr(GError) failure = NULL;
    if (*path && tree_ask_run(call->tree, parent, add_checkpoint,
                              &(Explained){path_base_name(path), result}, &failure))
        return true;
    if (!error_ignore_permanent(error, &failure))
        return false;
    if (!is_folder)
        note_hidden_name(call, path, result);
    return !is_folder || describe_folder(call, path, result, error);
}

static void suggest(const Call *call, const char *path, json_object *result)
{
    g_autofree char *parent = path_parent(path);
    g_autoptr(GPtrArray) entries = tree_list(call->tree, parent, NULL);
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (guint i = 0; entries && i < entries->len; i++) {
        char *name = ((Node *)entries->pdata[i])->name;
        if (!g_str_equal(name, path_base_name(path)))
            g_ptr_array_add(names, name);
    }
    json_set_text(result, "nearest", text_nearest(path_base_name(path), names));
}

/* SAVE_ABSENT unless the source's records keep that name out of its listings. */
static SaveState find_withheld(const Source *source, const char *path)
{
    LookupPlan plan = {.started = g_get_monotonic_time(), .fallback = FALLBACK_ON_STALL};
    g_autoptr(Lookup) lookup = lookup_new(&plan);
    g_autoptr(Dir) dir = source_open(source, lookup);
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++) {
        g_autoptr(Listing) listing = dir_list(dir, NULL);
        const Entry *entry = listing ? listing_find(listing, *name) : NULL;
        if (entry && entry->kind == ENTRY_DIR) {
            g_autoptr(Dir) parent = dir;
            dir = dir_open_dir(parent, entry);
            continue;
        }
        entry = listing && listing->withheld ? listing_find(listing->withheld, *name) : NULL;
        return entry ? saves_dir_summary(entry).state : SAVE_ABSENT;
    }
    return SAVE_ABSENT;
}

static char *explain_store(const Call *call, const char *path, bool is_absent)
{
    char *pending = call->uploader ? uploader_explain(call->uploader, path) : NULL;
    const GPtrArray *sources = tree_sources(call->tree);
    for (guint i = 0; is_absent && !pending && i < sources->len; i++) {
        SaveState state = find_withheld(sources->pdata[i], path);
        if (state == SAVE_UNFINISHED)
            return g_strdup("it is unfinished; 'ckptfs status' on the nodes that save it says why");
        if (state == SAVE_REMOVED)
            return g_strdup("it was removed; 'ckptfs unhide' on a mount with --upload restores it");
    }
    return pending;
}

json_object *handle_explain(Call *call, GError **error)
{
    g_auto(ResolvedPath) trail = {0};
    g_autoptr(GError) failure = NULL;
    bool found = call_follow(call, &trail, &failure);
    if (!trail.path) {
        error_propagate(error, &failure);
        return NULL;
    }
    json_object *result = answer_new();
    json_object_object_add(result, "links", describe_links(call, &trail));
    call_set_path(call, result, "resolved", trail.path);
    if (found)
        describe(call, &trail, result, &failure);
    bool is_absent = !found && error_is(failure, CKPT_ERROR_ABSENT);
    json_set_text(result, "state", is_absent ? "absent" : failure ? "failed" : "present");
    json_set_text(result, "error", failure ? failure->message : NULL);
    g_autofree char *in_store = explain_store(call, trail.path, is_absent);
    if (in_store)
        json_set_text(result, "in_store", in_store);
    if (is_absent && !in_store && !note_hidden_name(call, trail.path, result) &&
        explain_link(call->tree, trail.path, result, NULL) &&
        !json_member(result, "passed_over", json_type_array))
        suggest(call, trail.path, result);
    /* A name can be sound while reads of it fail, and only the log knows of those. */
    uint64_t errors;
    g_autofree char *source =
        json_text(result, "source") ? text_printable(json_text(result, "source")) : NULL;
    if (source)
        json_object_object_add(result, "recent", status_of_problems(source, &errors));
    return result;
}
