#include "control/explain_link.h"

#include "base/path.h"
#include "run/index_json.h"
#include "run/selection.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    const char *in_run; /* The name in the run that the path goes through. */
    const char *name;   /* "latest", "best-3"... */
    json_object *object;
    /* Set when the run is open. */
    json_object *report;
    Selection *selection;    /* NULL if the name leads nowhere. */
    const Checkpoint *first; /* Of the selection. */
} Case;

static json_object *find_row(json_object *report, const char *name)
{
    JSON_FOR_EACH (row, report, "checkpoints")
        if (g_str_equal(json_text(row, "name"), name))
            return row;
    return NULL;
}

static char *explain_best(const Case *subject)
{
    json_object *metric = json_member(subject->report, "metric", json_type_object);
    const char *end = g_strcmp0(json_text(metric, "direction"), "min") == 0 ? "lowest" : "highest";
    const char *name = json_text(metric, "name"), *origin = json_text(metric, "origin");
    double score;
    if (metric && !g_str_equal(subject->name, "best"))
        return g_strdup_printf("the %u complete checkpoints with the %s %s, going by %s",
                               subject->selection->checkpoints->len, end, name, origin);
    if (metric && json_number(find_row(subject->report, subject->first->name), "metric", &score))
        return g_strdup_printf("the complete checkpoint with the %s %s, %g, going by %s", end, name,
                               score, origin);
    return g_strdup("its name calls it the best, and no metric ranks the others");
}

static char *explain_latest(const Case *subject, Run *run)
{
    const Checkpoint *top = NULL;
    if (run->options->by_mtime)
        return g_strdup("the complete checkpoint that was saved last (--order=mtime)");
    if (subject->first->step >= 0)
        return g_strdup_printf("the complete checkpoint with the highest step, %" PRId64,
                               subject->first->step);
    if (run_highest_complete(run, &top, NULL) && top)
        return g_strdup_printf("it records a higher step than %s, the last numbered one",
                               top->name);
    return g_strdup("no numbered checkpoint is complete, and of the others it was saved last");
}

static char *explain_choice(const Case *subject, Run *run)
{
    guint count = subject->selection->checkpoints->len;
    if (g_str_has_prefix(subject->name, "best"))
        return explain_best(subject);
    if (g_str_equal(subject->name, "latest"))
        return explain_latest(subject, run);
    if (g_str_has_prefix(subject->name, "last-"))
        return g_strdup_printf("the %u complete checkpoints %s", count,
                               run->options->by_mtime ? "that were saved last (--order=mtime)"
                                                      : "with the highest steps");
    return g_strdup_printf("all %u complete, numbered checkpoints%s", count,
                           g_str_equal(subject->name, "all") ? "" : " in that range of steps");
}

/* Whether the row, were it usable, could have changed the choice. */
static bool is_rival(const Case *subject, const Run *run, json_object *row)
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

static json_object *list_rivals(const Case *subject, const Run *run)
{
    json_object *rows = json_member(subject->report, "checkpoints", json_type_array);
    json_object *rivals = json_object_new_array();
    for (size_t i = json_object_array_length(rows); i-- > 0;) {
        json_object *row = json_object_array_get_idx(rows, i);
        if (!json_text(row, "passed_over") || !is_rival(subject, run, row))
            continue;
        json_object *rival = json_object_new_object();
        json_set_text(rival, "name", json_text(row, "name"));
        json_set_text(rival, "reason", json_text(row, "passed_over"));
        json_object_array_add(rivals, rival);
    }
    return rivals;
}

static void *explain(Run *run, void *data, GError **error)
{
    Case *subject = data;
    if (listing_find(run->listing, subject->in_run))
        return subject;
    g_autoptr(json_object) report = subject->report = index_json_describe(run, error);
    if (!report)
        return NULL;
    bool is_many = g_str_has_suffix(subject->in_run, "avg");
    g_autoptr(Selection) selection = subject->selection =
        (is_many ? selection_many : selection_one)(run, subject->name, NULL);
    subject->first = selection ? selection->checkpoints->pdata[0] : NULL;
    g_autofree char *why = selection ? explain_choice(subject, run) : NULL;
    json_set_text(subject->object, "why", why);
    json_object_object_add(subject->object, "passed_over", list_rivals(subject, run));
    json_object_object_add(subject->object, "warnings",
                           json_object_get(json_member(report, "warnings", json_type_array)));
    return subject;
}

bool explain_link(Tree *tree, const char *path, json_object *object, GError **error)
{
    static Pattern moving = {.source =
                                 "^(?:@?(?:latest|best)|(?:last|best)-\\d+|all|\\d+\\.\\.\\d+)$"};
    const char *name = path_base_name(path);
    if (!pattern_matches(&moving, name))
        return true;
    g_autofree char *parent = path_parent(path);
    g_autoptr(Node) above = tree_lookup(tree, parent, error);
    if (!above)
        return false;
    bool is_in_views = above->is_virtual;
    g_autofree char *run = is_in_views ? path_parent(parent) : g_strdup(parent);
    Case subject = {.in_run = is_in_views ? path_base_name(parent) : name,
                    .name = name + (*name == '@'),
                    .object = object};
    g_autoptr(GError) failure = NULL;
    tree_ask_run(tree, run, explain, &subject, &failure);
    return error_ignore_permanent(error, &failure);
}
