/* Lookups and listings: the walk from the top, and when to look again or make do. */
#include "base/log.h"
#include "base/path.h"
#include "base/request.h"
#include "overlay/overlay.h"
#include "tree/local_layer_private.h"
#include "tree/run_names.h"
#include "tree/stored_dir.h"
#include "tree/tree_private.h"

#define MAX_LOOKS 8

/* The nodes from the top down to `path`. Each may borrow from those before it. */
static GPtrArray *walk(Tree *tree, const char *path, GError **error)
{
    g_autoptr(GPtrArray) nodes = g_ptr_array_new_with_free_func((GDestroyNotify)node_free);
    Node *node = stored_dir_new(overlay_new(tree->tops, &tree->options->run), &(Entry){.name = ""},
                                tree->options);
    g_ptr_array_add(nodes, node);
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++) {
        if (!node->ops)
            return fail_null(error, CKPT_ERROR_ABSENT, "%s: %s is not a folder", path, node->name);
        bool is_virtual = node->is_virtual;
        node = node->ops->lookup(node, *name, error);
        if (!node)
            return NULL;
        node->is_virtual |= is_virtual;
        g_ptr_array_add(nodes, node);
    }
    return g_steal_pointer(&nodes);
}

static void *find_node(Tree *tree, const char *path, GError **error)
{
    g_autoptr(GPtrArray) nodes = walk(tree, path, error);
    return nodes ? g_ptr_array_steal_index(nodes, nodes->len - 1) : NULL;
}

static void *find_entries(Tree *tree, const char *path, GError **error)
{
    g_autoptr(GPtrArray) nodes = walk(tree, path, error);
    if (!nodes)
        return NULL;
    Node *folder = nodes->pdata[nodes->len - 1];
    if (!folder->ops)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: is not a folder", path);
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func((GDestroyNotify)node_free);
    if (!folder->ops->list(folder, entries, error))
        return NULL;
    for (guint i = 0; i < entries->len; i++)
        ((Node *)entries->pdata[i])->is_virtual |= folder->is_virtual;
    return g_steal_pointer(&entries);
}

typedef struct {
    void *(*find)(Tree *tree, const char *path, GError **error);
    GDestroyNotify drop; /* Of an answer. If NULL, any answer stands. */
} Question;

static const Question for_node = {find_node, (GDestroyNotify)node_free};
static const Question for_entries = {find_entries, (GDestroyNotify)g_ptr_array_unref};

/* Listings are a moment old, so an object may have changed since: then look once more. */
static void *consult(Tree *tree, Question question, const char *path, Lookup *lookup,
                     GError **error)
{
    context_get()->lookup = lookup;
    g_autoptr(GError) failure = NULL;
    void *answer = question.find(tree, path, &failure);
    if (error_is(failure, CKPT_ERROR_STALE)) {
        g_clear_error(&failure);
        lookup->started = g_get_monotonic_time();
        lookup->is_retry = true;
        answer = question.find(tree, path, &failure);
    }
    context_get()->lookup = NULL;
    if (!answer)
        error_propagate(error, &failure);
    return answer;
}

/* A checkpoint whose local copy is freed during a look may be missed in both of its sources. */
static void *ask(Tree *tree, Question question, const char *path, Lookup *lookup, GError **error)
{
    for (int tries = 1; tree->local && tries < MAX_LOOKS; tries++) {
        unsigned generation = local_layer_generation(tree->local);
        g_autoptr(GError) failure = NULL;
        void *answer = consult(tree, question, path, lookup, &failure);
        if (local_layer_generation(tree->local) == generation || (answer && !question.drop)) {
            if (!answer)
                error_propagate(error, &failure);
            return answer;
        }
        if (answer)
            question.drop(answer);
    }
    return consult(tree, question, path, lookup, error);
}

static bool has_virtual_name(const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++)
        if (virtual_is_reserved(*name))
            return true;
    return false;
}

/*
 * While a store is silent, a name that was there before, or is in an earlier source, still opens.
 * That a name is absent, or where a moving one leads, only the store itself can say. But the kernel
 * makes no name until it has heard that it is absent, so a name that `for_create` goes by the last
 * listing; or, with none, by the local folder alone once the store has had its whole timeout.
 */
static Node *look_up(Tree *tree, const char *path, Lookup *lookup, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Node) node = ask(tree, for_node, path, lookup, &failure);
    bool may_be_made = lookup->for_create && error_is(failure, CKPT_ERROR_ABSENT);
    if (lookup->degraded && (node ? node->is_volatile : !may_be_made || lookup->blind)) {
        g_autoptr(GError) second = NULL;
        Node *sure = ask(tree, for_node, path, &(Lookup){.started = lookup->started}, &second);
        if (sure)
            return sure;
        if (!may_be_made || !error_is(second, CKPT_ERROR_IO)) {
            error_propagate(error, &second);
            return NULL;
        }
    }
    if (lookup->degraded && !node)
        log_warning("a source does not answer; so that saves can go on, names that it did not have "
                    "when it was last listed count as absent");
    if (!node)
        error_propagate(error, &failure);
    return g_steal_pointer(&node);
}

/* Whether the local folder has just said that it lacks the name, which needs no fresh listing. */
static bool is_new_here(const LocalLayer *local, const char *path)
{
    g_autofree char *parent = path_parent(path);
    struct stat status;
    return !local_layer_stat(local, path, &status) && local_layer_stat(local, parent, &status);
}

Node *tree_lookup(Tree *tree, const char *path, GError **error)
{
    LocalLayer *local = tree->local;
    Node *own = local ? local_layer_find(local, path) : NULL;
    if (own)
        return own;
    Lookup lookup = {.started = g_get_monotonic_time(),
                     .lenient = true,
                     .for_create =
                         local && local_layer_relative(local, path) && !has_virtual_name(path)};
    /* Or each new file would cost a listing of all that were made before it. */
    if (lookup.for_create && is_new_here(local, path)) {
        Lookup rough = lookup;
        rough.skip_revalidation = true;
        g_autoptr(GError) failure = NULL;
        node_free(look_up(tree, path, &rough, &failure));
        if (error_is(failure, CKPT_ERROR_ABSENT) || (failure && !error_is_permanent(failure))) {
            error_propagate(error, &failure);
            return NULL;
        }
    }
    return look_up(tree, path, &lookup, error);
}

static bool is_moving(const GPtrArray *entries)
{
    for (guint i = 0; i < entries->len; i++)
        if (((const Node *)entries->pdata[i])->is_virtual)
            return true;
    return false;
}

/* Savers list the folder that they have just made, and must be able to during an outage. */
GPtrArray *tree_list(Tree *tree, const char *path, GError **error)
{
    Lookup lookup = {.started = g_get_monotonic_time(),
                     .lenient =
                         tree->local && path_flags_get(tree->local->marks, path) & MARK_WRITTEN};
    g_autoptr(GPtrArray) entries = ask(tree, for_entries, path, &lookup, error);
    if (entries && lookup.degraded && is_moving(entries))
        return ask(tree, for_entries, path, &(Lookup){.started = lookup.started}, error);
    return g_steal_pointer(&entries);
}

GPtrArray *tree_list_known(Tree *tree, const char *path, GError **error)
{
    Lookup lookup = {.started = g_get_monotonic_time(), .lenient = true};
    return ask(tree, for_entries, path, &lookup, error);
}

typedef struct {
    Lookup base;
    RunQuestion question;
    void *data;
} RunInquiry;

static void *find_in_run(Tree *tree, const char *path, GError **error)
{
    const RunInquiry *lookup = (RunInquiry *)context_get()->lookup;
    g_autoptr(GPtrArray) nodes = walk(tree, path, error);
    g_autoptr(Run) run = nodes ? stored_dir_open_run(nodes->pdata[nodes->len - 1], error) : NULL;
    return run ? lookup->question(run, lookup->data, error) : NULL;
}

void *tree_ask_run(Tree *tree, const char *path, RunQuestion question, void *data, GError **error)
{
    RunInquiry lookup = {{.started = g_get_monotonic_time()}, question, data};
    return ask(tree, (Question){.find = find_in_run}, path, &lookup.base, error);
}
