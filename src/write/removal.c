#include "write/removal.h"

#include "archive/archive.h"
#include "base/log.h"
#include "base/path.h"
#include "checkpoint/name.h"

Removal removal_new(Tree *tree, const char *path)
{
    LocalLayer *local = tree_local_layer(tree);
    struct stat status;
    return (Removal){local, path, .was_local = local_layer_stat(local, path, &status)};
}

void removal_clear(Removal *removal)
{
    g_clear_pointer(&removal->rolled_back, g_ptr_array_unref);
}

/* An archive counts as the folder that it holds. */
static void parse(const LocalLayer *local, const char *path, bool is_folder, Name *name)
{
    const char *text = path_base_name(path);
    const GRegex *pattern = local_layer_options_for(local, path)->pattern;
    name_parse(text, is_folder, pattern, name);
    if (name->role != ROLE_NONE || is_folder || !archive_stem_length(text))
        return;
    g_autofree char *stem = g_strndup(text, archive_stem_length(text));
    name_clear(name);
    name_parse(stem, true, pattern, name);
}

/* Negative if `path` is not in the series of `name`. */
static int64_t step_in_series(const LocalLayer *local, const char *path, bool is_folder,
                              const Name *name)
{
    g_auto(Name) other;
    parse(local, path, is_folder, &other);
    return other.role == ROLE_NUMBERED && g_str_equal(other.series, name->series) ? other.step : -1;
}

/* The answer is kept, since a checkpoint looks less like one with each file that goes. */
static bool is_checkpoint(Tree *tree, const char *folder, bool *is, GError **error)
{
    LocalLayer *local = tree_local_layer(tree);
    g_auto(Name) name;
    parse(local, folder, true, &name);
    *is = name.role != ROLE_NONE;
    if (!*is || name.always_checkpoint || path_flags_get(local->marks, folder) & MARK_CHECKPOINT)
        return true;
    g_autoptr(GError) failure = NULL;
    if (tree_find_checkpoint(tree, folder, &failure))
        return path_flags_change(local->marks, folder, MARK_CHECKPOINT, 0, error);
    /* In doubt it is one, as that leaves more in the store. */
    *is = !error_is(failure, CKPT_ERROR_ABSENT);
    return !error_is(failure, CKPT_ERROR_WOULD_BLOCK) || error_propagate(error, &failure);
}

/* Sets *checkpoint to the outermost one above `path`, if there is one. */
static bool find_enclosing(Tree *tree, const char *path, char **checkpoint, GError **error)
{
    const char *slash = strchr(path, '/');
    for (; slash && !*checkpoint; slash = strchr(slash + 1, '/')) {
        g_autofree char *above = g_strndup(path, (size_t)(slash - path));
        bool is;
        if (!is_checkpoint(tree, above, &is, error))
            return false;
        *checkpoint = is ? g_steal_pointer(&above) : NULL;
    }
    return true;
}

/* A checkpoint among the other names of its folder. Steps are those of its series, or negative. */
typedef struct {
    Name name;
    bool has_higher;
    bool has_archive;     /* Beside the folder X lies a file X.tar. */
    int64_t highest_kept; /* Of those that were never removed. Set only if none is higher. */
} Siblings;

static void siblings_clear(Siblings *siblings)
{
    name_clear(&siblings->name);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Siblings, siblings_clear)

static bool scan_siblings(Tree *tree, const char *path, bool is_folder, Siblings *siblings,
                          GError **error)
{
    LocalLayer *local = tree_local_layer(tree);
    const char *own = path_base_name(path);
    parse(local, path, is_folder, &siblings->name);
    siblings->highest_kept = -1;
    if (siblings->name.role == ROLE_NONE)
        return true;
    g_autofree char *run = path_parent(path);
    g_autoptr(GPtrArray) nodes = tree_list_known(tree, run, error);
    for (guint i = nodes ? nodes->len : 0; i-- > 0 && !siblings->has_higher;) {
        const Node *node = nodes->pdata[i];
        siblings->has_archive |= is_folder && g_str_has_prefix(node->name, own) &&
                                 archive_stem_length(node->name) == strlen(own);
        if (siblings->name.role != ROLE_NUMBERED || g_str_equal(node->name, own))
            continue;
        g_autofree char *other = path_join(run, node->name);
        int64_t step = step_in_series(local, other, node->kind == ENTRY_DIR, &siblings->name);
        siblings->has_higher = step > siblings->name.step;
        if (!(path_flags_get(local->marks, other) & MARK_ROTATED))
            siblings->highest_kept = MAX(siblings->highest_kept, step);
    }
    return nodes != NULL;
}

/* So `rm -r step-2 step-3` rolls back both, although the first looked like a rotation. */
static GPtrArray *find_rolled_back(const Removal *removal, bool is_folder, const Siblings *siblings)
{
    g_autofree char *run = path_parent(removal->path);
    GPtrArray *paths = path_flags_find(removal->local->marks, run, MARK_ROTATED);
    for (guint i = paths->len; i-- > 0;) {
        const char *name = path_within(paths->pdata[i], run);
        if (strchr(name, '/') || g_str_equal(paths->pdata[i], removal->path) ||
            step_in_series(removal->local, paths->pdata[i], is_folder, &siblings->name) <=
                siblings->highest_kept)
            g_ptr_array_remove_index(paths, i);
    }
    return paths;
}

static bool classify_outermost(Removal *removal, Tree *tree, bool is_folder, GError **error)
{
    bool is_one = true;
    /* One that nothing was removed from may be a save that has only begun. */
    if (is_folder && !is_checkpoint(tree, removal->path, &is_one, error))
        return false;
    g_autoptr(GPtrArray) entries = is_one ? NULL : tree_list_known(tree, removal->path, error);
    if (!is_one && !entries)
        return false;
    removal->kind = REMOVAL_SHARED;
    if (entries &&
        (entries->len || path_flags_get(removal->local->marks, removal->path) & MARK_EMPTIED))
        return true;
    g_auto(Siblings) siblings = {0};
    if (!scan_siblings(tree, removal->path, is_folder, &siblings, error))
        return false;
    removal->is_checkpoint = siblings.name.role != ROLE_NONE;
    if (siblings.has_higher || siblings.has_archive)
        removal->kind = siblings.has_higher ? REMOVAL_ROTATION : REMOVAL_LOCAL;
    else if (siblings.name.role == ROLE_NUMBERED)
        removal->rolled_back = siblings.highest_kept < 0
                                   ? g_ptr_array_new()
                                   : find_rolled_back(removal, is_folder, &siblings);
    return true;
}

/* If `rm -r` is killed half way, the save that a job would resume from must still be readable. */
static bool classify_step(Removal *removal, Tree *tree, const char *checkpoint, GError **error)
{
    g_auto(Siblings) siblings = {0};
    if (removal->was_local)
        return true;
    if (!scan_siblings(tree, checkpoint, true, &siblings, error))
        return false;
    removal->kind = siblings.has_higher ? REMOVAL_LOCAL : REMOVAL_DEFERRED;
    return true;
}

static bool is_temporary(const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++)
        if (pattern_matches(&temporary_name, *name))
            return true;
    return false;
}

bool removal_classify(Removal *removal, Tree *tree, bool is_folder, bool is_recursive,
                      GError **error)
{
    const LocalLayerHooks *hooks = &removal->local->hooks;
    const char *relative = local_layer_relative(removal->local, removal->path);
    if (!hooks->after_removal || is_temporary(relative))
        return true;
    g_autofree char *checkpoint = NULL;
    if (!find_enclosing(tree, removal->path, &checkpoint, error))
        return false;
    if (checkpoint && is_recursive)
        return classify_step(removal, tree, checkpoint, error);
    if (removal->was_local && hooks->lies_over_foreign &&
        hooks->lies_over_foreign(relative, hooks->data))
        return true;
    removal->kind = REMOVAL_SHARED;
    return checkpoint || classify_outermost(removal, tree, is_folder, error);
}

bool removal_hide(LocalLayer *local, const char *path, GError **error)
{
    return path_flags_change(local->marks, path, MARK_WHITEOUT, MARK_SHOWN, error) &&
           path_flags_clear_below(local->marks, path, MARK_WHITEOUT | MARK_SHOWN, error);
}

static void share(LocalLayer *local, const char *path)
{
    path_flags_change(local->marks, path, 0, MARK_ROTATED, NULL);
    path_flags_clear_below(local->marks, path, MARK_ROTATED, NULL);
    local->hooks.after_removal(local_layer_relative(local, path), local->hooks.data);
}

static void rotate(const Removal *removal)
{
    LocalLayer *local = removal->local;
    path_flags_change(local->marks, removal->path, MARK_ROTATED, 0, NULL);
    path_flags_clear_below(local->marks, removal->path, MARK_WHITEOUT, NULL);
    if (removal->was_local)
        vacancies_add(local->vacancies, removal->path);
}

bool removal_finish(const Removal *removal, GError **error)
{
    LocalLayer *local = removal->local;
    g_autofree char *parent = path_parent(removal->path);
    path_flags_change(local->marks, parent, MARK_EMPTIED, 0, NULL);
    if (removal->is_checkpoint && removal->kind != REMOVAL_LOCAL && local->hooks.after_rotation)
        local->hooks.after_rotation(local_layer_relative(local, removal->path), local->hooks.data);
    if (removal->kind == REMOVAL_SHARED) {
        share(local, removal->path);
        for (guint i = 0; removal->rolled_back && i < removal->rolled_back->len; i++)
            share(local, removal->rolled_back->pdata[i]);
        if (removal->rolled_back && removal->was_local)
            log_info(
                "%s: the newest checkpoint was removed, so other nodes will lose it too unless "
                "a later save follows; to free only the local disk, use --keep-local=0",
                removal->path);
        return true;
    }
    if (removal->kind == REMOVAL_ROTATION)
        rotate(removal);
    if (removal->was_local || removal->kind == REMOVAL_DEFERRED)
        return path_flags_change(local->marks, removal->path, MARK_UNCOVERED, 0, error);
    return removal_hide(local, removal->path, error);
}

void removal_note_new(LocalLayer *local, const char *path)
{
    path_flags_change(local->marks, path, 0, MARK_ROTATED | MARK_UNCOVERED, NULL);
    if (vacancies_take(local->vacancies, path))
        share(local, path);
}
