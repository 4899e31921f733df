#include "overlay/overlay.h"

#include "archive/archive.h"
#include "base/request.h"
#include "checkpoint/undecoded.h"
#include "overlay/glance.h"
#include "overlay/merge.h"
#include "overlay/upper_lower.h"
#include "overlay/whiteout_filter.h"

typedef struct {
    Dir base;
    const RunOptions *options;
    char *folder_name; /* NULL at the top. */
    GPtrArray *copies; /* Dir, in order of precedence. */
    bool unpacks;      /* Its contents are wanted, so a large compressed copy is decoded. */
    bool is_written;   /* The first copy was written through the mount. */
    bool was_chosen;
    /* Set by the first listing: a checkpoint has only `chosen`, any other folder only the rest. */
    Dir *chosen;
    Dir *pair;              /* Owns `chosen`, if that is no single copy. */
    Checkpoint *checkpoint; /* What `chosen` is. */
    GArray *layers;
    Merge *merge;
} Overlay;

static const DirOps overlay_ops;

static Overlay *as_open(Dir *dir)
{
    return dir->ops == &overlay_ops && ((Overlay *)dir)->merge ? (Overlay *)dir : NULL;
}

bool overlay_is_merged(Dir *dir)
{
    return as_open(dir) != NULL;
}

static Dir *make_overlay(GPtrArray *copies, const char *folder_name, const RunOptions *options)
{
    const Dir *first = copies->pdata[0];
    Overlay *overlay = dir_new(sizeof *overlay, &overlay_ops, first->name, first->id);
    overlay->options = options;
    overlay->folder_name = g_strdup(folder_name);
    overlay->copies = g_ptr_array_ref(copies);
    return &overlay->base;
}

Dir *overlay_new(GPtrArray *tops, const RunOptions *options)
{
    return make_overlay(tops, NULL, options);
}

/* The contest between the copies of one checkpoint: the first complete one wins, else the first. */
typedef struct {
    guint index;
    Checkpoint *holder; /* NULL while no copy has turned out to be a checkpoint. */
    bool complete;
} Contest;

static void contest_clear(Contest *contest)
{
    checkpoint_free(contest->holder);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Contest, contest_clear)

/*
 * An extraction that stopped between two files leaves a copy whose files are all whole. Only a
 * later copy that has the file which its trainer writes last can show it up.
 */
static bool is_decided(const Contest *contest)
{
    const Lookup *lookup = context_get()->lookup;
    return contest->complete &&
           (!checkpoint_may_lack(contest->holder) || (lookup && lookup->degraded));
}

/* Takes `checkpoint`, or else *failure says why there is none. */
static bool enter(Contest *contest, guint index, Checkpoint *checkpoint, GError **failure,
                  GError **error)
{
    g_autoptr(Checkpoint) entrant = checkpoint;
    bool wins = entrant && (!contest->complete || checkpoint_lacks(contest->holder, entrant)) &&
                checkpoint_check(entrant, failure);
    if (wins || (entrant && !contest->holder)) {
        checkpoint_free(contest->holder);
        *contest = (Contest){index, g_steal_pointer(&entrant), wins};
    }
    error_stale_to_incomplete(*failure);
    return (contest->complete && context_pass_over(*failure)) ||
           error_ignore_permanent(error, failure);
}

/* A sole copy is not checked. */
static bool enter_folder(const Overlay *overlay, const Name *name, guint index, Contest *contest,
                         GError **error)
{
    g_autoptr(GError) failure = NULL;
    Checkpoint *checkpoint = (overlay->unpacks ? checkpoint_of_folder : checkpoint_open_undecoded)(
        overlay->copies->pdata[index], &(Entry){.name = overlay->folder_name}, name,
        overlay->options, &failure);
    if (!checkpoint || overlay->copies->len > 1)
        return enter(contest, index, checkpoint, &failure, error);
    contest->holder = checkpoint;
    return true;
}

/* Among the copies from `first` on. */
static bool hold_contest(const Overlay *overlay, const Name *name, guint first, Contest *contest,
                         GError **error)
{
    for (guint i = first; i < overlay->copies->len && !is_decided(contest); i++) {
        g_autoptr(GError) failure = NULL;
        Glance glance = {0};
        if (contest->complete)
            glance_begin(&glance, overlay->options->cache, overlay->copies);
        bool entered = enter_folder(overlay, name, i, contest, &failure);
        glance_end(&glance, failure);
        if (!entered && !(contest->complete && context_pass_over(failure)))
            return error_propagate(error, &failure);
    }
    return true;
}

static void settle(Overlay *overlay, Dir *chosen, Checkpoint *checkpoint)
{
    overlay->was_chosen = true;
    if (!checkpoint)
        return;
    overlay->checkpoint = checkpoint;
    overlay->chosen = chosen;
    g_free(overlay->base.name);
    g_free(overlay->base.id);
    overlay->base.name = g_strdup(chosen->name);
    overlay->base.id = g_strdup(chosen->id);
}

/* What was written lies over the copy that would have won without it. */
static bool choose_patch(Overlay *overlay, const Name *name, GError **error)
{
    g_auto(Contest) contest = {.index = 1};
    g_autoptr(GError) failure = NULL;
    overlay->unpacks = true;
    if (overlay->copies->len > 2 && !hold_contest(overlay, name, 1, &contest, &failure) &&
        !context_pass_over(failure))
        return error_propagate(error, &failure);
    g_clear_error(&failure);
    dir_unref(overlay->pair);
    overlay->pair =
        upper_lower_new(overlay->copies->pdata[0], overlay->copies->pdata[contest.index]);
    Checkpoint *checkpoint = checkpoint_of_folder(
        overlay->pair, &(Entry){.name = overlay->folder_name}, name, overlay->options, &failure);
    if (!error_ignore_permanent(error, &failure))
        return false;
    settle(overlay, overlay->pair, checkpoint);
    return true;
}

/* Sets `chosen` if the folder is a checkpoint. */
static bool choose_folder(Overlay *overlay, GError **error)
{
    g_auto(Name) name = {0};
    if (overlay->folder_name)
        name_parse(overlay->folder_name, true, overlay->options->pattern, &name);
    if (name.role != ROLE_NONE && overlay->is_written && overlay->copies->len > 1)
        return choose_patch(overlay, &name, error);
    g_auto(Contest) contest = {0};
    if (name.role != ROLE_NONE && !hold_contest(overlay, &name, 0, &contest, error))
        return false;
    settle(overlay, overlay->copies->pdata[contest.index], g_steal_pointer(&contest.holder));
    return true;
}

bool overlay_is_patched(Dir *dir)
{
    const Dir *chosen = dir->ops == &overlay_ops ? ((Overlay *)dir)->chosen : dir;
    return chosen && upper_lower_is(chosen);
}

const Checkpoint *overlay_checkpoint(Dir *dir)
{
    return dir->ops == &overlay_ops ? ((Overlay *)dir)->checkpoint : NULL;
}

static void layer_clear(void *data)
{
    listing_unref(((Layer *)data)->listing);
}

static bool merge_copies(Overlay *overlay, GError **error)
{
    const Lookup *lookup = context_get()->lookup;
    g_autoptr(GArray) layers = g_array_new(FALSE, FALSE, sizeof(Layer));
    g_array_set_clear_func(layers, layer_clear);
    for (guint i = 0; i < overlay->copies->len; i++) {
        g_autoptr(GError) failure = NULL;
        Layer layer = {.dir = overlay->copies->pdata[i]};
        layer.listing = dir_list(layer.dir, &failure);
        if (!layer.listing && (i > 0 || (lookup && lookup->for_create)) &&
            context_pass_over(failure))
            break;
        if (!layer.listing)
            return error_propagate(error, &failure);
        g_array_append_val(layers, layer);
    }
    g_autoptr(GError) failure = NULL;
    Glance glance;
    glance_begin(&glance, overlay->options->cache, overlay->copies);
    overlay->merge = merge_get(layers, &failure);
    glance_end(&glance, failure);
    if (!overlay->merge && !context_pass_over(failure))
        return error_propagate(error, &failure);
    if (!overlay->merge)
        overlay->merge = merge_guess(layers, error);
    if (overlay->merge)
        overlay->layers = g_steal_pointer(&layers);
    return overlay->merge != NULL;
}

static Listing *overlay_list(Dir *self, GError **error)
{
    Overlay *overlay = (Overlay *)self;
    if (!overlay->unpacks &&
        (!overlay->checkpoint || checkpoint_is_undecoded(overlay->checkpoint))) {
        g_clear_pointer(&overlay->checkpoint, checkpoint_free);
        overlay->was_chosen &= !overlay->chosen;
        overlay->chosen = NULL;
        overlay->unpacks = true;
    }
    if (!overlay->was_chosen && !choose_folder(overlay, error))
        return NULL;
    if (overlay->chosen)
        return dir_list(overlay->chosen, error);
    if (!overlay->merge && !merge_copies(overlay, error))
        return NULL;
    return listing_ref(overlay->merge->listing);
}

static bool overlay_find_packed(Dir *self, Blob **archive, GError **error)
{
    Overlay *overlay = (Overlay *)self;
    if (overlay->copies->len == 1)
        return dir_get_undecoded(overlay->copies->pdata[0], archive, error);
    if (!overlay->was_chosen && !choose_folder(overlay, error))
        return false;
    return dir_get_undecoded(overlay->chosen ? overlay->chosen : overlay->copies->pdata[0], archive,
                             error);
}

static bool overlay_check(Dir *self, GError **error)
{
    Overlay *overlay = (Overlay *)self;
    return dir_check(overlay->chosen ? overlay->chosen : overlay->copies->pdata[0], error);
}

static void add_archives(const Overlay *overlay, guint index, const char *name, GPtrArray *copies)
{
    const Layer *layer = &g_array_index(overlay->layers, Layer, index);
    g_autofree char *start = g_strconcat(name, ".", NULL);
    for (size_t i = listing_lower_bound(layer->listing, start); i < layer->listing->count; i++) {
        const Entry *entry = &layer->listing->entries[i];
        if (!g_str_has_prefix(entry->name, start))
            break;
        if (!merge_is_archive(overlay->merge, index, i) ||
            archive_stem_length(entry->name) != strlen(name))
            continue;
        Dir *archive = archive_open(layer->dir, entry, overlay->options->cache);
        g_ptr_array_add(copies, whiteout_filter_archive(layer->dir, name, archive));
    }
}

static Dir *overlay_open_dir(Dir *self, const Entry *entry)
{
    Overlay *overlay = (Overlay *)self;
    if (overlay->chosen)
        return dir_open_dir(overlay->chosen, entry);
    g_autoptr(GPtrArray) copies = g_ptr_array_new_with_free_func((GDestroyNotify)dir_unref);
    for (guint i = 0; i < overlay->layers->len; i++) {
        const Layer *layer = &g_array_index(overlay->layers, Layer, i);
        const Entry *own = listing_find(layer->listing, entry->name);
        if (own && own->kind == ENTRY_DIR)
            g_ptr_array_add(copies, dir_open_dir(layer->dir, own));
        add_archives(overlay, i, entry->name, copies);
    }
    Dir *child = make_overlay(copies, entry->name, overlay->options);
    ((Overlay *)child)->is_written = entry->flags & ENTRY_WRITTEN;
    return child;
}

/* An array of Copy. */
static GArray *file_copies(const Overlay *overlay, const char *name)
{
    GArray *copies = g_array_new(FALSE, FALSE, sizeof(Copy));
    for (guint i = 0; i < overlay->layers->len; i++) {
        const Layer *layer = &g_array_index(overlay->layers, Layer, i);
        Copy copy = {layer->dir, listing_find(layer->listing, name)};
        if (copy.entry && copy.entry->kind != ENTRY_DIR)
            g_array_append_val(copies, copy);
    }
    return copies;
}

bool overlay_is_contested(Dir *dir, const Entry *entry)
{
    const Overlay *overlay = as_open(dir);
    if (!overlay || overlay->layers->len == 1 || entry->flags & ENTRY_WRITTEN)
        return false;
    g_autoptr(GArray) copies = file_copies(overlay, entry->name);
    g_auto(Name) name = {0};
    if (copies->len > 1)
        name_parse(entry->name, false, overlay->options->pattern, &name);
    return name.role != ROLE_NONE;
}

static bool choose_file(const Overlay *overlay, const GArray *copies, Copy *chosen, GError **error)
{
    g_auto(Name) name;
    name_parse(chosen->entry->name, false, overlay->options->pattern, &name);
    g_auto(Contest) contest = {0};
    for (guint i = 0; i < copies->len && !contest.complete; i++) {
        const Copy *copy = &g_array_index(copies, Copy, i);
        g_autoptr(GError) failure = NULL;
        Checkpoint *checkpoint =
            checkpoint_open(copy->dir, copy->entry, &name, overlay->options, &failure);
        if (!enter(&contest, i, checkpoint, &failure, error))
            return false;
    }
    *chosen = g_array_index(copies, Copy, contest.index);
    return true;
}

bool overlay_find_file(Dir *dir, const Listing *listing, const char *name, Copy *copy,
                       GError **error)
{
    const Overlay *overlay = as_open(dir);
    g_autoptr(GArray) copies = overlay ? file_copies(overlay, name) : NULL;
    if (!overlay)
        *copy = (Copy){dir->ops == &overlay_ops ? ((Overlay *)dir)->chosen : dir,
                       listing_find(listing, name)};
    else
        *copy = copies->len ? g_array_index(copies, Copy, 0) : (Copy){0};
    if (!copy->entry)
        return fail(error, CKPT_ERROR_ABSENT, "%s: has no %s", dir->name, name);
    copy->dir = upper_lower_holder(copy->dir, copy->entry);
    const Entry *shown = listing_find(listing, name);
    return !shown || !overlay_is_contested(dir, shown) || choose_file(overlay, copies, copy, error);
}

static Blob *overlay_open_blob(Dir *self, const Entry *entry, GError **error)
{
    Overlay *overlay = (Overlay *)self;
    Copy copy = {overlay->chosen, entry};
    if (!overlay->chosen &&
        !overlay_find_file(self, overlay->merge->listing, entry->name, &copy, error))
        return NULL;
    return dir_open_blob(copy.dir, copy.entry, error);
}

static void overlay_destroy(Dir *self)
{
    Overlay *overlay = (Overlay *)self;
    g_clear_pointer(&overlay->merge, merge_unref);
    g_clear_pointer(&overlay->layers, g_array_unref);
    checkpoint_free(overlay->checkpoint);
    dir_unref(overlay->pair);
    g_ptr_array_unref(overlay->copies);
    g_free(overlay->folder_name);
}

static const DirOps overlay_ops = {.list = overlay_list,
                                   .open_dir = overlay_open_dir,
                                   .open_blob = overlay_open_blob,
                                   .check = overlay_check,
                                   .find_packed = overlay_find_packed,
                                   .destroy = overlay_destroy};
