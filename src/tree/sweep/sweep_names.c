#include "tree/sweep/sweep_names.h"

#include "base/path.h"
#include "base/request.h"
#include "run/best/best.h"
#include "run/readers.h"
#include "tree/run_names.h"
#include "tree/stored_dir.h"
#include "tree/views/view_dir.h"

#include <limits.h>
#include <unistd.h>

#define HASH_DIGITS 12

typedef struct {
    Node base;
    const char *sweep; /* Its address. */
    GPtrArray *members;
    const Step *root;
} SweepIndex;

bool sweep_is_name(const char *name)
{
    return virtual_is_reserved(name) && !g_str_equal(name, "@latest") &&
           !g_str_equal(name, INDEX_NAME);
}

/* The view of each one's `best`, which a pinned name has set to the checkpoint that it gives. */
static Node *open_view(const SweepIndex *views, const char *name, const GPtrArray *chosen,
                       GError **error)
{
    g_autoptr(GPtrArray) checkpoints = g_ptr_array_new();
    Access readers = access_default(ENTRY_FILE);
    bool is_private = false;
    for (guint i = 0; i < chosen->len; i++) {
        const SweepRun *member = chosen->pdata[i];
        const Checkpoint *checkpoint = run_unpack(member->run, member->best, error);
        if (!checkpoint)
            return NULL;
        g_ptr_array_add(checkpoints, (void *)checkpoint);
        is_private |= !access_is_public(member->searchers);
        readers = access_limit(readers, ENTRY_FILE, member->searchers);
        readers = access_limit(readers, ENTRY_FILE, checkpoint_readers(member->run, member->best));
    }
    const TreeOptions *options =
        stored_dir_options(((SweepRun *)chosen->pdata[chosen->len - 1])->folder);
    g_autofree char *path = g_strjoin("/", views->sweep, views->base.name, name, NULL);
    Recipe recipe = {.steps[STAGE_ROOT] = views->root, .trainable = options->trainable};
    Node *view =
        view_dir_new(name, &(ViewSpec){path, recipe, checkpoints, NULL, NULL}, NULL, options);
    view->has_private_name = is_private;
    return view_dir_limit(view, readers);
}

/* A right guess at what a private run holds must get the same answer as a wrong one. */
static bool check_may_enter(const SweepRun *member, GError **error)
{
    return access_permits(member->searchers, context_get()->user, R_OK) ||
           fail(error, CKPT_ERROR_DENIED,
                "Permission denied; the name leads into a run that you may not enter");
}

static bool check_may_name(const SweepIndex *views, const char *path, GError **error)
{
    for (guint i = 0; context_get()->user && i < views->members->len; i++) {
        const SweepRun *member = views->members->pdata[i];
        if (g_str_has_prefix(path, member->path) && path[strlen(member->path)] == '/' &&
            !check_may_enter(member, error))
            return false;
    }
    return true;
}

/* Their checkpoints' paths as one name: percent-encoded, and joined by "+". */
static char *spell(const GPtrArray *chosen)
{
    GString *list = g_string_new(NULL);
    for (guint i = 0; i < chosen->len; i++) {
        const SweepRun *member = chosen->pdata[i];
        g_autofree char *path = path_join(member->path, member->best->name);
        g_string_append(list, i ? "+" : "");
        g_string_append_uri_escaped(list, path, "=,", TRUE);
    }
    return g_string_free(list, FALSE);
}

/* Each run comes once, and in the order of their paths. */
static Node *open_spelled(const SweepIndex *views, const char *name, GError **error)
{
    g_auto(GStrv) items = g_strsplit(name, "+", -1);
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    guint next = 0;
    for (char **item = items; *item; item++) {
        g_autofree char *path = g_uri_unescape_string(*item, NULL);
        if (path && !check_may_name(views, path, error))
            return NULL;
        g_autofree char *run = path ? path_parent(path) : NULL;
        SweepRun *member = NULL;
        while (run && !member && next < views->members->len) {
            SweepRun *other = views->members->pdata[next++];
            member = other->run && g_str_equal(other->path, run) ? other : NULL;
        }
        const Candidate *candidate = member ? run_find(member->run, path_base_name(path)) : NULL;
        if (!candidate || (chosen->len > 0 && !views->root->takes_many))
            return fail_null(error, CKPT_ERROR_ABSENT, "%s: '%s' is not %s", views->sweep, name,
                             views->root->takes_many ? "best-N or all" : "best");
        if (!(member->best = run_get_readable(member->run, candidate, error)))
            return NULL;
        g_ptr_array_add(chosen, member);
    }
    return open_view(views, name, chosen, error);
}

/* Its target names what is inside the runs, so only those who may enter them may read it. */
static Node *moving_link(const char *name, const char *target, const GPtrArray *chosen)
{
    Node *link = node_new_link(name, target, ((const SweepRun *)chosen->pdata[0])->best->mtime);
    link->is_volatile = true;
    for (guint i = 0; i < chosen->len; i++)
        node_set_access(link, access_limit(node_access(link), ENTRY_FILE,
                                           ((const SweepRun *)chosen->pdata[i])->searchers));
    return link;
}

/* A list that is too long for a name is pinned as ALIAS~HASH, which lasts until the alias moves. */
static Node *index_lookup(Node *self, const char *name, GError **error)
{
    static Pattern one = {.source = "^best(?:" BY_METRIC ".+)?\\z"},
                   many = {.source = "^(?:all|best-\\d{1,9}(?:" BY_METRIC ".+)?)\\z"};
    const SweepIndex *views = (SweepIndex *)self;
    g_autofree char *alias = g_strndup(name, strcspn(name, "~"));
    /* A spelled name has an encoded slash, and may begin like an alias. */
    if (strchr(name, '%') || !pattern_matches(views->root->takes_many ? &many : &one, alias))
        return open_spelled(views, name, error);
    g_autoptr(GPtrArray) chosen =
        sweep_choose(views->members, alias, views->root->takes_many, views->sweep, error);
    if (!chosen)
        return NULL;
    g_autofree char *list = spell(chosen), *hash = text_digest(list, strlen(list));
    g_autofree char *hashed = g_strdup_printf("%s~%.*s", alias, HASH_DIGITS, hash);
    if (g_str_equal(name, alias))
        return moving_link(name, strlen(list) <= NAME_MAX ? list : hashed, chosen);
    for (guint i = 0; i < chosen->len; i++)
        if (!check_may_enter(chosen->pdata[i], error))
            return NULL;
    if (g_str_equal(name, hashed))
        return open_view(views, name, chosen, error);
    return fail_null(error, CKPT_ERROR_ABSENT,
                     "%s: '%s' stands for checkpoints that are no longer the best", views->sweep,
                     name);
}

static bool index_list(Node *self, GPtrArray *nodes, G_GNUC_UNUSED GError **error)
{
    bool takes_many = ((SweepIndex *)self)->root->takes_many;
    g_ptr_array_add(nodes, node_new_unresolved(takes_many ? "all" : "best", ENTRY_LINK));
    return true;
}

static void index_destroy(Node *self)
{
    g_ptr_array_unref(((SweepIndex *)self)->members);
}

Node *sweep_lookup(Node *folder, const char *name, GError **error)
{
    static const FolderOps ops = {
        .lookup = index_lookup, .list = index_list, .destroy = index_destroy};
    const Overlay *overlay = stored_dir_resolve(folder, error);
    if (!overlay)
        return NULL;
    const char *sweep = overlay->choice.dir->name;
    Recipe recipe = {0};
    bool is_view = recipe_add(&recipe, name + 1);
    g_autoptr(GPtrArray) members = sweep_open(folder, is_view ? "best" : name + 1, error);
    g_autoptr(GPtrArray) entrants = members ? sweep_entrants(members, sweep, error) : NULL;
    if (!entrants || (!is_view && !sweep_keep_best(entrants, 1, sweep, error)))
        return NULL;
    if (!is_view) {
        g_autofree char *target = sweep_path_of_best(entrants->pdata[0]);
        return moving_link(name, target, entrants);
    }
    SweepIndex *views = node_new(sizeof *views, name, ENTRY_DIR, 0);
    views->base.ops = &ops;
    views->sweep = sweep;
    views->members = g_steal_pointer(&members);
    views->root = recipe.steps[STAGE_ROOT];
    return &views->base;
}
