#include "view/side_files.h"

#include "base/path.h"
#include "view/hf_names.h"

void side_clear_folder(Subdir *folder)
{
    dir_unref(folder->dir);
    listing_unref(folder->listing);
    g_free(folder->path);
}

static Subdir copy_folder(const Subdir *folder)
{
    Subdir copy = *folder;
    copy.dir = dir_ref(folder->dir);
    copy.listing = listing_ref(folder->listing);
    copy.path = g_strdup(folder->path);
    return copy;
}

static const Subdir *find_scanned(const Checkpoint *checkpoint, const char *path)
{
    const GPtrArray *subdirs = checkpoint->layout ? checkpoint->layout->subdirs : NULL;
    for (guint i = 0; subdirs && i < subdirs->len; i++)
        if (g_str_equal(((const Subdir *)subdirs->pdata[i])->path, path))
            return subdirs->pdata[i];
    return NULL;
}

bool side_open_folder(const Checkpoint *checkpoint, const char *path, Subdir *folder,
                      GError **error)
{
    const Subdir *scanned = find_scanned(checkpoint, path);
    if (scanned) {
        *folder = copy_folder(scanned);
        return true;
    }
    g_autofree char *above = path_parent(path);
    Subdir parent = {0};
    if (*path && !side_open_folder(checkpoint, above, &parent, error))
        return false;
    const Entry *entry = *path ? listing_find(parent.listing, path_base_name(path)) : NULL;
    g_autoptr(Dir) dir = entry && entry->kind == ENTRY_DIR ? dir_open_dir(parent.dir, entry) : NULL;
    side_clear_folder(&parent);
    if (!dir)
        return fail(error, CKPT_ERROR_ABSENT, "%s: has no folder '%s'", checkpoint->address, path);
    Listing *listing = dir_list(dir, error);
    if (listing)
        *folder = (Subdir){.dir = g_steal_pointer(&dir),
                           .listing = listing,
                           .path = g_strdup(path),
                           .shards = shards_detect(listing)};
    return listing != NULL;
}

static const Checkpoint *newest(const GPtrArray *checkpoints)
{
    return checkpoints->pdata[checkpoints->len - 1];
}

static SideKind kind_of_folder(const ViewSpec *spec, const Origin *origin, const Entry *entry,
                               bool at_top)
{
    static Pattern omitted = {.source =
                                  "^(?:sharded|critic|__pycache__|runs|wandb|onnx|openvino)$"};
    const char *name = entry->name;
    g_autofree char *path = path_join(origin->folder.path, name);
    const Checkpoint *checkpoint = newest(origin->checkpoints);
    const Subdir *scanned = find_scanned(checkpoint, path);
    bool is_adapter =
        spec->base && checkpoint != spec->base && scanned == view_model_folder(checkpoint, false);
    /* A link could lead anywhere, and round in a circle. */
    if (entry->link || is_adapter || (at_top && recipe_is_modifier(name)) ||
        (scanned && scanned->is_within_shards) ||
        (scanned && scanned->shards && scanned->shards != &hf_format) ||
        pattern_matches(&omitted, name) || pattern_matches(&ema_name, name) ||
        pattern_matches(&optimizer_name, name) || pattern_matches(&checkpoint_only_name, name) ||
        pattern_matches(&tag_folder_name, name))
        return SIDE_OMITTED;
    return SIDE_FOLDER;
}

static SideKind kind_of_weights(const Origin *origin, const Entry *entry, bool at_top)
{
    const Layout *layout = newest(origin->checkpoints)->layout;
    const FileFormat *format = file_format_of(entry->name);
    g_autofree char *stem = file_stem(entry->name);
    bool is_usual = file_weights_rank(entry->name) < G_MAXINT;
    if ((format != &file_formats[FORMAT_SAFETENSORS] && format != &file_formats[FORMAT_TORCH] &&
         format != &file_formats[FORMAT_MAYBE_TORCH]) ||
        entry == layout->weights.entry || pattern_matches(&ema_name, stem) ||
        (is_usual && origin->holds_model))
        return SIDE_OMITTED;
    return entry->size <= SIDE_FILE_LIMIT || !at_top ? SIDE_WEIGHTS : SIDE_OMITTED;
}

static bool is_tokenizer_file(const char *name)
{
    static Pattern tokenizer = {
        .source =
            "^(?:tokenizer.*|vocab\\..*|merges\\.txt|special_tokens_map\\.json|added_tokens\\.json|"
            ".*\\.(?:model|spm|tiktoken))$"};
    return pattern_matches(&tokenizer, name);
}

static bool has_tokenizer(const Checkpoint *checkpoint)
{
    const Listing *listing = checkpoint->layout ? layout_top(checkpoint->layout)->listing : NULL;
    for (size_t i = 0; listing && i < listing->count; i++)
        if (is_tokenizer_file(listing->entries[i].name))
            return true;
    return false;
}

/*
 * The config is the base's, and one for an adapter would make from_pretrained() look for that. Two
 * tokenizers are never mixed.
 */
static bool suits_merged(const ViewSpec *spec, const Origin *origin, const char *name)
{
    if (g_str_equal(name, ADAPTER_CONFIG))
        return false;
    if (newest(origin->checkpoints) != spec->base)
        return !g_str_equal(name, "config.json");
    return !is_tokenizer_file(name) || !has_tokenizer(newest(spec->checkpoints));
}

SideKind side_kind(const ViewSpec *spec, const Origin *origin, const Entry *entry, bool at_top)
{
    /* DeepSpeed's pointers and scripts, logs, and weights that would be the newest input's. */
    static Pattern omitted = {
        .source = "^latest(?:_universal)?$|^zero_to_\\w+\\.py$|^events\\.out\\.tfevents|"
                  "\\.(?:onnx|onnx[._]data|gguf|ggml|npz|msgpack|h5|hdf5|ot|tflite|pb|engine)$"};
    /* What a model normalizes its inputs by, as ESPnet's feats_stats.npz. */
    static Pattern statistics = {
        .source = "(?:^|[-_.])(?:stat(?:istic)?s|mean|std|cmvn|norm(?:ali[sz]ation)?)\\.npz$"};
    const char *name = entry->name;
    if (*name == '.' || entry->kind == ENTRY_LINK || origin->folder.shards == &orbax_format)
        return SIDE_OMITTED;
    /* Its folder may be another model's, whose weights and subfolders must not come along. */
    if (spec->recipe.steps[STAGE_HF] && (entry->kind == ENTRY_DIR || file_role(name) != FILE_SIDE))
        return SIDE_OMITTED;
    if (entry->kind == ENTRY_DIR)
        return kind_of_folder(spec, origin, entry, at_top);
    if (spec->base && at_top && !suits_merged(spec, origin, name))
        return SIDE_OMITTED;
    if (pattern_matches(&statistics, name))
        return entry->size <= SIDE_FILE_LIMIT ? SIDE_STORED : SIDE_OMITTED;
    switch (file_role(name)) {
    case FILE_SIDE:
        return entry->size <= SIDE_FILE_LIMIT && !pattern_matches(&omitted, name) ? SIDE_STORED
                                                                                  : SIDE_OMITTED;
    case FILE_WEIGHTS:
        return kind_of_weights(origin, entry, at_top);
    case FILE_INDEX:
        return !origin->holds_model && entry == hf_find_index(origin->folder.listing)
                   ? SIDE_WEIGHTS
                   : SIDE_OMITTED;
    default:
        return SIDE_OMITTED;
    }
}

char *side_weights_name(const Entry *entry)
{
    const char *index =
        file_role(entry->name) == FILE_INDEX ? g_strrstr(entry->name, ".index.") : NULL;
    return index ? g_strndup(entry->name, (size_t)(index - entry->name)) : g_strdup(entry->name);
}

static void origin_clear(void *data)
{
    side_clear_folder(&((Origin *)data)->folder);
    g_ptr_array_unref(((Origin *)data)->checkpoints);
}

static GArray *origins_new(void)
{
    GArray *origins = g_array_new(false, false, sizeof(Origin));
    g_array_set_clear_func(origins, origin_clear);
    return origins;
}

static void add_origin(GArray *origins, GPtrArray *checkpoints, const Subdir *folder,
                       bool holds_model)
{
    for (guint i = 0; i < origins->len; i++)
        if (g_array_index(origins, Origin, i).folder.dir == folder->dir)
            return;
    Origin origin = {g_ptr_array_ref(checkpoints), copy_folder(folder), holds_model};
    g_array_append_val(origins, origin);
}

/* As from_pretrained() would find files: beside the weights, or else above them. */
static void add_origins(GArray *origins, GPtrArray *checkpoints, bool ema, bool with_top)
{
    const Checkpoint *checkpoint = newest(checkpoints);
    if (!checkpoint->layout)
        return;
    add_origin(origins, checkpoints, view_model_folder(checkpoint, ema), true);
    add_origin(origins, checkpoints, view_model_folder(checkpoint, false), true);
    if (with_top)
        add_origin(origins, checkpoints, layout_top(checkpoint->layout), false);
}

static GArray *top_origins(const ViewSpec *spec)
{
    GArray *origins = origins_new();
    if (spec->recipe.steps[STAGE_HF]) {
        const Subdir *folder = hf_names_folder(spec, newest(spec->checkpoints));
        if (folder)
            add_origin(origins, spec->checkpoints, folder, true);
        return origins;
    }
    add_origins(origins, spec->checkpoints, spec->recipe.steps[STAGE_EMA] != NULL, true);
    if (spec->base) {
        g_autoptr(GPtrArray) only = g_ptr_array_new();
        g_ptr_array_add(only, (void *)spec->base);
        add_origins(origins, only, false, true);
    }
    return origins;
}

static GArray *child_origins(const ViewSpec *spec, const Origin *parent, const char *name,
                             GError **error)
{
    const Checkpoint *checkpoint = newest(parent->checkpoints);
    g_autofree char *path = path_join(parent->folder.path, name);
    g_autoptr(GArray) origins = origins_new();
    if (g_str_equal(path, view_model_folder(checkpoint, false)->path)) {
        add_origins(origins, parent->checkpoints, spec->recipe.steps[STAGE_EMA] != NULL, false);
        return g_steal_pointer(&origins);
    }
    Subdir folder;
    if (!side_open_folder(checkpoint, path, &folder, error))
        return NULL;
    add_origin(origins, parent->checkpoints, &folder, false);
    side_clear_folder(&folder);
    return g_steal_pointer(&origins);
}

GArray *side_origins(const ViewSpec *spec, const char *folder, GError **error)
{
    if (!*folder)
        return top_origins(spec);
    g_autofree char *above = path_parent(folder);
    g_autoptr(GArray) parents = side_origins(spec, above, error);
    if (!parents)
        return NULL;
    for (guint i = 0; i < parents->len; i++) {
        const Origin *parent = &g_array_index(parents, Origin, i);
        const Entry *entry = listing_find(parent->folder.listing, path_base_name(folder));
        if (entry && side_kind(spec, parent, entry, !*above) == SIDE_FOLDER)
            return child_origins(spec, parent, entry->name, error);
    }
    return fail_null(error, CKPT_ERROR_ABSENT, "%s: has no %s", spec->name, folder);
}
