#include "control/explain_link.h"

#include "base/path.h"
#include "control/sweep_queries.h"
#include "run/best/best.h"
#include "run/index_json.h"
#include "run/latest.h"
#include "run/selection.h"

#include <math.h>

typedef struct {
    const RunLink *link;
    json_object *object;
    /* Set when the run is open. */
    const char *name; /* "latest", "best-3"... */
    json_object *report;
    Selection *selection;    /* NULL if the name leads nowhere. */
    const Checkpoint *first; /* Of the selection. */
} Case;

static char *explain_choice(const Case *subject, Run *run)
{
    guint count = subject->selection->checkpoints->len;
    json_object *metric = json_member(subject->report, "metric", json_type_object);
    if (g_str_equal(subject->name, "latest") || g_str_equal(subject->name, "best")) {
        GString *why = g_string_new(NULL);
        (*subject->name == 'l' ? latest_explain : best_explain)(run, why, NULL);
        return g_string_free(why, FALSE);
    }
    if (g_str_has_prefix(subject->name, "best-"))
        return g_strdup_printf("the %u complete checkpoints with the %s %s, going by %s", count,
                               g_strcmp0(json_text(metric, "direction"), "min") == 0 ? "lowest"
                                                                                     : "highest",
                               json_text(metric, "name"), json_text(metric, "origin"));
    if (g_str_has_prefix(subject->name, "last-"))
        return g_strdup_printf("the %u complete checkpoints %s", count,
                               run->options->by_mtime ? "that were saved last (--order=mtime)"
                                                      : "with the highest steps");
    return g_strdup_printf("all %u complete, numbered checkpoints%s", count,
                           g_str_equal(subject->name, "all") ? "" : " in that range of steps");
}

/* Whether the row, were it usable, could have changed the choice. */
static bool is_candidate(const Case *subject, const Run *run, json_object *row)
{
    double step = NAN;
    json_number(row, "step", &step);
    if (g_ascii_isdigit(*subject->name)) {
        const char *dots = strstr(subject->name, "..");
        return dots && step >= (double)g_ascii_strtoll(subject->name, NULL, 10) &&
               step <= (double)g_ascii_strtoll(dots + 2, NULL, 10);
    }
    bool takes_highest = g_str_has_prefix(subject->name, "la") && !run->options->by_mtime;
    return !subject->selection || !takes_highest || !(step < (double)subject->first->step);
}

static json_object *list_passed_over(const Case *subject, const Run *run)
{
    json_object *rows = json_member(subject->report, "checkpoints", json_type_array);
    json_object *passed_over = json_object_new_array();
    for (size_t i = json_object_array_length(rows); i-- > 0;) {
        json_object *row = json_object_array_get_idx(rows, i);
        if (!json_text(row, "passed_over") || !is_candidate(subject, run, row))
            continue;
        json_object *candidate = json_object_new_object();
        json_set_text(candidate, "name", json_text(row, "name"));
        json_set_text(candidate, "reason", json_text(row, "passed_over"));
        json_object_array_add(passed_over, candidate);
    }
    return passed_over;
}

static void *explain(Run *run, void *data, GError **error)
{
    Case *subject = data;
    if (listing_find(run->listing, subject->link->in_run))
        return subject;
    g_autofree char *plain = best_rank_by(run, subject->link->name);
    subject->name = plain;
    g_autoptr(json_object) report = subject->report = index_json_describe(run, error);
    if (!report)
        return NULL;
    g_autoptr(Selection) selection = subject->selection =
        (subject->link->is_many ? selection_many : selection_one)(run, subject->name, NULL);
    subject->first = selection ? selection->checkpoints->pdata[0] : NULL;
    g_autofree char *why = selection ? explain_choice(subject, run) : NULL;
    json_set_text(subject->object, "why", why);
    json_object_object_add(subject->object, "passed_over", list_passed_over(subject, run));
    json_object_object_add(subject->object, "warnings",
                           json_object_get(json_member(report, "warnings", json_type_array)));
    return subject;
}

bool explain_link(Tree *tree, const char *path, json_object *object, GError **error)
{
    static Pattern moving = {
        .source = "^(?:@?latest|(?:@?best|best-\\d+)(?:-by-.+)?|last-\\d+|all|\\d+\\.\\.\\d+)$"};
    const char *name = path_base_name(path);
    if (!pattern_matches(&moving, name))
        return true;
    g_auto(RunLink) link = {0};
    if (!run_link_locate(tree, path, &link, error))
        return false;
    Case subject = {.link = &link, .object = object};
    g_autoptr(GError) failure = NULL;
    if (!sweeps_explain(tree, &link, object, &failure) && error_is(failure, CKPT_ERROR_ABSENT)) {
        g_clear_error(&failure);
        tree_ask_run(tree, link.run, explain, &subject, &failure);
    }
    return error_ignore_permanent(error, &failure);
}
