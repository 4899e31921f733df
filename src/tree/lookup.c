/* Lookups and listings: the walk from the top, and when it is tried again. */
#include "base/log.h"
#include "base/path.h"
#include "base/request.h"
#include "base/time.h"
#include "overlay/whiteout_filter.h"
#include "tree/local_layer_private.h"
#include "tree/outage.h"
#include "tree/run_names.h"
#include "tree/stored_dir.h"
#include "tree/tree_private.h"

#define MAX_EVICTIONS 8

/* What the hook before_lookup is called for. A name has had it once, with FALLBACK_ON_STALL. */
typedef enum { HOOK_NONE, HOOK_NAME, HOOK_LISTING } Hook;

typedef struct Query Query;
struct Query {
    Tree *tree;
    const char *path;
    Purpose purpose;
    /* Makes the answer from the node at the path, which it may steal. */
    void *(*answer)(const Query *query, Node **node, GError **error);
    GDestroyNotify free_answer;                    /* If NULL, any answer stands. */
    bool (*is_volatile)(void *answer, Node *node); /* Asked if a source was missed. May be NULL. */
    RunQuestion question;
    FolderQuestion folder_question;
    void *data;
    bool is_strict, with_hidden; /* As for tree_ask_run_strictly(). */
    const char *walk_root;       /* If the listing is part of a walk. */
    bool is_guess; /* Nobody has asked for the path, so it is no surprise if it is missing. */
    Hook hook;
    bool may_defer; /* The last name may give a deferred link. */
};

static Node *open_top(const Query *query, Lookup *lookup)
{
    const Tree *tree = query->tree;
    const LocalLayer *local = tree->local;
    Copies *top = copies_new(NULL, lookup, &tree->options->run);
    for (guint i = 0; i < tree->sources->len; i++) {
        const Source *source = tree->sources->pdata[i];
        Dir *dir = source_open(source, lookup);
        if (local && (i == 0 || !query->with_hidden))
            dir = whiteout_filter_new(dir, local->marks, i == 0 ? local->open_files : NULL);
        copies_add(top, dir, source->health);
    }
    Entry entry = tree_describe_top(tree);
    return stored_dir_new(top, &entry, tree->options);
}

static void inherit(Node *node, const Node *folder)
{
    node->is_virtual |= folder->is_virtual;
    if (!folder->limits_entries || node->kind == ENTRY_LINK)
        return;
    Access readers = access_readers(node_access(folder), ENTRY_DIR);
    node_set_access(node, access_within(node_access(node), node->kind, readers));
    node->limits_entries = true;
}

/* Appends the nodes from the top down to the path. Each may borrow from those before it. */
static bool walk(const Query *query, Lookup *lookup, GPtrArray *nodes, GError **error)
{
    Node *node = open_top(query, lookup);
    g_ptr_array_add(nodes, node);
    g_auto(GStrv) names = g_strsplit(query->path, "/", -1);
    for (char **name = names; *name; name++) {
        if (!node->ops)
            return fail(error, CKPT_ERROR_ABSENT, "%s: %s is not a folder", query->path,
                        node->name);
        const Node *folder = node;
        bool defers = query->may_defer && !name[1] && node->ops->lookup_deferring;
        node = (defers ? node->ops->lookup_deferring : node->ops->lookup)(node, *name, error);
        if (!node)
            return false;
        inherit(node, folder);
        g_ptr_array_add(nodes, node);
    }
    return true;
}

typedef struct {
    void *answer;
    GError *failure;
    Outcome outcome;
    unsigned gaps;
    bool may_have_come; /* A name is missing where another node would have added a checkpoint. */
} Result;

/* Loaders probe inside checkpoints and views for many files that will never come. */
static bool ends_in_run(const GPtrArray *nodes)
{
    const Node *last = nodes->pdata[nodes->len - 1];
    return stored_dir_is_merged(last->is_virtual ? nodes->pdata[nodes->len - 2] : last);
}

/* `nodes` are those of a walk that no source was missing from. */
static void note_settings(const Query *query, const GPtrArray *nodes)
{
    const char *end = query->path;
    for (guint i = 0; i < nodes->len && nodes->pdata[i] && stored_dir_is_merged(nodes->pdata[i]);
         i++) {
        const TreeOptions *options = stored_dir_options(nodes->pdata[i]);
        if (options->unusable)
            return;
        if (i > 0)
            end += 1 + strcspn(end + 1, "/");
        g_autofree char *folder = g_strndup(query->path, (size_t)(end - query->path));
        known_settings_note(query->tree->local->settings, folder, &options->run);
    }
}

static Result try_once(const Query *query, const LookupPlan *plan)
{
    g_autoptr(Lookup) lookup = lookup_new(plan);
    g_autoptr(GPtrArray) nodes = g_ptr_array_new_with_free_func((GDestroyNotify)node_free);
    Result result = {0};
    if (walk(query, lookup, nodes, &result.failure))
        result.answer =
            query->answer(query, (Node **)&nodes->pdata[nodes->len - 1], &result.failure);
    else
        result.may_have_come = error_is(result.failure, CKPT_ERROR_ABSENT) && ends_in_run(nodes);
    if (!result.answer)
        result.outcome =
            error_is(result.failure, CKPT_ERROR_ABSENT) ? OUTCOME_ABSENT : OUTCOME_FAILED;
    else if (lookup->gaps & GAP_STALE && query->is_volatile &&
             query->is_volatile(result.answer, nodes->pdata[nodes->len - 1]))
        result.outcome = OUTCOME_VOLATILE;
    result.gaps = lookup->gaps;
    if (query->tree->local && !lookup->gaps)
        note_settings(query, nodes);
    return result;
}

/* A save looks up each name that it is about to make, and must not pay a listing for each. */
static bool is_being_filled(const Query *query, const LookupPlan *plan)
{
    LocalLayer *local = query->tree->local;
    g_autofree char *folder = path_parent(query->path);
    struct stat status;
    return local && plan->for_create && local_layer_stat(local, folder, &status) &&
           (ABS(g_get_real_time() * 1000 - nanoseconds(&status.st_mtim)) < NANO ||
            (path_flags_get(local->marks, folder) & MARK_WRITTEN &&
             local_layer_is_contested(local, folder, true)));
}

static bool has_remote_source(const Tree *tree)
{
    for (guint i = 0; i < tree->sources->len; i++)
        if (!((const Source *)tree->sources->pdata[i])->store->local)
            return true;
    return false;
}

/* Whether the try stands. If not, `plan` becomes that of the next; each reason arises once. */
static bool stands(const Query *query, const Result *result, LookupPlan *plan)
{
    /* Listings are a moment old, so an object may have changed since. */
    if (error_is(result->failure, CKPT_ERROR_STALE) && !plan->is_retry) {
        plan->started = g_get_monotonic_time();
        plan->is_retry = true;
        return false;
    }
    /* An old local listing is good only for confirming that a name is absent. */
    if (plan->skip_revalidation && result->outcome != OUTCOME_ABSENT &&
        (result->answer || error_is_permanent(result->failure))) {
        plan->skip_revalidation = false;
        return false;
    }
    /* Another node may have saved it since the last listing. */
    if (result->may_have_come && !query->is_guess && !result->gaps && !plan->wanted_since &&
        has_remote_source(query->tree) && !is_being_filled(query, plan)) {
        const Requester *requester = context_get()->requester;
        plan->wanted_since = requester ? requester->since : plan->started;
        return false;
    }
    /* A folder that was made here may have checkpoints in a store that is only slow. */
    if (query->hook == HOOK_LISTING && result->gaps & GAP_UNLISTED &&
        plan->fallback == FALLBACK_ON_STALL) {
        plan->fallback = FALLBACK_AFTER_TIMEOUT;
        return false;
    }
    return outage_accepts(query->purpose, result->outcome, result->gaps, plan);
}

/* Whether the local folder has just said that it lacks the name. */
static bool is_new_here(const LocalLayer *local, const char *path)
{
    g_autofree char *parent = path_parent(path);
    struct stat status;
    return !local_layer_stat(local, path, &status) && local_layer_stat(local, parent, &status);
}

/* A local listing is kept for less than this, and an older one would not show the change. */
static bool has_new_settings(const LocalLayer *local)
{
    return g_get_monotonic_time() - local->settings_changed < G_TIME_SPAN_SECOND;
}

static void *run_query(const Query *query, GError **error)
{
    LocalLayer *local = query->tree->local;
    LookupPlan plan = {
        .started = g_get_monotonic_time(),
        .fallback = query->purpose == PURPOSE_CURRENT ? FALLBACK_NEVER : FALLBACK_ON_STALL,
        .allow_stale = query->tree->options->allow_stale && !query->is_strict,
        .walk_at = query->walk_root ? query->path : NULL,
        .walk_root = query->walk_root,
        .for_create = query->purpose == PURPOSE_CREATE,
        /* Or each new file would cost a listing of all that were made before it. */
        .skip_revalidation = query->purpose == PURPOSE_CREATE && is_new_here(local, query->path) &&
                             !has_new_settings(local)};
    bool needs_hook = query->hook == HOOK_LISTING;
    LookupUse use = needs_hook ? USE_LISTING : USE_NAME;
    for (int evictions = 0;;) {
        if (needs_hook && !local_layer_before_lookup(local, query->path, use, &plan, error))
            return NULL;
        Fallback fallback = plan.fallback;
        unsigned generation = local ? local_layer_generation(local) : 0;
        Result result = try_once(query, &plan);
        if (result.answer && !query->free_answer)
            return result.answer;
        /* A checkpoint whose local copy is evicted meanwhile may be missed in both sources. */
        bool has_raced =
            local && local_layer_generation(local) != generation && ++evictions < MAX_EVICTIONS;
        if (!has_raced && stands(query, &result, &plan)) {
            if (result.gaps & GAP_STALE && result.outcome == OUTCOME_ABSENT)
                log_warning("a source does not answer; so that saves can go on, names that it did "
                            "not have when it was last listed count as absent");
            if (!result.answer)
                error_propagate(error, &result.failure);
            return result.answer;
        }
        g_clear_pointer(&result.answer, query->free_answer);
        g_clear_error(&result.failure);
        /* A try that waits for a slow store must not go by local copies that were judged without.
         */
        needs_hook = query->hook != HOOK_NONE && plan.fallback != fallback;
    }
}

static void *take_node(G_GNUC_UNUSED const Query *query, Node **node, G_GNUC_UNUSED GError **error)
{
    return g_steal_pointer(node);
}

static bool is_alias(void *answer, G_GNUC_UNUSED Node *node)
{
    return ((const Node *)answer)->is_volatile;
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
 * A link that may be out of date must exist, or a job would start afresh, and must not tell its
 * target, which could be opened later. So it shows as the file that the store has in its place.
 */
static Node *show_link_as_file(const LocalLayer *local, const char *path, GError **error)
{
    g_autofree char *link =
        g_build_filename(local->folder, local_layer_relative(local, path), NULL);
    struct stat status;
    if (stat(link, &status) != 0 || !S_ISREG(status.st_mode))
        return fail_null(error, CKPT_ERROR_STALE, "%s: has just changed; try again", path);
    Node *node = node_new_local(link, &status);
    g_clear_pointer(&node->local_path, g_free);
    node->is_volatile = true;
    return node;
}

static Node *look_up(Tree *tree, const char *path, Purpose purpose, LookupUse use, bool may_defer,
                     GError **error)
{
    LocalLayer *local = tree->local;
    LookupPlan plan = {.started = g_get_monotonic_time(),
                       .fallback = FALLBACK_ON_STALL,
                       .allow_stale = use == USE_CONTENT && tree->options->allow_stale};
    g_autoptr(GError) failure = NULL;
    if (!local_layer_before_lookup(local, path, use, &plan, &failure)) {
        if (local && use == USE_STATUS && !error_is(failure, CKPT_ERROR_WOULD_BLOCK))
            return show_link_as_file(local, path, error);
        error_propagate(error, &failure);
        return NULL;
    }
    Node *own = local ? local_layer_find(local, path) : NULL;
    if (own)
        return own;
    if (purpose == PURPOSE_CREATE && vacancies_have(local->vacancies, path) &&
        is_new_here(local, path))
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: has just been removed", path);
    return run_query(&(Query){tree, path, purpose, take_node, (GDestroyNotify)node_free,
                              .is_volatile = is_alias, .hook = HOOK_NAME, .may_defer = may_defer},
                     error);
}

Node *tree_lookup(Tree *tree, const char *path, GError **error)
{
    return look_up(tree, path, PURPOSE_FIND, USE_NAME, false, error);
}

static Node *look_up_leniently(Tree *tree, const char *path, LookupUse use, bool may_defer,
                               GError **error)
{
    bool is_local = tree->local && local_layer_relative(tree->local, path);
    bool is_virtual = is_local && has_virtual_name(path);
    if (is_virtual)
        vacancies_end(tree->local->vacancies, NULL);
    return look_up(tree, path, is_local && !is_virtual ? PURPOSE_CREATE : PURPOSE_READ, use,
                   may_defer, error);
}

Node *tree_lookup_lenient(Tree *tree, const char *path, GError **error)
{
    return look_up_leniently(tree, path, USE_NAME, false, error);
}

Node *tree_lookup_deferring(Tree *tree, const char *path, GError **error)
{
    LookupUse use = tree->options->allow_stale ? USE_NAME : USE_STATUS;
    return look_up_leniently(tree, path, use, true, error);
}

Node *tree_lookup_content(Tree *tree, const char *path, GError **error)
{
    return look_up_leniently(tree, path, USE_CONTENT, false, error);
}

Node *tree_lookup_merged(Tree *tree, const char *path, GError **error)
{
    return run_query(&(Query){tree, path, PURPOSE_READ, take_node, (GDestroyNotify)node_free,
                              .is_volatile = is_alias},
                     error);
}

static void *list_node(const Query *query, Node **node, GError **error)
{
    Node *folder = *node;
    if (!folder->ops)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: is not a folder", query->path);
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func((GDestroyNotify)node_free);
    if (!folder->ops->list(folder, entries, error))
        return NULL;
    for (guint i = 0; i < entries->len; i++)
        inherit(entries->pdata[i], folder);
    return g_steal_pointer(&entries);
}

/* Trainers list a run to find its newest checkpoint. */
static bool may_be_run(G_GNUC_UNUSED void *answer, Node *node)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Run) run = stored_dir_open_run(node, &failure);
    return !error_is_permanent(failure);
}

GPtrArray *tree_list_ahead(const char *path, const char *root, void *tree)
{
    return run_query(&(Query){tree, path, PURPOSE_LAST_KNOWN, list_node,
                              (GDestroyNotify)g_ptr_array_unref, .walk_root = root,
                              .is_guess = true},
                     NULL);
}

/* Virtual names come last in a run's listing, and alone in that of a view's root. */
static void note_walked(Tree *tree, pid_t thread, const char *path, const GPtrArray *nodes)
{
    if (nodes->len == 0 || !((const Node *)nodes->pdata[nodes->len - 1])->is_virtual ||
        !has_remote_source(tree))
        return;
    bool is_view = ((const Node *)nodes->pdata[0])->is_virtual;
    g_autofree char *run = is_view ? path_parent(path) : g_strdup(path);
    walkers_note_run(tree->walkers, thread, run, is_view ? path_base_name(path) : "");
}

/* Savers list the folder that they have just made, and must be able to during an outage. */
GPtrArray *tree_list(Tree *tree, const char *path, GError **error)
{
    if (tree->local)
        vacancies_end(tree->local->vacancies, path);
    bool is_own = tree->local && path_flags_get(tree->local->marks, path) & MARK_WRITTEN;
    pid_t thread = context_get()->pid;
    g_autofree char *walk_root = thread ? walkers_note(tree->walkers, thread, path) : NULL;
    GPtrArray *nodes =
        run_query(&(Query){tree, path, is_own ? PURPOSE_READ : PURPOSE_CURRENT, list_node,
                           (GDestroyNotify)g_ptr_array_unref, .is_volatile = may_be_run,
                           .walk_root = walk_root, .hook = HOOK_LISTING},
                  error);
    if (nodes && walk_root)
        note_walked(tree, thread, path, nodes);
    return nodes;
}

GPtrArray *tree_list_known(Tree *tree, const char *path, GError **error)
{
    return run_query(&(Query){tree, path, PURPOSE_LAST_KNOWN, list_node,
                              (GDestroyNotify)g_ptr_array_unref, .is_volatile = NULL},
                     error);
}

static void *find_checkpoint(const Query *query, Node **node, GError **error)
{
    const Overlay *overlay = stored_dir_resolve(*node, error);
    if (overlay && !overlay->choice.checkpoint)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: is no checkpoint", query->path);
    return overlay ? query->tree : NULL;
}

bool tree_find_checkpoint(Tree *tree, const char *path, GError **error)
{
    return run_query(&(Query){tree, path, PURPOSE_LAST_KNOWN, .answer = find_checkpoint}, error);
}

static void *open_dir(const Query *query, Node **node, GError **error)
{
    if (!(*node)->ops || (*node)->is_virtual)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: is not a stored folder", query->path);
    const Overlay *overlay = stored_dir_resolve(*node, error);
    return overlay ? overlay_as_dir((Overlay *)overlay) : NULL;
}

Dir *tree_open_dir(Tree *tree, const char *path, GError **error)
{
    return run_query(&(Query){tree, path, PURPOSE_READ, open_dir, (GDestroyNotify)dir_unref,
                              .is_volatile = NULL},
                     error);
}

static void *ask_folder(const Query *query, Node **node, GError **error)
{
    return query->folder_question(*node, query->data, error);
}

void *tree_ask_folder(Tree *tree, const char *path, FolderQuestion question, void *data,
                      GError **error)
{
    return run_query(&(Query){tree, path, PURPOSE_CURRENT, ask_folder, .folder_question = question,
                              .data = data, .hook = HOOK_LISTING},
                     error);
}

static void *ask_run(const Query *query, Node **node, GError **error)
{
    g_autoptr(Run) run = stored_dir_open_run(*node, error);
    return run ? query->question(run, query->data, error) : NULL;
}

void *tree_ask_run(Tree *tree, const char *path, RunQuestion question, void *data, GError **error)
{
    return run_query(&(Query){tree, path, PURPOSE_CURRENT, ask_run, .question = question,
                              .data = data, .hook = HOOK_LISTING},
                     error);
}

void *tree_ask_run_strictly(Tree *tree, const char *path, bool with_hidden, RunQuestion question,
                            void *data, GError **error)
{
    return run_query(&(Query){tree, path, PURPOSE_CURRENT, ask_run, .question = question,
                              .data = data, .is_strict = true, .with_hidden = with_hidden,
                              .hook = HOOK_LISTING},
                     error);
}
