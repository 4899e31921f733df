#include "checkpoint/layout.h"

#include "base/path.h"
#include "shards/subfolders.h"

#define MAX_DEPTH 2
#define MAX_OTHER_SUBFOLDERS 8
#define MAX_METADATA_FILES 4
/* More candidates than this are samples or features, not the models of one checkpoint. */
#define MAX_CANDIDATES 32

typedef struct {
    Layout *layout;
    const Name *name;
    const GRegex *pattern;
    bool is_orbax_step; /* Its subfolders show that, and none of its own files does. */
} FolderScan;

static void subdir_free(void *data)
{
    Subdir *subdir = data;
    dir_unref(subdir->dir);
    g_free(subdir->path);
    listing_unref(subdir->listing);
    g_free(subdir);
}

void layout_free(Layout *layout)
{
    g_ptr_array_unref(layout->subdirs);
    g_array_unref(layout->weight_candidates);
    g_array_unref(layout->metadata_files);
    g_array_unref(layout->required_files);
    g_free(layout->id);
    g_free(layout);
}

const Subdir *layout_top(const Layout *layout)
{
    return layout->subdirs->pdata[0];
}

const Subdir *layout_shards(const Layout *layout, Precision precision)
{
    if (precision == PRECISION_FULL && layout->masters)
        return layout->masters;
    /* As for from_pretrained(), a plain file wins over an index that may be left from before. */
    return layout->weights.entry ? NULL : layout->sharded;
}

Blob *file_ref_open(const FileRef *ref, GError **error)
{
    return dir_open_blob(ref->subdir->dir, ref->entry, error);
}

static bool any_name_matches(const Listing *listing, Pattern *pattern)
{
    for (size_t i = 0; i < listing->count; i++)
        if (pattern_matches(pattern, listing->entries[i].name))
            return true;
    return false;
}

/* Whether the folder holds checkpoints of its own, as a job's numbered folder does. */
static bool holds_run(const FolderScan *scan, const Listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        g_auto(Name) child;
        name_parse(entry->name, entry->kind == ENTRY_DIR, scan->pattern, &child);
        if (child.role == ROLE_NONE || child.role == ROLE_PLAIN)
            continue;
        if (child.role != ROLE_NUMBERED && scan->name->role == ROLE_NUMBERED)
            return true;
        if (child.role != ROLE_NUMBERED || child.step == scan->name->step ||
            pattern_matches(&second_model_name, child.stem))
            continue;
        /* A trainer nests DeepSpeed's tag, whose number may be another, beside its own files. */
        if (!pattern_matches(&tag_folder_name, entry->name) ||
            !any_name_matches(listing, &trainer_file_name))
            return true;
    }
    return false;
}

static bool add_subdir(const FolderScan *scan, Dir *dir, const char *path, int depth,
                       GError **error);

static bool add_subfolder(const FolderScan *scan, const Subdir *subdir, const Entry *entry,
                          int depth, GError **error)
{
    g_autoptr(Dir) dir = dir_open_dir(subdir->dir, entry);
    g_autofree char *path = g_build_path("/", subdir->path, entry->name, NULL);
    return add_subdir(scan, dir, path, depth + 1, error);
}

/* So that they count for the checkpoint's size, its id and who may read it. */
static bool add_shards_subfolders(Layout *layout, const Subdir *shards, GError **error)
{
    g_autoptr(GArray) folders = subfolders_list(shards->dir, shards->listing, error);
    for (guint i = 1; folders && i < folders->len; i++) {
        const Subfolder *folder = &g_array_index(folders, Subfolder, i);
        Subdir subdir = {dir_ref(folder->dir), listing_ref(folder->listing),
                         path_join(shards->path, folder->path), .is_within_shards = true};
        g_ptr_array_add(layout->subdirs, g_memdup2(&subdir, sizeof subdir));
    }
    return folders != NULL;
}

/* verl has actor/huggingface/, and in later releases both of these a level further down. */
static bool is_verl_folder(const Subdir *parent, const char *name)
{
    static Pattern role = {.source =
                               "^(?:actor|critic|model)$|^(?:actor|critic)/(?:model|optimizer)$"};
    return (g_str_equal(name, "huggingface") || g_str_equal(name, "dist_ckpt")) &&
           (parent->shards == &verl_format || pattern_matches(&role, parent->path) ||
            listing_find(parent->listing, "dist_ckpt"));
}

static bool add_subdir(const FolderScan *scan, Dir *dir, const char *path, int depth,
                       GError **error)
{
    Listing *listing = dir_list(dir, error);
    if (!listing)
        return false;
    Subdir *subdir = g_new(Subdir, 1);
    *subdir = (Subdir){.dir = dir_ref(dir),
                       .listing = listing,
                       .path = g_strdup(path),
                       .is_ema = pattern_matches(&ema_name, path),
                       .shards = scan->is_orbax_step ? &orbax_format : shards_detect(listing)};
    g_ptr_array_add(scan->layout->subdirs, subdir);
    if (subdir->shards && subdir->shards->has_subfolders)
        return add_shards_subfolders(scan->layout, subdir, error);
    if (!scan->name->always_checkpoint && holds_run(scan, listing))
        return fail(error, CKPT_ERROR_ABSENT, "%s: holds checkpoints, so it is not one", dir->name);
    for (size_t i = 0; i < listing->count && depth <= MAX_DEPTH; i++) {
        const Entry *entry = &listing->entries[i];
        if (entry->kind == ENTRY_DIR &&
            (is_verl_folder(subdir, entry->name) ||
             (depth < MAX_DEPTH && pattern_matches(&model_folder_name, entry->name))) &&
            !add_subfolder(scan, subdir, entry, depth, error))
            return false;
    }
    return true;
}

/* KIND_COUNT for a file that a save may well lack, such as the scores of a later evaluation. */
static StateKind kind_of(const FileRef *ref, FileRole role, const char *stem)
{
    static Pattern optional = {.source = "scaler|metrics|stats|info"};
    static Pattern scheduler = {.source = "scheduler"}, random = {.source = "rng|random"};
    const char *folder = path_base_name(ref->subdir->path);
    if (role == FILE_OPTIMIZER || pattern_matches(&optimizer_name, folder))
        return KIND_OPTIMIZER;
    if (role == FILE_STATE || role == FILE_METADATA)
        return pattern_matches(&optional, stem)    ? KIND_COUNT
               : pattern_matches(&scheduler, stem) ? KIND_SCHEDULER
               : pattern_matches(&random, stem)    ? KIND_RANDOM
                                                   : KIND_OTHER;
    if (role == FILE_MARKER || role == FILE_TEMPORARY)
        return pattern_matches(&done_name, ref->entry->name) ? KIND_DONE : KIND_COUNT;
    if (ref->subdir->is_ema || pattern_matches(&ema_name, stem))
        return KIND_EMA;
    if (pattern_matches(&discriminator_word, stem) ||
        pattern_matches(&discriminator_word, ref->subdir->path))
        return KIND_DISCRIMINATOR;
    if (role == FILE_SHARD && !ref->subdir->shards)
        return KIND_OTHER;
    return pattern_matches(&adapter_name, stem) ? KIND_ADAPTER : KIND_MODEL;
}

/* One EMA may be saved in two formats, and is then still one. */
static void add_ema(Layout *layout, const FileRef *ref)
{
    g_autofree char *stem = file_stem(ref->entry->name);
    g_autofree char *first = layout->ema.entry ? file_stem(layout->ema.entry->name) : NULL;
    if (!first)
        layout->ema = *ref;
    else if (!g_str_equal(stem, first))
        layout->emas[1] = *ref;
}

static void sort_file(Layout *layout, const FileRef *ref, FileRef *likeliest, int *lowest_rank)
{
    const char *text = ref->entry->name;
    FileRole role = file_role(text);
    if (role == FILE_SIDE)
        return;
    g_autofree char *stem = file_stem(text);
    StateKind kind = kind_of(ref, role, stem);
    if (kind < KIND_COUNT && !layout->kinds[kind])
        layout->kinds[kind] = text;
    if (!file_format_of(text))
        return;
    if (role == FILE_SHARD && !ref->subdir->shards)
        layout->slice = *ref;
    if ((role != FILE_WEIGHTS && role != FILE_METADATA) || kind == KIND_OPTIMIZER) {
        layout->has_parts = true;
        bool is_checked = kind == KIND_OPTIMIZER && !ref->subdir->shards &&
                          layout->required_files->len <= MAX_CANDIDATES;
        if (ref->entry->size == 0 || is_checked || pattern_matches(&required_name, stem))
            g_array_append_val(layout->required_files, *ref);
        return;
    }
    int rank = file_weights_rank(text);
    if (layout->required_files->len <= MAX_CANDIDATES || rank < G_MAXINT)
        g_array_append_val(layout->required_files, *ref);
    if (kind == KIND_DISCRIMINATOR) {
        layout->discriminator = *ref;
    } else if (rank < *lowest_rank) {
        *likeliest = *ref;
        *lowest_rank = rank;
    } else if (rank < G_MAXINT || ref->subdir->is_ema) {
        return;
    } else if (pattern_matches(&ema_name, stem)) {
        add_ema(layout, ref);
    } else if (role == FILE_WEIGHTS) {
        g_array_append_val(layout->weight_candidates, *ref);
    } else if (layout->metadata_files->len < MAX_METADATA_FILES) {
        g_array_append_val(layout->metadata_files, *ref);
    }
}

static int64_t subdir_mtime(const Subdir *subdir)
{
    int64_t mtime = 0;
    for (size_t i = 0; i < subdir->listing->count; i++)
        mtime = MAX(mtime, subdir->listing->entries[i].mtime);
    return mtime;
}

/* A second save into one folder adds a tag, and DeepSpeed then loads that one. */
static bool is_later_tag(const Subdir *subdir, const Subdir *other)
{
    return pattern_matches(&tag_folder_name, path_base_name(subdir->path)) &&
           pattern_matches(&tag_folder_name, path_base_name(other->path)) &&
           subdir_mtime(subdir) > subdir_mtime(other);
}

static bool is_huggingface(const Subdir *subdir)
{
    return g_str_equal(path_base_name(subdir->path), "huggingface");
}

static void note_shards(Layout *layout, const Subdir *subdir)
{
    bool is_critic = pattern_matches(&discriminator_word, subdir->path);
    if (is_huggingface(subdir) && !is_critic)
        layout->huggingface = subdir;
    if (!subdir->shards)
        return;
    layout->has_parts = true;
    g_autofree char *parent = path_parent(subdir->path);
    bool is_optimizer = pattern_matches(&optimizer_name, path_base_name(subdir->path)) ||
                        pattern_matches(&optimizer_name, path_base_name(parent));
    if (subdir->shards->resumes && !layout->kinds[KIND_OPTIMIZER])
        layout->kinds[KIND_OPTIMIZER] = "sharded optimizer";
    const Subdir **slot = subdir->is_ema                ? &layout->sharded_ema
                          : subdir->shards->has_masters ? &layout->masters
                                                        : &layout->sharded;
    /* Where verl exports the weights, its dist_ckpt/ may hold only the optimizer. */
    if (!is_optimizer && !is_critic &&
        (!*slot || is_later_tag(subdir, *slot) || is_huggingface(subdir)))
        *slot = subdir;
}

/* Such as controlnet/ and unet/, of which neither is the model more than the other. */
static bool are_side_by_side(const Subdir *one, const Subdir *other)
{
    g_autofree char *parent = path_parent(one->path), *other_parent = path_parent(other->path);
    return *one->path && g_str_equal(parent, other_parent);
}

static void sort_subdir(Layout *layout, const Subdir *subdir)
{
    FileRef likeliest = {0};
    int lowest_rank = G_MAXINT;
    for (size_t i = 0; i < subdir->listing->count; i++) {
        FileRef ref = {subdir, &subdir->listing->entries[i]};
        if (ref.entry->kind != ENTRY_DIR) {
            layout->size += ref.entry->size;
            layout->mtime = MAX(layout->mtime, ref.entry->mtime);
        }
        if (subdir->is_within_shards)
            continue;
        if (pattern_matches(&temporary_name, ref.entry->name))
            layout->unfinished = ref;
        for (UnsupportedLayout *row = unsupported_layouts;
             row->name && !layout->unsupported && !subdir->shards; row++)
            if (pattern_matches(&row->sign, ref.entry->name))
                layout->unsupported = row;
        if (ref.entry->kind != ENTRY_DIR)
            sort_file(layout, &ref, &likeliest, &lowest_rank);
    }
    note_shards(layout, subdir);
    FileRef *slot = subdir->is_ema ? &layout->ema : &layout->weights;
    if (!slot->entry)
        *slot = likeliest;
    else if (likeliest.entry && !subdir->is_ema && are_side_by_side(slot->subdir, subdir))
        layout->other_model = likeliest;
}

static bool holds_model(const Layout *layout)
{
    return layout->weights.entry || layout->sharded || layout->masters || layout->unsupported ||
           layout->metadata_files->len || layout->ema.entry || layout->discriminator.entry ||
           (layout->weight_candidates->len > 0 && layout->weight_candidates->len <= MAX_CANDIDATES);
}

static const UnsupportedLayout rank_files = {
    .name = "sliced", .reason = "each rank's or shard's file holds only a part of the model"};

/* Whether the candidates' names differ in more than their numbers. */
static bool has_several_parts(const GArray *candidates)
{
    const char *first = g_array_index(candidates, FileRef, 0).entry->name;
    for (guint i = 1; i < candidates->len; i++) {
        const char *name = g_array_index(candidates, FileRef, i).entry->name;
        if (strncmp(name, first, strcspn(first, "0123456789")) != 0)
            return true;
    }
    return false;
}

/* With no file that plainly is the weights, the only one that could be is. */
static void settle_candidates(Layout *layout)
{
    GArray *candidates = layout->weight_candidates;
    if (layout->emas[1].entry) {
        layout->emas[0] = layout->ema;
        layout->ema.entry = NULL;
    }
    if (layout->other_model.entry && !layout->sharded && !layout->unsupported) {
        g_array_set_size(candidates, 0);
        g_array_append_vals(candidates, (FileRef[]){layout->weights, layout->other_model}, 2);
        layout->kinds[KIND_SEVERAL_PARTS] = layout->other_model.subdir->path;
        layout->weights.entry = NULL;
        return;
    }
    if (layout->weights.entry || layout->sharded || layout->unsupported) {
        g_array_set_size(candidates, 0);
        return;
    }
    guint ranks = layout->slice.entry != NULL;
    for (guint i = 0; i < candidates->len; i++)
        ranks += pattern_matches(&rank_name, g_array_index(candidates, FileRef, i).entry->name);
    GArray *few = candidates->len || layout->has_parts ? candidates : layout->metadata_files;
    if (ranks >= candidates->len && (ranks > 1 || (layout->slice.entry && !candidates->len))) {
        layout->unsupported = &rank_files;
        layout->is_sliced = true;
        layout->slice = candidates->len ? g_array_index(candidates, FileRef, 0) : layout->slice;
    } else if (few->len == 1) {
        layout->weights = g_array_index(few, FileRef, 0);
        g_array_set_size(few, 0);
    } else if (candidates->len == 0) {
        /* verl's critic outlasts an actor that was pruned. */
        if (!layout->discriminator.entry || !is_huggingface(layout->discriminator.subdir))
            layout->weights = layout->discriminator;
    } else if (has_several_parts(candidates)) {
        layout->kinds[KIND_SEVERAL_PARTS] =
            g_array_index(candidates, FileRef, candidates->len - 1).entry->name;
    }
}

/* A folder that is surely a checkpoint may keep its model under a name of the user's choosing. */
static bool add_other_subfolders(const FolderScan *scan, GError **error)
{
    Layout *layout = scan->layout;
    const Subdir *top = layout_top(layout);
    guint first = layout->subdirs->len;
    for (size_t i = 0; i < top->listing->count; i++) {
        const Entry *entry = &top->listing->entries[i];
        if (entry->kind == ENTRY_DIR && layout->subdirs->len < first + MAX_OTHER_SUBFOLDERS &&
            !pattern_matches(&model_folder_name, entry->name) &&
            !is_verl_folder(top, entry->name) && !add_subfolder(scan, top, entry, MAX_DEPTH, error))
            return false;
    }
    g_autoptr(GArray) models = g_array_new(FALSE, FALSE, sizeof(FileRef));
    for (guint i = first; i < layout->subdirs->len; i++) {
        sort_subdir(layout, layout->subdirs->pdata[i]);
        if (layout->weights.entry)
            g_array_append_val(models, layout->weights);
        layout->weights.entry = NULL;
    }
    g_array_append_vals(layout->weight_candidates, models->data, models->len);
    return true;
}

static char *make_id(const Layout *layout)
{
    g_autoptr(GString) all = g_string_new(NULL);
    for (guint i = 0; i < layout->subdirs->len; i++) {
        const Subdir *subdir = layout->subdirs->pdata[i];
        g_string_append_printf(all, "%s %s\n", subdir->dir->id, subdir->listing->digest);
    }
    return text_digest(all->str, all->len);
}

static Layout *scan_folder(Dir *dir, FolderScan scan, GError **error)
{
    g_autoptr(Layout) layout = g_new0(Layout, 1);
    layout->subdirs = g_ptr_array_new_with_free_func(subdir_free);
    layout->weight_candidates = g_array_new(FALSE, FALSE, sizeof(FileRef));
    layout->metadata_files = g_array_new(FALSE, FALSE, sizeof(FileRef));
    layout->required_files = g_array_new(FALSE, FALSE, sizeof(FileRef));
    scan.layout = layout;
    if (!add_subdir(&scan, dir, "", 0, error))
        return NULL;
    for (guint i = 0; i < layout->subdirs->len; i++)
        sort_subdir(layout, layout->subdirs->pdata[i]);
    bool has_weights = layout->weights.entry || layout->sharded || layout->masters ||
                       layout->unsupported || layout->weight_candidates->len > 0;
    if (!has_weights && scan.name->is_surely_step && !add_other_subfolders(&scan, error))
        return NULL;
    if (!holds_model(layout) && !layout->has_parts && !layout->unfinished.entry)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: holds no model's saved state", dir->name);
    if (!layout->sharded)
        layout->sharded = layout->masters;
    settle_candidates(layout);
    layout->id = make_id(layout);
    return g_steal_pointer(&layout);
}

/* Whether another Orbax tree of weights lies beside the one that was taken for the model. */
static bool find_second_item(const Layout *layout, bool *found, GError **error)
{
    const Subdir *top = layout_top(layout), *first = layout_shards(layout, PRECISION_FULL);
    *found = false;
    if (!first || first->shards != &orbax_format || !listing_find(top->listing, first->path))
        return true;
    for (size_t i = 0; i < top->listing->count && !*found; i++) {
        const Entry *entry = &top->listing->entries[i];
        if (entry->kind != ENTRY_DIR || g_str_equal(entry->name, first->path) ||
            !orbax_may_be_weights(entry->name) || pattern_matches(&ema_name, entry->name) ||
            pattern_matches(&discriminator_word, entry->name))
            continue;
        g_autoptr(Dir) dir = dir_open_dir(top->dir, entry);
        g_autoptr(Listing) listing = dir_list(dir, error);
        if (!listing)
            return false;
        *found = shards_detect(listing) == &orbax_format;
    }
    return true;
}

Layout *layout_scan(Dir *dir, const Name *name, const GRegex *pattern, GError **error)
{
    FolderScan scan = {.name = name, .pattern = pattern};
    g_autoptr(Layout) found = scan_folder(dir, scan, error);
    if (!found || !find_second_item(found, &scan.is_orbax_step, error))
        return NULL;
    /* Orbax did not always write a file into the step's own folder. */
    Layout *layout = scan.is_orbax_step ? scan_folder(dir, scan, error) : g_steal_pointer(&found);
    if (layout && layout_top(layout)->shards == &orbax_format)
        layout->kinds[KIND_SEVERAL_PARTS] = "Orbax items";
    return layout;
}
