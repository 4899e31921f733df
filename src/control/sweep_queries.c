#include "control/sweep_queries.h"

#include "run/readers.h"
#include "tree/stored_dir.h"
#include "tree/sweep/sweep.h"
#include "tree/sweep/sweep_names.h"
#include "tree/sweep/sweep_table.h"

#include <unistd.h>

static bool is_open_to(const SweepRun *member, const User *user)
{
    return !user || (access_permits(member->listers, user, R_OK) &&
                     (!member->run || access_permits(run_readers(member->run), user, R_OK)));
}

static void *describe(Node *folder, void *user, GError **error)
{
    g_autoptr(GPtrArray) members = sweep_survey(folder, error);
    if (!members)
        return NULL;
    g_autoptr(GPtrArray) shown = g_ptr_array_new();
    for (guint i = 0; i < members->len; i++)
        if (is_open_to(members->pdata[i], user))
            g_ptr_array_add(shown, members->pdata[i]);
    return sweep_table(shown, sweep_address(folder), shown->len == members->len, error);
}

json_object *sweeps_describe(const Call *call, const char *path, GError **error)
{
    return tree_ask_folder(call->tree, path, describe, call->user, error);
}

static void *check_open(Node *folder, void *user, GError **error)
{
    g_autoptr(GPtrArray) members = sweep_survey(folder, error);
    for (guint i = 0; members && i < members->len; i++)
        if (!is_open_to(members->pdata[i], user))
            return fail_null(error, CKPT_ERROR_DENIED, "%s: has a private run", folder->name);
    return members ? user : NULL;
}

bool sweeps_may_read(const Call *call, const char *path)
{
    g_autoptr(GError) failure = NULL;
    return !call->user || tree_ask_folder(call->tree, path, check_open, call->user, &failure) ||
           error_is(failure, CKPT_ERROR_ABSENT);
}

typedef struct {
    const RunLink *link;
    json_object *object;
    bool found_damage;
} Question;

static GPtrArray *open_for(Node *folder, const RunLink *link, GError **error)
{
    if (!sweep_is_name(link->in_run))
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: is no name of a sweep", link->in_run);
    bool is_view = !g_str_equal(link->in_run + 1, link->name);
    return sweep_check_possible(folder, error)
               ? sweep_open(folder, is_view ? "best" : link->name, error)
               : NULL;
}

static char *explain_choice(const RunLink *link, const GPtrArray *chosen, guint ranked)
{
    const Metric *metric = ((const SweepRun *)chosen->pdata[0])->metric;
    GString *why = g_string_new(NULL);
    if (g_str_equal(link->name, "all"))
        g_string_printf(why, "the best checkpoint of each of the %u runs that have one", ranked);
    else
        g_string_printf(why, "of the best checkpoints of %u runs, the %u with the %s %s", ranked,
                        chosen->len, metric->direction == DIRECTION_MIN ? "lowest" : "highest",
                        metric->name);
    for (guint i = 0; metric && i < chosen->len; i++) {
        const SweepRun *member = chosen->pdata[i];
        g_string_append_printf(why, "%s %s/%s has %g", i ? "," : ":", member->path,
                               member->best->name, member->score);
    }
    return g_string_free(why, FALSE);
}

static void *explain(Node *folder, void *data, GError **error)
{
    const Question *question = data;
    const RunLink *link = question->link;
    g_autoptr(GPtrArray) members = open_for(folder, link, error);
    if (!members)
        return NULL;
    g_autoptr(GError) failure = NULL;
    g_autoptr(GPtrArray) chosen =
        sweep_choose(members, link->name, link->is_many, sweep_address(folder), &failure);
    if (!error_ignore_permanent(error, &failure))
        return NULL;
    g_autoptr(json_object) passed_over = json_object_new_array();
    guint ranked = 0;
    for (guint i = 0; i < members->len; i++) {
        const SweepRun *member = members->pdata[i];
        ranked += member->best != NULL;
        if (member->best || !member->run || sweep_may_be(member->run))
            continue;
        json_object *candidate = json_object_new_object();
        json_set_text(candidate, "name", member->path);
        json_set_text(candidate, "reason", member->problem->message);
        json_object_array_add(passed_over, candidate);
    }
    if (ranked == 0 && json_object_array_length(passed_over) == 0)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: holds no run", sweep_address(folder));
    g_autofree char *why =
        chosen ? explain_choice(link, chosen, ranked)
               : g_strdup_printf("%u of the runs below have a best, and a sweep needs two or more",
                                 ranked);
    json_set_text(question->object, "why", chosen || ranked < 2 ? why : NULL);
    json_object_object_add(question->object, "passed_over", g_steal_pointer(&passed_over));
    return data;
}

bool sweeps_explain(Tree *tree, const RunLink *link, json_object *object, GError **error)
{
    return tree_ask_folder(tree, link->run, explain, &(Question){link, object, false}, error);
}

static void *decode(Node *folder, void *data, GError **error)
{
    Question *question = data;
    const RunLink *link = question->link;
    g_autoptr(GPtrArray) members = open_for(folder, link, error);
    g_autoptr(GPtrArray) chosen =
        members ? sweep_choose(members, link->name, link->is_many, sweep_address(folder), error)
                : NULL;
    for (guint i = 0; chosen && i < chosen->len; i++) {
        const SweepRun *member = chosen->pdata[i];
        g_autoptr(GError) failure = NULL;
        question->found_damage |= !run_unpack(member->run, member->best, &failure);
        if (!run_may_skip(error, &failure))
            return NULL;
    }
    return chosen ? data : NULL;
}

bool sweeps_decode(Tree *tree, const RunLink *link, bool *found_damage, GError **error)
{
    Question question = {.link = link};
    bool ok = tree_ask_folder(tree, link->run, decode, &question, error);
    *found_damage = question.found_damage;
    return ok;
}
