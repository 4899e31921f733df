#include "tree/views/view_index.h"

#include "run/best/best.h"
#include "run/selection.h"
#include "tree/views/view_dir.h"

/* Listing a link costs the probes of its checkpoints, so a longer run lists only cheap ones. */
#define LONG_RUN 100
#define READS_IN_LONG_RUN 10
#define LARGEST_LISTED 10

typedef struct {
    Node base;
    Run *run;
    Recipe recipe;
    const TreeOptions *options;
} ViewIndex;

static Node *index_lookup(Node *self, const char *name, GError **error)
{
    const ViewIndex *views = (ViewIndex *)self;
    bool takes_many = views->recipe.steps[STAGE_ROOT]->takes_many;
    g_autoptr(Selection) selection =
        (takes_many ? selection_many : selection_one)(views->run, name, error);
    if (!selection)
        return NULL;
    g_autofree char *path = g_strjoin("/", views->run->dir->name, self->name, name, NULL);
    Recipe recipe = views->recipe;
    recipe.shares = selection->shares;
    Node *folder = view_dir_new(name, &(ViewSpec){path, recipe, selection->checkpoints, NULL, NULL},
                                views->run, views->options);
    if (!selection->pinned)
        return folder;
    Node *link = node_new_link(name, selection->pinned, folder->mtime);
    link->is_volatile = true;
    node_free(folder);
    return link;
}

/* A walk stats "all" and never reads it. One complete checkpoint shows that it exists. */
static Node *index_lookup_deferring(Node *self, const char *name, GError **error)
{
    const ViewIndex *views = (ViewIndex *)self;
    bool is_costly = views->recipe.steps[STAGE_ROOT]->takes_many && g_str_equal(name, "all") &&
                     run_step_count(views->run) > LARGEST_LISTED;
    const Checkpoint *top = NULL;
    if (is_costly &&
        (!run_is_certain(views->run, error) || !run_highest_complete(views->run, &top, error)))
        return NULL;
    return top ? node_new_deferred_link(name, top->mtime) : index_lookup(self, name, error);
}

static bool add_if_there(Node *self, const char *name, GPtrArray *nodes, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Node) node = index_lookup(self, name, &failure);
    if (node && node->kind == ENTRY_LINK)
        g_ptr_array_add(nodes, g_steal_pointer(&node));
    return error_ignore_permanent(error, &failure);
}

static bool add_counted(Node *self, const char *word, size_t most, GPtrArray *nodes, GError **error)
{
    static const unsigned counts[] = {2, 3, 5, LARGEST_LISTED};
    for (size_t i = 0; i < G_N_ELEMENTS(counts) && counts[i] <= most; i++) {
        g_autofree char *name = g_strdup_printf("%s-%u", word, counts[i]);
        if (!add_if_there(self, name, nodes, error))
            return false;
    }
    return true;
}

/* Links alone, so that find, du and rsync never walk into a view. */
static bool index_list(Node *self, GPtrArray *nodes, GError **error)
{
    const ViewIndex *views = (ViewIndex *)self;
    const Checkpoint *top;
    bool has_best;
    bool takes_many = views->recipe.steps[STAGE_ROOT]->takes_many;
    if (!run_highest_complete(views->run, &top, error))
        return false;
    if (takes_many && top && run_step_count(views->run) > LONG_RUN) {
        size_t reads = 2 + (top->layout ? top->layout->required_files->len : 0);
        return add_counted(self, "last", MAX(READS_IN_LONG_RUN / reads, 2), nodes, error);
    }
    if (!best_exists(views->run, &has_best, error))
        return false;
    if (!takes_many)
        return add_if_there(self, "latest", nodes, error) &&
               (!has_best || add_if_there(self, "best", nodes, error));
    /* Resolving "all" probes every checkpoint, which can wait until it is followed. */
    if (top)
        g_ptr_array_add(nodes, node_new_unresolved("all", ENTRY_LINK));
    return add_counted(self, "last", SIZE_MAX, nodes, error) &&
           (!has_best || add_counted(self, "best", SIZE_MAX, nodes, error));
}

Node *view_index_new(Run *run, const char *name, const Step *root, const TreeOptions *options)
{
    static const FolderOps ops = {
        .lookup = index_lookup, .list = index_list, .lookup_deferring = index_lookup_deferring};
    ViewIndex *views = node_new(sizeof *views, name, ENTRY_DIR, 0);
    views->base.ops = &ops;
    views->run = run;
    views->recipe = (Recipe){.steps[STAGE_ROOT] = root, .trainable = options->trainable};
    views->options = options;
    return &views->base;
}
