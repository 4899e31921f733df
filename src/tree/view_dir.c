#include "tree/view_dir.h"

#include "base/parallel.h"
#include "checkpoint/undecoded.h"

typedef struct {
    Node base;
    ViewSpec spec; /* It owns the name, and a reference to the array of checkpoints. */
    Run *run;
} ViewDir;

static const Layout *newest_layout(const ViewDir *folder)
{
    const GPtrArray *checkpoints = folder->spec.checkpoints;
    return ((const Checkpoint *)checkpoints->pdata[checkpoints->len - 1])->layout;
}

/* The file that from_pretrained() would find beside the newest input's weights, else above them. */
static FileRef find_companion(const ViewDir *folder, const char *name)
{
    const Layout *layout = newest_layout(folder);
    if (!layout || !pattern_matches(&companion_name, name))
        return (FileRef){0};
    bool ema = folder->spec.recipe.steps[STAGE_EMA];
    const FileRef *weights = ema && layout->ema.entry ? &layout->ema : &layout->weights;
    const Subdir *sharded = ema && layout->sharded_ema ? layout->sharded_ema : layout->sharded;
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
    g_autoptr(View) view = view_open(&folder->spec, error);
    return node_new_file(name, view ? view_config(view, stored, error) : NULL, item->entry->mtime);
}

/* diffusers and PEFT look for the weights under the name that they gave them. */
static bool is_source_name(const ViewDir *folder, const char *name)
{
    const Layout *layout = newest_layout(folder);
    if (!layout || !layout->weights.entry)
        return false;
    g_autofree char *stem = file_stem(layout->weights.entry->name);
    g_autofree char *own = g_strconcat(stem, ".safetensors", NULL);
    return g_str_equal(name, own);
}

/* VIEW_FORMATS for a name that is not that of the weights. */
static ViewFormat format_of(const ViewDir *folder, const char *name)
{
    if (g_str_equal(name, "model.safetensors") || is_source_name(folder, name))
        return VIEW_SAFETENSORS;
    if (g_str_equal(name, "checkpoint.pt"))
        return VIEW_CHECKPOINT;
    return g_str_equal(name, "pytorch_model.bin") ? VIEW_STATE_DICT : VIEW_FORMATS;
}

static Node *open_computed(const ViewDir *folder, const char *name, GError **error)
{
    g_autoptr(View) view = view_open(&folder->spec, error);
    ViewFormat format = format_of(folder, name);
    if (!view || format == VIEW_FORMATS)
        return node_new_file(name, view ? blob_ref(view->description) : NULL, folder->base.mtime);
    Node *node = node_new_file(name, view_file(view, format, error), folder->base.mtime);
    if (node) {
        node->weights_only = true;
        node->fan_in = view->fan_in;
    }
    return node;
}

static Node *open_modifier(const ViewDir *folder, const char *name, GError **error)
{
    g_autofree char *path = g_strconcat(folder->spec.name, "/", name, NULL);
    ViewSpec spec = {path, folder->spec.recipe, folder->spec.checkpoints};
    if (!recipe_add(&spec.recipe, name))
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: has no %s", folder->spec.name, name);
    return view_exists(&spec, error) ? view_dir_new(name, &spec, folder->run) : NULL;
}

static bool unpack(size_t index, void *data, GError **error)
{
    const ViewDir *folder = data;
    void **slot = &folder->spec.checkpoints->pdata[index];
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
    for (guint i = 0; i < folder->spec.checkpoints->len; i++)
        is_needed |= checkpoint_is_undecoded(folder->spec.checkpoints->pdata[i]);
    return !is_needed || parallel_for(folder->spec.checkpoints->len, unpack, (void *)folder, error);
}

static Node *view_dir_lookup(Node *self, const char *name, GError **error)
{
    const ViewDir *folder = (ViewDir *)self;
    if (!unpack_all(folder, error))
        return NULL;
    if (g_str_equal(name, "view.json") || format_of(folder, name) != VIEW_FORMATS)
        return open_computed(folder, name, error);
    FileRef companion = find_companion(folder, name);
    return companion.entry ? open_companion(folder, &companion, error)
                           : open_modifier(folder, name, error);
}

static bool view_dir_list(Node *self, GPtrArray *nodes, GError **error)
{
    const ViewDir *folder = (ViewDir *)self;
    g_autoptr(View) view = unpack_all(folder, error) ? view_open(&folder->spec, error) : NULL;
    if (!view)
        return false;
    static const char *const listed[] = {"model.safetensors", "checkpoint.pt", "view.json"};
    for (size_t i = 0; i < G_N_ELEMENTS(listed); i++)
        g_ptr_array_add(nodes, node_new_unresolved(listed[i], ENTRY_FILE));
    const Layout *layout = newest_layout(folder);
    for (guint i = 0; layout && i < layout->subdirs->len; i++) {
        const Listing *listing = ((const Subdir *)layout->subdirs->pdata[i])->listing;
        for (const Entry *entry = listing->entries; entry < listing->entries + listing->count;
             entry++)
            if (find_companion(folder, entry->name).entry == entry)
                g_ptr_array_add(nodes, node_new_unresolved(entry->name, ENTRY_FILE));
    }
    return true;
}

static void view_dir_destroy(Node *self)
{
    ViewDir *folder = (ViewDir *)self;
    g_free((char *)folder->spec.name);
    g_ptr_array_unref(folder->spec.checkpoints);
}

Node *view_dir_new(const char *name, const ViewSpec *spec, Run *run)
{
    static const FolderOps ops = {
        .lookup = view_dir_lookup, .list = view_dir_list, .destroy = view_dir_destroy};
    GPtrArray *checkpoints = spec->checkpoints;
    ViewDir *folder = node_new(sizeof *folder, name, ENTRY_DIR, 0);
    folder->base.ops = &ops;
    for (guint i = 0; i < checkpoints->len; i++)
        folder->base.mtime = MAX(folder->base.mtime, ((Checkpoint *)checkpoints->pdata[i])->mtime);
    folder->spec = (ViewSpec){g_strdup(spec->name), spec->recipe, g_ptr_array_ref(checkpoints)};
    folder->run = run;
    return &folder->base;
}
