#include "control/run_queries.h"

#include "base/path.h"
#include "control/cache_coverage.h"
#include "run/index_json.h"

static void *describe(Run *run, G_GNUC_UNUSED void *data, GError **error)
{
    json_object *report = index_json_describe(run, error);
    JSON_FOR_EACH (row, report, "checkpoints") {
        const Candidate *candidate = run_find(run, json_text(row, "name"));
        const Checkpoint *checkpoint = candidate ? run_get(run, candidate, NULL) : NULL;
        g_autoptr(CacheCoverage) coverage = cache_coverage_new();
        if (checkpoint)
            cache_coverage_add_checkpoint(coverage, checkpoint);
        cache_coverage_report(coverage, row);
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
    return run_get_complete(run, candidate, error);
}

bool run_link_locate(Tree *tree, const char *path, RunLink *link, GError **error)
{
    g_autofree char *parent = path_parent(path);
    g_autoptr(Node) above = tree_lookup(tree, parent, error);
    if (!above)
        return false;
    const char *name = path_base_name(path);
    link->run = above->is_virtual ? path_parent(parent) : g_strdup(parent);
    link->in_run = g_strdup(above->is_virtual ? path_base_name(parent) : name);
    link->name = name + (*name == '@');
    link->is_many = g_str_has_suffix(link->in_run, "avg");
    return true;
}

void run_link_clear(RunLink *link)
{
    g_free(link->run);
    g_free(link->in_run);
}

static void *check(Run *run, void *name, GError **error)
{
    return runs_probe(run, name, error) ? name : NULL;
}

bool runs_check(Tree *tree, const char *path, GError **error)
{
    g_autofree char *parent = path_parent(path);
    g_autoptr(GError) failure = NULL;
    return !*path || tree_ask_run(tree, parent, check, (void *)path_base_name(path), &failure) ||
           error_is(failure, CKPT_ERROR_ABSENT) || error_propagate(error, &failure);
}

bool runs_find_view(Tree *tree, const char *path, char **view, GError **error)
{
    for (*view = g_strdup(path);;) {
        g_autoptr(Node) node = tree_lookup(tree, *view, error);
        if (node && node->is_view)
            return true;
        g_autofree char *below = *view;
        *view = node && node->is_virtual ? path_parent(below) : NULL;
        if (!*view)
            return node != NULL;
    }
}
