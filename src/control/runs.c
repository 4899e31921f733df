#include "control/runs.h"

#include "control/footprint.h"
#include "run/report.h"

static void *describe(Run *run, G_GNUC_UNUSED void *data, GError **error)
{
    json_object *report = report_describe(run, error);
    JSON_FOR_EACH (row, report, "checkpoints") {
        const Candidate *candidate = run_find(run, json_text(row, "name"));
        const Checkpoint *checkpoint = candidate ? run_peek(run, candidate, NULL) : NULL;
        g_autoptr(Footprint) footprint = footprint_new();
        if (checkpoint)
            footprint_add_checkpoint(footprint, checkpoint);
        footprint_report(footprint, row);
    }
    return report;
}

json_object *runs_describe(Tree *tree, const char *path, GError **error)
{
    return tree_ask_run(tree, path, describe, NULL, error);
}

const Checkpoint *runs_probe(Run *run, const char *name, GError **error)
{
    const Candidate *candidate = run_find(run, name);
    if (!candidate)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: %s is no checkpoint", run->dir->name, name);
    return run_probe(run, candidate, error);
}

static void *check(Run *run, void *name, GError **error)
{
    return runs_probe(run, name, error) ? name : NULL;
}

bool runs_check(Tree *tree, const char *path, GError **error)
{
    g_autofree char *parent = path_parent(path);
    g_autoptr(GError) failure = NULL;
    return !*path || tree_ask_run(tree, parent, check, (void *)path_name(path), &failure) ||
           error_is(failure, CKPT_ERROR_ABSENT) || error_pass(error, &failure);
}

bool runs_names_views(const char *name)
{
    return g_strv_contains((const char *[]){"avg", "fp32", "weights", NULL}, name + (*name == '@'));
}

static void *check_virtual(Run *run, void *name, GError **error)
{
    if (!listing_find(run->listing, name))
        return name;
    return fail_null(error, CKPT_ERROR_ABSENT, "%s: is stored", (const char *)name);
}

bool runs_is_view(Tree *tree, const char *path, bool *is_view, GError **error)
{
    *is_view = false;
    for (const char *name = path, *slash; !*is_view && (slash = strchr(name, '/'));
         name = slash + 1) {
        g_autofree char *root = g_strndup(path, (size_t)(slash - path));
        g_autofree char *run = path_parent(root);
        g_autoptr(GError) failure = NULL;
        *is_view = runs_names_views(path_name(root)) &&
                   tree_ask_run(tree, run, check_virtual, (void *)path_name(root), &failure);
        if (!error_forgive(error, &failure))
            return false;
    }
    return true;
}
