#include "tree/stored_dir.h"

#include "base/parallel.h"
#include "overlay/data_set.h"
#include "run/names/copied_names.h"
#include "run/run.h"
#include "tree/run_names.h"
#include "tree/settings/folder_settings.h"
#include "tree/sweep/sweep_names.h"
#include "tree/views/view_dir.h"

/* --hide-incomplete checks this many steps at least, which bounds what a listing costs. */
#define STEPS_CHECKED 100

typedef struct {
    Node base;
    Copies *copies;
    Overlay *overlay; /* Once it was looked into. */
    const TreeOptions *options;
    Run *run; /* Once a virtual name was looked up: the nodes below borrow it. */
} StoredDir;

#define INLINE_NAME "model.safetensors"

static const Listing *resolve(StoredDir *folder, GError **error)
{
    if (folder->overlay)
        return folder->overlay->listing;
    g_autoptr(Overlay) overlay = overlay_resolve(folder->copies, error);
    const TreeOptions *options = overlay ? folder_settings(overlay, folder->options, error) : NULL;
    if (!options)
        return NULL;
    folder->options = options;
    folder->copies->options = &options->run;
    folder->overlay = g_steal_pointer(&overlay);
    return folder->overlay->listing;
}

/* A new reference to the listing, less the virtual names that a copy of a run has stored. */
static Listing *list_live(const StoredDir *folder, GError **error)
{
    if (folder->overlay->kind != OVERLAY_MERGED)
        return listing_ref(folder->overlay->listing);
    g_autoptr(Dir) dir = overlay_as_dir(folder->overlay);
    return copied_names_drop(dir, folder->overlay->listing, folder->options->writable, error);
}

static Run *open_run(const StoredDir *folder, GError **error)
{
    if (folder->options->unusable)
        return fail_null(error, CKPT_ERROR_FORMAT, "%s", folder->options->unusable);
    g_autoptr(Dir) dir = overlay_as_dir(folder->overlay);
    return run_open(dir, &folder->options->run, error);
}

/* Whether --inline-fp32 adds its file. A checkpoint that is still being written gets none. */
static bool has_inline(const StoredDir *folder, const Listing *listing, bool *has, GError **error)
{
    const Checkpoint *checkpoint = folder->overlay->choice.checkpoint;
    g_autoptr(GError) failure = NULL;
    *has = folder->options->inline_fp32 && checkpoint && checkpoint->layout->sharded &&
           !listing_find(listing, INLINE_NAME) && checkpoint_check(checkpoint, &failure);
    error_stale_to_incomplete(failure, folder->copies->lookup->plan.is_retry);
    return error_ignore_permanent(error, &failure);
}

static Node *open_inline(const StoredDir *folder, GError **error)
{
    g_autoptr(GPtrArray) checkpoints = g_ptr_array_new();
    g_ptr_array_add(checkpoints, folder->overlay->choice.checkpoint);
    ViewSpec spec = {.name = folder->overlay->choice.dir->name, .checkpoints = checkpoints};
    recipe_add(&spec.recipe, "fp32");
    g_autoptr(Node) view = view_dir_new(folder->base.name, &spec, NULL, folder->options);

    return view->ops->lookup(view, INLINE_NAME, error);
}

static Node *as_virtual(Node *node)
{
    if (node)
        node->is_virtual = true;
    return node;
}

static Node *open_virtual(StoredDir *folder, const char *name, GError **error)
{
    g_autoptr(GError) failure = NULL, no_sweep = NULL;
    Run *run = folder->run = open_run(folder, &failure);
    if (sweep_is_name(name) && (run ? sweep_may_be(run) : error_is(failure, CKPT_ERROR_ABSENT))) {
        Node *node = sweep_lookup(&folder->base, name, &no_sweep);
        if (node)
            return node;
    }
    if (no_sweep && (!run || !error_is(no_sweep, CKPT_ERROR_ABSENT)))
        error_propagate(error, &no_sweep);
    else if (run)
        return virtual_lookup(run, name, folder->options, error);
    else
        error_propagate(error, &failure);
    return NULL;
}

static Node *folder_lookup(Node *self, const char *name, GError **error)
{
    StoredDir *folder = (StoredDir *)self;
    const Listing *listing = resolve(folder, error);
    g_autoptr(Listing) live = NULL;
    if (listing && virtual_is_either_spelling(name))
        listing = live = list_live(folder, error);
    if (!listing)
        return NULL;
    const Overlay *overlay = folder->overlay;
    const Entry *entry = listing_find(listing, name);
    if (entry && entry->kind == ENTRY_DIR && entry->link)
        return node_of_entry(overlay->choice.dir, entry, error);
    if (entry && entry->kind == ENTRY_DIR)
        return stored_dir_new(overlay_child(overlay, entry), entry, folder->options);
    if (overlay->kind == OVERLAY_MERGED && virtual_is_name(listing, name, folder->options))
        return as_virtual(open_virtual(folder, name, error));
    bool is_inline = false;
    if (g_str_equal(name, INLINE_NAME) && !has_inline(folder, listing, &is_inline, error))
        return NULL;
    if (is_inline)
        return as_virtual(open_inline(folder, error));
    /* The name may be in the part of an archive that is missing. */
    if (!entry && overlay->kind != OVERLAY_UPPER_LOWER && !overlay->choice.dir->local &&
        !dir_check(overlay->choice.dir, error))
        return NULL;
    FileCopy copy;
    if (!overlay_find_file(overlay, name, &copy, error))
        return NULL;
    return node_of_entry(copy.dir, copy.entry, error);
}

typedef struct {
    Run *run;
    GPtrArray *candidates;
    bool *hidden; /* For each entry of the run's listing. */
} Hiding;

static bool hide_step(size_t index, void *data, GError **error)
{
    const Hiding *hiding = data;
    const Candidate *candidate = hiding->candidates->pdata[index];
    if (!run_find(hiding->run, run_entry(hiding->run, candidate)->name))
        return true;
    g_autoptr(GError) failure = NULL;
    bool complete = run_get_complete(hiding->run, candidate, &failure) != NULL;
    /* A folder of the run's own series that holds nothing yet is a save that has just begun. */
    bool is_other = error_is(failure, CKPT_ERROR_ABSENT) && candidate->name.role != ROLE_NUMBERED;
    hiding->hidden[candidate->index] = !complete && !is_other;
    return error_ignore_permanent(error, &failure);
}

static bool find_incomplete(Run *run, bool *hidden, GError **error)
{
    const Checkpoint *top;
    if (!run_highest_complete(run, &top, error))
        return false;
    g_autoptr(GPtrArray) candidates = g_ptr_array_new();
    for (guint i = 0; i < MIN(run->candidates->unnumbered->len, STEPS_CHECKED); i++)
        g_ptr_array_add(candidates, run->candidates->unnumbered->pdata[i]);
    for (size_t i = 0; i < run_step_count(run); i++) {
        const StepGroup *group = run_step_group(run, i);
        if (i >= STEPS_CHECKED && top && group->step < top->step)
            break;
        for (size_t j = 0; j < group->count; j++)
            g_ptr_array_add(candidates, (void *)group->candidates[j]);
    }
    for (size_t i = 0; i < run->listing->count; i++)
        hidden[i] = pattern_matches(&temporary_name, run->listing->entries[i].name);
    return parallel_for(candidates->len, hide_step, &(Hiding){run, candidates, hidden}, error);
}

static bool is_hidden(const Run *run, const bool *hidden, const char *name)
{
    const Entry *entry = run ? listing_find(run->listing, name) : NULL;
    return entry && hidden[entry - run->listing->entries];
}

static bool list_entry(const Overlay *overlay, const Entry *entry, GPtrArray *nodes, GError **error)
{
    if (entry->kind != ENTRY_DIR && overlay_is_contested(overlay, entry)) {
        g_ptr_array_add(nodes,
                        node_new_unresolved(entry->name, entry->link ? ENTRY_LINK : ENTRY_FILE));
        return true;
    }
    FileCopy copy = {overlay->choice.dir, entry};
    if (entry->kind != ENTRY_DIR && !overlay_find_file(overlay, entry->name, &copy, error))
        return false;
    g_autoptr(GError) failure = NULL;
    Node *node = node_of_entry(copy.dir, copy.entry, &failure);
    /* One bad or vanished file does not spoil the listing: its own lookup will tell. */
    if (node || !error_is(failure, CKPT_ERROR_STALE))
        g_ptr_array_add(nodes, node ? node : node_new_unresolved(entry->name, ENTRY_FILE));
    return true;
}

static bool folder_list(Node *self, GPtrArray *nodes, GError **error)
{
    StoredDir *folder = (StoredDir *)self;
    g_autoptr(Listing) listing = resolve(folder, error) ? list_live(folder, error) : NULL;
    if (!listing)
        return false;
    const TreeOptions *options = folder->options;

    bool is_inline;
    if (!has_inline(folder, listing, &is_inline, error))
        return false;
    if (is_inline)
        g_ptr_array_add(nodes, as_virtual(node_new_unresolved(INLINE_NAME, ENTRY_FILE)));

    g_autoptr(GError) failure = NULL;
    /* A copy of a run, or its removal, must not meet names that cannot be written. */
    bool lists_views = !options->hide_views && !folder->overlay->is_model_folder &&
                       (!options->writable || options->show_views);
    bool probes =
        folder->overlay->kind == OVERLAY_MERGED && (lists_views || options->hide_incomplete);
    bool is_data = false;
    probes = probes && data_set_is(folder->overlay, listing, &is_data, &failure) && !is_data;
    g_autoptr(Run) run = probes ? open_run(folder, &failure) : NULL;
    g_autofree bool *hidden = g_new0(bool, listing->count + 1);
    if (options->hide_incomplete &&
        !(run ? find_incomplete(run, hidden, error) : error_ignore_permanent(error, &failure)))
        return false;
    for (size_t i = 0; i < listing->count; i++)
        if (!is_hidden(run, hidden, listing->entries[i].name) &&
            !list_entry(folder->overlay, &listing->entries[i], nodes, error))
            return false;
    if (!lists_views || (!run && (!failure || error_is_permanent(failure))))
        return true;
    return virtual_list(run, &failure, listing, options, nodes, error);
}

static void folder_destroy(Node *self)
{
    StoredDir *folder = (StoredDir *)self;
    g_clear_pointer(&folder->run, run_free);
    overlay_unref(folder->overlay);
    copies_unref(folder->copies);
}

Node *stored_dir_new(Copies *copies, const Entry *entry, const TreeOptions *options)
{
    static const FolderOps ops = {
        .lookup = folder_lookup, .list = folder_list, .destroy = folder_destroy};
    StoredDir *folder = node_new(sizeof *folder, entry->name, ENTRY_DIR, entry->mtime);
    folder->base.ops = &ops;
    node_set_access(&folder->base, access_of_entry(entry));
    folder->base.limits_entries = options->writable && entry->flags & ENTRY_NARROWED;
    folder->copies = copies;
    folder->options = options;
    return &folder->base;
}

const Overlay *stored_dir_resolve(Node *node, GError **error)
{
    if (!node->ops || node->ops->lookup != folder_lookup)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: is not a run", node->name);
    StoredDir *folder = (StoredDir *)node;
    return resolve(folder, error) ? folder->overlay : NULL;
}

bool stored_dir_is_merged(const Node *node)
{
    const StoredDir *folder = (const StoredDir *)node;
    return node->ops && node->ops->lookup == folder_lookup && folder->overlay &&
           folder->overlay->kind == OVERLAY_MERGED;
}

const TreeOptions *stored_dir_options(const Node *node)
{
    return ((const StoredDir *)node)->options;
}

Run *stored_dir_open_run(Node *node, GError **error)
{
    if (!stored_dir_resolve(node, error))
        return NULL;
    if (!stored_dir_is_merged(node))
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: is not a run", node->name);
    return open_run((StoredDir *)node, error);
}
