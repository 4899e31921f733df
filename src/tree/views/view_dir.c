#include "tree/views/view_dir.h"

#include "base/parallel.h"
#include "base/path.h"
#include "checkpoint/undecoded.h"
#include "run/readers.h"
#include "tree/views/base_model.h"
#include "view/files.h"
#include "view/hf_names.h"
#include "view/side_files.h"

typedef struct {
    Node base;
    ViewSpec spec; /* It owns the name, and references to the checkpoints and shares. */
    char *folder;  /* Its path in the view; "" for the view itself. */
    Run *run;
    const TreeOptions *options;
    Checkpoint *base_model; /* Of the spec, unless a node above it owns that. */
    Subdir config_folder;   /* Likewise. */
    Access readers;         /* Of all its inputs that are known so far. */
} ViewDir;

static bool unpack(size_t index, void *data, GError **error)
{
    const ViewDir *dir = data;
    void **slot = &dir->spec.checkpoints->pdata[index];
    g_autoptr(GError) failure = NULL;
    const Checkpoint *unpacked = run_unpack(dir->run, *slot, &failure);
    if (error_is(failure, CKPT_ERROR_ABSENT))
        failure->code = CKPT_ERROR_INCOMPLETE;
    *slot = unpacked ? (void *)unpacked : *slot;
    return unpacked || error_propagate(error, &failure);
}

/* A layout does not reach every subfolder that a view reads. This adds the one at `path`. */
static bool limit_by_stored(ViewDir *dir, const GPtrArray *checkpoints, const char *path,
                            const char *name, GError **error)
{
    for (guint i = 0; i < checkpoints->len; i++) {
        Subdir stored;
        g_autoptr(GError) failure = NULL;
        if (side_open_folder(checkpoints->pdata[i], path, &stored, &failure)) {
            dir->readers = listing_limit_readers(stored.listing, name, dir->readers);
            side_clear_folder(&stored);
        } else if (!error_is(failure, CKPT_ERROR_ABSENT)) {
            return error_propagate(error, &failure);
        }
    }
    return true;
}

/* For a key such as "export/final/net.pt:model". It may be NULL. */
static bool limit_by_key(ViewDir *dir, const char *key, GError **error)
{
    for (const char *slash = key; slash && (slash = strchr(slash, '/')); slash++) {
        g_autofree char *path = g_strndup(key, (size_t)(slash - key));
        g_autofree char *name = g_strndup(slash + 1, strcspn(slash + 1, "/"));
        if (!limit_by_stored(dir, dir->spec.checkpoints, path, name, error))
            return false;
    }
    return true;
}

/* --base is for the whole mount, so it counts only where a checkpoint has no config.json. */
static bool open_config_folder(ViewDir *dir, GError **error)
{
    const GPtrArray *checkpoints = dir->spec.checkpoints;
    for (guint i = 0; i < checkpoints->len && !dir->spec.config_folder; i++) {
        if (hf_names_folder(&dir->spec, checkpoints->pdata[i]))
            continue;
        if (!base_folder_open(dir->options, &dir->config_folder, &dir->readers, error))
            return false;
        dir->spec.config_folder = &dir->config_folder;
    }
    return true;
}

/* Not before the folder is entered, so that `ls -l` of the links to it decodes nothing. */
static bool open_inputs(ViewDir *dir, GError **error)
{
    const GPtrArray *checkpoints = dir->spec.checkpoints;
    bool is_needed = false;
    for (guint i = 0; i < checkpoints->len; i++)
        is_needed |= checkpoint_is_undecoded(checkpoints->pdata[i]);
    if (is_needed && !parallel_for(checkpoints->len, unpack, dir, error))
        return false;
    const RunOptions *seen = NULL; /* In a sweep, each run may have keys of its own. */
    for (guint i = 0; i < checkpoints->len; i++) {
        const RunOptions *own = ((const Checkpoint *)checkpoints->pdata[i])->options;
        if (own != seen && (!limit_by_key(dir, own->weights_key, error) ||
                            !limit_by_key(dir, own->ema_key, error)))
            return false;
        seen = own;
    }
    if (dir->spec.recipe.steps[STAGE_HF] && dir->options->base && !open_config_folder(dir, error))
        return false;
    if (!dir->spec.recipe.steps[STAGE_MERGE] || dir->spec.base)
        return true;
    dir->spec.base = dir->base_model = base_model_open(
        dir->options, checkpoints->pdata[checkpoints->len - 1], &dir->readers, error);
    return dir->spec.base != NULL;
}

static bool limit_by_subfolder(ViewDir *dir, const char *name, GError **error)
{
    g_autoptr(GArray) origins = side_origins(&dir->spec, dir->folder, error);
    for (guint i = 0; origins && i < origins->len; i++) {
        const Origin *origin = &g_array_index(origins, Origin, i);
        if (!limit_by_stored(dir, origin->checkpoints, origin->folder.path, name, error))
            return false;
    }
    return origins != NULL;
}

static Node *open_modifier(const ViewDir *dir, const char *name, GError **error)
{
    g_autofree char *path = path_join(dir->spec.name, name);
    ViewSpec spec = dir->spec;
    spec.name = path;
    if (!recipe_add(&spec.recipe, name))
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: has no %s", dir->spec.name, name);
    return view_exists(&spec, error) ? view_dir_new(name, &spec, dir->run, dir->options) : NULL;
}

static Node *open_subfolder(const ViewDir *dir, const char *name)
{
    ViewDir *child = (ViewDir *)view_dir_new(name, &dir->spec, dir->run, dir->options);
    g_free(child->folder);
    child->folder = path_join(dir->folder, name);
    child->base.is_view = false;
    return &child->base;
}

static Node *open_entry(ViewDir *dir, const char *name, GError **error)
{
    const Node *self = &dir->base;
    if (!open_inputs(dir, error))
        return NULL;
    if (self->is_view && recipe_is_modifier(name))
        return open_modifier(dir, name, error);
    ViewFile file;
    if (!view_lookup(&dir->spec, dir->folder, name, &file, error))
        return NULL;
    if (!file.is_native && (*dir->folder || !file.blob) && !limit_by_subfolder(dir, name, error)) {
        blob_unref(file.blob);
        return NULL;
    }
    if (!file.blob)
        return open_subfolder(dir, name);
    Node *node = node_new_file(name, file.blob, file.mtime ? file.mtime : self->mtime);
    node->weights_only = file.fan_in > 0;
    node->fan_in = MAX(file.fan_in, 1);
    return node;
}

static Node *view_dir_lookup(Node *self, const char *name, GError **error)
{
    ViewDir *dir = (ViewDir *)self;
    Node *node = open_entry(dir, name, error);
    if (node && node->ops)
        ((ViewDir *)node)->readers = dir->readers;
    return node_limit(node, dir->readers);
}

static bool view_dir_list(Node *self, GPtrArray *nodes, GError **error)
{
    ViewDir *dir = (ViewDir *)self;
    g_autoptr(Listing) names =
        open_inputs(dir, error) ? view_list(&dir->spec, dir->folder, error) : NULL;
    for (size_t i = 0; names && i < names->count; i++)
        g_ptr_array_add(nodes, node_new_unresolved(names->entries[i].name, names->entries[i].kind));
    return names != NULL;
}

static void view_dir_destroy(Node *self)
{
    ViewDir *dir = (ViewDir *)self;
    g_free((char *)dir->spec.name);
    g_ptr_array_unref(dir->spec.checkpoints);
    g_clear_pointer(&dir->spec.recipe.shares, g_array_unref);
    g_free(dir->folder);
    checkpoint_free(dir->base_model);
    side_clear_folder(&dir->config_folder);
}

Node *view_dir_new(const char *name, const ViewSpec *spec, Run *run, const TreeOptions *options)
{
    static const FolderOps ops = {
        .lookup = view_dir_lookup, .list = view_dir_list, .destroy = view_dir_destroy};
    GPtrArray *checkpoints = spec->checkpoints;
    ViewDir *dir = node_new(sizeof *dir, name, ENTRY_DIR, 0);
    dir->base.ops = &ops;
    dir->base.is_view = true;
    for (guint i = 0; i < checkpoints->len; i++)
        dir->base.mtime = MAX(dir->base.mtime, ((Checkpoint *)checkpoints->pdata[i])->mtime);
    dir->spec = (ViewSpec){g_strdup(spec->name), spec->recipe, g_ptr_array_ref(checkpoints),
                           spec->base, spec->config_folder};
    if (spec->recipe.shares)
        g_array_ref(spec->recipe.shares);
    dir->folder = g_strdup("");
    dir->run = run;
    dir->options = options;
    dir->readers = access_default(ENTRY_FILE);
    for (guint i = 0; i < checkpoints->len; i++)
        dir->readers =
            access_limit(dir->readers, ENTRY_FILE, checkpoint_readers(run, checkpoints->pdata[i]));
    return node_limit(&dir->base, dir->readers);
}

Node *view_dir_limit(Node *view, Access readers)
{
    ViewDir *dir = (ViewDir *)view;
    dir->readers = access_limit(dir->readers, ENTRY_FILE, readers);
    return node_limit(view, dir->readers);
}
