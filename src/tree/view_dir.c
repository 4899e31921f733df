#include "tree/view_dir.h"

#include "base/parallel.h"
#include "checkpoint/find_model.h"
#include "checkpoint/undecoded.h"

typedef struct {
    Node base;
    char *path;
    ViewSpec spec; /* Without its name and inputs. */
    Run *run;
    GPtrArray *checkpoints;
    const TreeOptions *options;
} ViewDir;

typedef Blob *(*ViewWriter)(View *view, GError **error);

static const struct {
    const char *name;
    ViewWriter write;
    bool listed;
} view_files[] = {
    {"model.safetensors", view_safetensors, true},
    {"checkpoint.pt", view_checkpoint, true},
    {"view.json", view_description, true},
    {"pytorch_model.bin", view_state_dict, false},
};

static const Checkpoint *newest(const ViewDir *folder)
{
    return folder->checkpoints->pdata[folder->checkpoints->len - 1];
}

typedef struct {
    const ViewDir *folder;
    Model *models;
} Search;

/* Leaves the model empty if the EMA is wanted and the checkpoint has none. */
static bool find_model(size_t index, void *data, GError **error)
{
    const Search *search = data;
    const ViewDir *folder = search->folder;
    g_autoptr(GError) failure = NULL;
    Precision precision = folder->spec.kind == VIEW_WEIGHTS ? PRECISION_STORED : PRECISION_FULL;
    return model_find(folder->checkpoints->pdata[index], precision, folder->spec.ema,
                      &search->models[index], &failure) ||
           error_is(failure, CKPT_ERROR_ABSENT) || error_propagate(error, &failure);
}

static View *open_with(const ViewDir *folder, Model *models, GError **error)
{
    guint count = folder->checkpoints->len, found = 0;
    if (!parallel_for(count, find_model, &(Search){folder, models}, error))
        return NULL;
    g_autofree ViewInput *inputs = g_new(ViewInput, count);
    const Checkpoint *lacking = NULL;
    for (guint i = 0; i < count; i++) {
        const Checkpoint *checkpoint = folder->checkpoints->pdata[i];
        inputs[i] = (ViewInput){.checkpoint = checkpoint->name,
                                .step = checkpoint->step,
                                .weights = models[i].weights,
                                .place = models[i].place};
        found += models[i].weights != NULL;
        lacking = models[i].weights ? lacking : checkpoint;
    }
    if (lacking)
        return fail_null(error, found ? CKPT_ERROR_UNSUPPORTED : CKPT_ERROR_ABSENT,
                         "%s: no EMA weights were found in %s; %s", folder->path, lacking->name,
                         found ? "choose steps that all have them"
                               : "say where they are with --ema-key");
    ViewSpec spec = folder->spec;
    spec.name = folder->path;
    spec.inputs = inputs;
    spec.input_count = count;
    return view_open(&spec, error);
}

static View *open_view(const ViewDir *folder, GError **error)
{
    g_autofree Model *models = g_new0(Model, folder->checkpoints->len);
    View *view = open_with(folder, models, error);
    for (guint i = 0; i < folder->checkpoints->len; i++)
        model_clear(&models[i]);
    return view;
}

/* The file that from_pretrained() would find beside the newest input's weights, else above them. */
static FileRef find_companion(const ViewDir *folder, const char *name)
{
    const Layout *layout = newest(folder)->layout;
    if (!layout || !pattern_matches(&companion_name, name))
        return (FileRef){0};
    const FileRef *weights =
        folder->spec.ema && layout->ema.entry ? &layout->ema : &layout->weights;
    const Subdir *sharded =
        folder->spec.ema && layout->sharded_ema ? layout->sharded_ema : layout->sharded;
    const Subdir *subdirs[] = {weights->entry ? weights->subdir : sharded, layout_top(layout)};
    for (size_t i = 0; i < G_N_ELEMENTS(subdirs); i++) {
        const Entry *entry = subdirs[i] ? listing_find(subdirs[i]->listing, name) : NULL;
        if (entry && entry->kind == ENTRY_FILE)
            return (FileRef){subdirs[i], entry};
    }
    return (FileRef){0};
}

static Node *open_companion(const ViewDir *folder, const FileRef *item, GError **error)
{
    g_autoptr(Blob) stored = file_ref_open(item, error);
    const char *name = item->entry->name;
    if (!stored || !g_str_equal(name, "config.json"))
        return node_new_file(name, g_steal_pointer(&stored), item->entry->mtime);
    g_autoptr(View) view = open_view(folder, error);
    return node_new_file(name, view ? view_config(view, stored, error) : NULL, item->entry->mtime);
}

/* diffusers and PEFT look for the weights under the name that they gave them. */
static bool is_source_name(const ViewDir *folder, const char *name)
{
    const Layout *layout = newest(folder)->layout;
    if (!layout || !layout->weights.entry)
        return false;
    g_autofree char *stem = file_stem(layout->weights.entry->name);
    g_autofree char *own = g_strconcat(stem, ".safetensors", NULL);
    return g_str_equal(name, own);
}

static Node *open_file(const ViewDir *folder, const char *name, ViewWriter write, GError **error)
{
    g_autoptr(View) view = open_view(folder, error);
    Node *node = node_new_file(name, view ? write(view, error) : NULL, folder->base.mtime);
    if (node) {
        node->weights_only = true;
        node->fan_in = view_fan_in(view);
    }
    return node;
}

/* False if `name` is no refinement, or repeats or contradicts an earlier one. */
static bool refine(ViewSpec *spec, const char *name, const TreeOptions *options)
{
    if (g_str_equal(name, "ema") && !spec->ema)
        spec->ema = true;
    else if (g_str_equal(name, "unwrapped") && !spec->unwrapped)
        spec->unwrapped = true;
    else if (g_str_equal(name, "trainable") && !spec->trainable && options->trainable->len > 0)
        spec->trainable = options->trainable;
    else if (g_str_equal(name, "bf16") && spec->cast == VIEW_CAST_NONE)
        spec->cast = VIEW_CAST_BF16;
    else if (g_str_equal(name, "fp16") && spec->cast == VIEW_CAST_NONE)
        spec->cast = VIEW_CAST_FP16;
    else
        return false;
    return true;
}

static Node *open_refined(const ViewDir *folder, const char *name, GError **error)
{
    g_autofree char *path = g_strconcat(folder->path, "/", name, NULL);
    g_autoptr(Node) node =
        view_dir_new(path, folder->spec.kind, folder->run, folder->checkpoints, folder->options);
    ViewDir *refined = (ViewDir *)node;
    refined->spec = folder->spec;
    if (!refine(&refined->spec, name, folder->options))
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: has no %s", folder->path, name);
    /* Only emptiness counts here: a later refinement may cure any other fault. */
    g_autoptr(GError) failure = NULL;
    g_autoptr(View) view = open_view(refined, &failure);
    if (view || (error_is_permanent(failure) && !error_is(failure, CKPT_ERROR_ABSENT)))
        return g_steal_pointer(&node);
    error_propagate(error, &failure);
    return NULL;
}

static bool unpack(size_t index, void *data, GError **error)
{
    const ViewDir *folder = data;
    void **slot = &folder->checkpoints->pdata[index];
    g_autoptr(GError) failure = NULL;
    const Checkpoint *unpacked = run_unpack(folder->run, *slot, &failure);
    if (error_is(failure, CKPT_ERROR_ABSENT))
        failure->code = CKPT_ERROR_INCOMPLETE;
    *slot = unpacked ? (void *)unpacked : *slot;
    return unpacked || error_propagate(error, &failure);
}

/* Not before the folder is entered, so that `ls -l` of the links to it decodes nothing. */
static bool unpack_all(const ViewDir *folder, GError **error)
{
    bool is_needed = false;
    for (guint i = 0; i < folder->checkpoints->len; i++)
        is_needed |= checkpoint_is_undecoded(folder->checkpoints->pdata[i]);
    return !is_needed || parallel_for(folder->checkpoints->len, unpack, (void *)folder, error);
}

static Node *view_folder_lookup(Node *self, const char *name, GError **error)
{
    const ViewDir *folder = (ViewDir *)self;
    if (!unpack_all(folder, error))
        return NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(view_files); i++)
        if (g_str_equal(name, view_files[i].name))
            return open_file(folder, name, view_files[i].write, error);
    if (is_source_name(folder, name))
        return open_file(folder, name, view_safetensors, error);
    FileRef companion = find_companion(folder, name);
    return companion.entry ? open_companion(folder, &companion, error)
                           : open_refined(folder, name, error);
}

static bool view_folder_list(Node *self, GPtrArray *nodes, GError **error)
{
    const ViewDir *folder = (ViewDir *)self;
    g_autoptr(View) view = unpack_all(folder, error) ? open_view(folder, error) : NULL;
    if (!view)
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(view_files); i++)
        if (view_files[i].listed)
            g_ptr_array_add(nodes, node_new_unresolved(view_files[i].name, ENTRY_FILE));
    const Layout *layout = newest(folder)->layout;
    for (guint i = 0; layout && i < layout->subdirs->len; i++) {
        const Listing *listing = ((const Subdir *)layout->subdirs->pdata[i])->listing;
        for (const Entry *entry = listing->entries; entry < listing->entries + listing->count;
             entry++)
            if (find_companion(folder, entry->name).entry == entry)
                g_ptr_array_add(nodes, node_new_unresolved(entry->name, ENTRY_FILE));
    }
    return true;
}

static void view_folder_destroy(Node *self)
{
    ViewDir *folder = (ViewDir *)self;
    g_free(folder->path);
    g_ptr_array_unref(folder->checkpoints);
}

Node *view_dir_new(const char *path, ViewKind kind, Run *run, GPtrArray *checkpoints,
                   const TreeOptions *options)
{
    static const FolderOps ops = {
        .lookup = view_folder_lookup, .list = view_folder_list, .destroy = view_folder_destroy};
    ViewDir *folder = node_new(sizeof *folder, strrchr(path, '/') + 1, ENTRY_DIR, 0);
    folder->base.ops = &ops;
    for (guint i = 0; i < checkpoints->len; i++)
        folder->base.mtime = MAX(folder->base.mtime, ((Checkpoint *)checkpoints->pdata[i])->mtime);
    folder->path = g_strdup(path);
    folder->spec.kind = kind;
    folder->checkpoints = g_ptr_array_ref(checkpoints);
    folder->run = run;
    folder->options = options;
    return &folder->base;
}
