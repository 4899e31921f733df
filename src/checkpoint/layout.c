#include "checkpoint/layout.h"

#define MAX_DEPTH 2
#define MAX_OTHER_SUBFOLDERS 8
#define MAX_SIDES 4
/* More candidates than this are samples or features, not the models of one checkpoint. */
#define MAX_RIVALS 32

typedef struct {
    Layout *layout;
    const Name *name;
    const GRegex *pattern;
} GraphSearch;

static void shelf_free(void *data)
{
    Subdir *subdir = data;
    dir_unref(subdir->dir);
    listing_unref(subdir->listing);
    g_free(subdir);
}

void layout_free(Layout *layout)
{
    g_ptr_array_unref(layout->subdirs);
    g_array_unref(layout->rivals);
    g_array_unref(layout->sides);
    g_array_unref(layout->essentials);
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

Blob *file_ref_open(const FileRef *item, GError **error)
{
    return dir_open_blob(item->subdir->dir, item->entry, error);
}

static bool any_name_matches(const Listing *listing, Pattern *pattern)
{
    for (size_t i = 0; i < listing->count; i++)
        if (pattern_matches(pattern, listing->entries[i].name))
            return true;
    return false;
}

/* Whether the folder holds checkpoints of its own, as a job's numbered folder does. */
static bool holds_run(const GraphSearch *survey, const Listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        g_auto(Name) child;
        name_parse(entry->name, entry->kind == ENTRY_DIR, survey->pattern, &child);
        if (child.role == ROLE_NONE || child.role == ROLE_PLAIN)
            continue;
        if (child.role != ROLE_NUMBERED && survey->name->role == ROLE_NUMBERED)
            return true;
        if (child.role != ROLE_NUMBERED || child.step == survey->name->step ||
            pattern_matches(&second_model_name, child.stem))
            continue;
        /* A trainer nests DeepSpeed's tag, whose number may be another, beside its own files. */
        if (!pattern_matches(&tag_folder_name, entry->name) ||
            !any_name_matches(listing, &trainer_file_name))
            return true;
    }
    return false;
}

static bool add_shelf(const GraphSearch *survey, Dir *dir, bool is_ema, int depth, GError **error);

static bool add_subfolder(const GraphSearch *survey, const Subdir *subdir, const Entry *entry,
                          int depth, GError **error)
{
    g_autoptr(Dir) dir = dir_open_dir(subdir->dir, entry);
    bool is_ema = subdir->is_ema || pattern_matches(&ema_name, entry->name);
    return add_shelf(survey, dir, is_ema, depth + 1, error);
}

static bool add_shelf(const GraphSearch *survey, Dir *dir, bool is_ema, int depth, GError **error)
{
    Listing *listing = dir_list(dir, error);
    if (!listing)
        return false;
    Subdir *subdir = g_new(Subdir, 1);
    *subdir = (Subdir){dir_ref(dir), listing, is_ema, shards_detect(listing)};
    g_ptr_array_add(survey->layout->subdirs, subdir);
    if (!survey->name->unmistakable && holds_run(survey, listing))
        return fail(error, CKPT_ERROR_ABSENT, "%s: holds checkpoints, so it is not one", dir->name);
    for (size_t i = 0; i < listing->count && depth < MAX_DEPTH; i++) {
        const Entry *entry = &listing->entries[i];
        if (entry->kind == ENTRY_DIR && pattern_matches(&model_folder_name, entry->name) &&
            !add_subfolder(survey, subdir, entry, depth, error))
            return false;
    }
    return true;
}

/* Lower is likelier to be the weights. */
static int weights_rank(const char *stem, const FileType *type)
{
    for (int i = 0; weights_files[i]; i++)
        if (g_ascii_strcasecmp(stem, weights_files[i]) == 0)
            return 3 * i + (type->kind == FILE_SAFETENSORS ? 0 : type->kind == FILE_TORCH ? 1 : 2);
    return G_MAXINT;
}

static void sort_file(Layout *layout, const FileRef *item, FileRef *likeliest, int *lowest_rank)
{
    const char *text = item->entry->name;
    const FileType *type = name_file_type(text);
    if (!type || *text == '.')
        return;
    g_autofree char *stem = name_stem(text);
    layout->has_optimizer |= pattern_matches(&optimizer_name, stem);
    if (pattern_matches(&part_name, stem)) {
        layout->has_parts = true;
        if (item->entry->size == 0 || pattern_matches(&essential_name, stem))
            g_array_append_val(layout->essentials, *item);
        return;
    }
    int rank = weights_rank(stem, type);
    if (rank == G_MAXINT && type->vague && type->kind != FILE_TORCH)
        return;
    if (layout->essentials->len <= MAX_RIVALS || rank < G_MAXINT)
        g_array_append_val(layout->essentials, *item);
    if (rank < *lowest_rank) {
        *likeliest = *item;
        *lowest_rank = rank;
    } else if (rank < G_MAXINT || item->subdir->is_ema) {
        return;
    } else if (pattern_matches(&ema_name, stem)) {
        layout->ema = layout->ema.entry ? layout->ema : *item;
    } else if (!pattern_matches(&side_name, stem)) {
        g_array_append_val(layout->rivals, *item);
    } else if (layout->sides->len < MAX_SIDES) {
        g_array_append_val(layout->sides, *item);
    }
}

static const char *shelf_name(const Subdir *subdir)
{
    const char *slash = strrchr(subdir->dir->name, '/');
    return slash ? slash + 1 : subdir->dir->name;
}

static int64_t shelf_mtime(const Subdir *subdir)
{
    int64_t mtime = 0;
    for (size_t i = 0; i < subdir->listing->count; i++)
        mtime = MAX(mtime, subdir->listing->entries[i].mtime);
    return mtime;
}

/* A second save into one folder adds a tag, and DeepSpeed then loads that one. */
static bool is_later_tag(const Subdir *subdir, const Subdir *other)
{
    return pattern_matches(&tag_folder_name, shelf_name(subdir)) &&
           pattern_matches(&tag_folder_name, shelf_name(other)) &&
           shelf_mtime(subdir) > shelf_mtime(other);
}

static void note_shards(Layout *layout, const Subdir *subdir)
{
    if (!subdir->shards)
        return;
    bool is_optimizer =
        subdir != layout_top(layout) && pattern_matches(&optimizer_name, shelf_name(subdir));
    layout->has_optimizer |= is_optimizer || subdir->shards->resumes;
    const Subdir **slot = subdir->is_ema                ? &layout->sharded_ema
                          : subdir->shards->has_masters ? &layout->masters
                                                        : &layout->sharded;
    if (!is_optimizer && (!*slot || is_later_tag(subdir, *slot)))
        *slot = subdir;
}

static void sort_shelf(Layout *layout, const Subdir *subdir)
{
    FileRef likeliest = {0};
    int lowest_rank = G_MAXINT;
    for (size_t i = 0; i < subdir->listing->count; i++) {
        FileRef item = {subdir, &subdir->listing->entries[i]};
        if (pattern_matches(&temporary_name, item.entry->name))
            layout->unfinished = item;
        for (ForeignLayout *row = foreign_layouts; row->name && !layout->foreign; row++)
            if (pattern_matches(&row->sign, item.entry->name))
                layout->foreign = row;
        if (item.entry->kind == ENTRY_DIR)
            continue;
        layout->size += item.entry->size;
        layout->mtime = MAX(layout->mtime, item.entry->mtime);
        sort_file(layout, &item, &likeliest, &lowest_rank);
    }
    note_shards(layout, subdir);
    FileRef *slot = subdir->is_ema ? &layout->ema : &layout->weights;
    if (!slot->entry)
        *slot = likeliest;
}

static bool holds_model(const Layout *layout)
{
    return layout->weights.entry || layout->sharded || layout->masters || layout->foreign ||
           layout->sides->len || layout->ema.entry ||
           (layout->rivals->len > 0 && layout->rivals->len <= MAX_RIVALS);
}

/* With no file that plainly is the weights, the only one that could be is. */
static void settle_rivals(Layout *layout)
{
    GArray *few = layout->rivals->len ? layout->rivals : layout->sides;
    if (!layout->weights.entry && !layout->sharded && few->len == 1 &&
        (few == layout->rivals || !layout->has_parts)) {
        layout->weights = g_array_index(few, FileRef, 0);
        g_array_set_size(few, 0);
    }
    if (layout->weights.entry || layout->sharded)
        g_array_set_size(layout->rivals, 0);
}

/* A folder that is surely a checkpoint may keep its model under a name of the user's choosing. */
static bool add_other_subfolders(const GraphSearch *survey, GError **error)
{
    Layout *layout = survey->layout;
    const Subdir *top = layout_top(layout);
    guint first = layout->subdirs->len;
    for (size_t i = 0; i < top->listing->count; i++) {
        const Entry *entry = &top->listing->entries[i];
        if (entry->kind == ENTRY_DIR && layout->subdirs->len < first + MAX_OTHER_SUBFOLDERS &&
            !pattern_matches(&model_folder_name, entry->name) &&
            !add_subfolder(survey, top, entry, MAX_DEPTH, error))
            return false;
    }
    g_autoptr(GArray) models = g_array_new(FALSE, FALSE, sizeof(FileRef));
    for (guint i = first; i < layout->subdirs->len; i++) {
        sort_shelf(layout, layout->subdirs->pdata[i]);
        if (layout->weights.entry)
            g_array_append_val(models, layout->weights);
        layout->weights.entry = NULL;
    }
    g_array_append_vals(layout->rivals, models->data, models->len);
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

Layout *layout_scan(Dir *dir, const Name *name, const GRegex *pattern, GError **error)
{
    g_autoptr(Layout) layout = g_new0(Layout, 1);
    layout->subdirs = g_ptr_array_new_with_free_func(shelf_free);
    layout->rivals = g_array_new(FALSE, FALSE, sizeof(FileRef));
    layout->sides = g_array_new(FALSE, FALSE, sizeof(FileRef));
    layout->essentials = g_array_new(FALSE, FALSE, sizeof(FileRef));
    GraphSearch survey = {layout, name, pattern};
    if (!add_shelf(&survey, dir, false, 0, error))
        return NULL;
    for (guint i = 0; i < layout->subdirs->len; i++)
        sort_shelf(layout, layout->subdirs->pdata[i]);
    if (!holds_model(layout) && name->unmistakable && !add_other_subfolders(&survey, error))
        return NULL;
    if (!holds_model(layout) && !layout->has_parts && !layout->unfinished.entry)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: holds no model's saved state", dir->name);
    if (!layout->sharded)
        layout->sharded = layout->masters;
    settle_rivals(layout);
    layout->id = make_id(layout);
    return g_steal_pointer(&layout);
}
