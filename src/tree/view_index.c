#include "tree/view_index.h"

#include "run/best.h"
#include "run/selection.h"
#include "tree/view_dir.h"

typedef struct {
    Node base;
    Run *run;
    ViewKind kind;
    const TreeOptions *options;
} Views;

static Node *views_lookup(Node *self, const char *name, GError **error)
{
    const Views *views = (Views *)self;
    g_autoptr(Selection) selection =
        (views->kind == VIEW_AVG ? selection_many : selection_one)(views->run, name, error);
    if (!selection)
        return NULL;
    g_autofree char *path = g_strjoin("/", views->run->dir->name, self->name, name, NULL);
    Node *folder =
        view_dir_new(path, views->kind, views->run, selection->checkpoints, views->options);
    if (!selection->pinned)
        return folder;
    Node *link = node_new_link(name, selection->pinned, folder->mtime);
    link->is_volatile = true;
    node_free(folder);
    return link;
}

static bool add_if_there(Node *self, const char *name, GPtrArray *nodes, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Node) node = views_lookup(self, name, &failure);
    if (node && node->kind == ENTRY_LINK)
        g_ptr_array_add(nodes, g_steal_pointer(&node));
    return error_ignore_permanent(error, &failure);
}

static bool add_counted(Node *self, const char *word, GPtrArray *nodes, GError **error)
{
    static const int counts[] = {2, 3, 5, 10};
    for (size_t i = 0; i < G_N_ELEMENTS(counts); i++) {
        g_autofree char *name = g_strdup_printf("%s-%d", word, counts[i]);
        if (!add_if_there(self, name, nodes, error))
            return false;
    }
    return true;
}

/* Links alone, so that find, du and rsync never walk into a view. */
static bool views_list(Node *self, GPtrArray *nodes, GError **error)
{
    const Views *views = (Views *)self;
    const Checkpoint *top;
    bool has_best;
    if (!run_highest_complete(views->run, &top, error) ||
        !best_exists(views->run, &has_best, error))
        return false;
    if (views->kind != VIEW_AVG)
        return add_if_there(self, "latest", nodes, error) &&
               (!has_best || add_if_there(self, "best", nodes, error));
    /* Resolving "all" probes every checkpoint, which can wait until it is followed. */
    if (top)
        g_ptr_array_add(nodes, node_new_unresolved("all", ENTRY_LINK));
    return add_counted(self, "last", nodes, error) &&
           (!has_best || add_counted(self, "best", nodes, error));
}

Node *view_index_new(Run *run, const char *name, ViewKind kind, const TreeOptions *options)
{
    static const FolderOps ops = {.lookup = views_lookup, .list = views_list};
    Views *views = node_new(sizeof *views, name, ENTRY_DIR, 0);
    views->base.ops = &ops;
    views->run = run;
    views->kind = kind;
    views->options = options;
    return &views->base;
}
