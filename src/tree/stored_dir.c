#include "tree/stored_dir.h"

#include "base/parallel.h"
#include "base/request.h"
#include "overlay/overlay.h"
#include "run/run.h"
#include "tree/run_names.h"
#include "tree/view_dir.h"

/* --hide-incomplete checks this many steps at least, which bounds what a listing costs. */
#define STEPS_CHECKED 100

typedef struct {
    Node base;
    Dir *dir;
    const TreeOptions *options;
    Run *run; /* Once a virtual name was looked up: the nodes below borrow it. */
} Folder;

#define INLINE_NAME "model.safetensors"

/* Whether --inline-fp32 adds its file. A checkpoint that is still being written gets none. */
static bool has_inline(const Folder *folder, const Listing *listing, bool *has, GError **error)
{
    const Checkpoint *checkpoint = overlay_checkpoint(folder->dir);
    g_autoptr(GError) failure = NULL;
    *has = folder->options->inline_fp32 && checkpoint && checkpoint->layout->sharded &&
           !listing_find(listing, INLINE_NAME) && checkpoint_check(checkpoint, &failure);
    error_stale_to_incomplete(failure);
    return error_ignore_permanent(error, &failure);
}

static Node *open_inline(const Folder *folder, GError **error)
{
    g_autoptr(GPtrArray) checkpoints = g_ptr_array_new();
    g_ptr_array_add(checkpoints, (void *)overlay_checkpoint(folder->dir));
    ViewSpec spec = {.name = folder->dir->name, .checkpoints = checkpoints};
    recipe_add(&spec.recipe, "fp32");
    g_autoptr(Node) view = view_dir_new(folder->base.name, &spec, NULL);
    return view->ops->lookup(view, INLINE_NAME, error);
}

static Node *as_virtual(Node *node)
{
    if (node)
        node->is_virtual = true;
    return node;
}

static Node *folder_lookup(Node *self, const char *name, GError **error)
{
    Folder *folder = (Folder *)self;
    g_autoptr(Listing) listing = dir_list(folder->dir, error);
    if (!listing)
        return NULL;
    const Entry *entry = listing_find(listing, name);
    if (entry && entry->kind == ENTRY_DIR && entry->link)
        return node_of_entry(folder->dir, entry, error);
    if (entry && entry->kind == ENTRY_DIR)
        return stored_dir_new(dir_open_dir(folder->dir, entry), entry, folder->options);
    if (overlay_is_merged(folder->dir) && virtual_is_name(listing, name, folder->options)) {
        folder->run = run_open(folder->dir, &folder->options->run, error);
        return folder->run ? as_virtual(virtual_lookup(folder->run, name, folder->options, error))
                           : NULL;
    }
    bool is_inline = false;
    if (g_str_equal(name, INLINE_NAME) && !has_inline(folder, listing, &is_inline, error))
        return NULL;
    if (is_inline)
        return as_virtual(open_inline(folder, error));
    /* The name may be in the part of an archive that is missing. */
    if (!entry && !overlay_is_patched(folder->dir) && !dir_check(folder->dir, error))
        return NULL;
    Copy copy;
    if (!overlay_find_file(folder->dir, listing, name, &copy, error))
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
    g_autoptr(GError) failure = NULL;
    bool complete = run_get_complete(hiding->run, candidate, &failure) != NULL;
    /* A folder of the run's own family that holds nothing yet is a save that has just begun. */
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
        const StepGroup *rung = run_step_group(run, i);
        if (i >= STEPS_CHECKED && top && rung->step < top->step)
            break;
        for (size_t j = 0; j < rung->count; j++)
            g_ptr_array_add(candidates, (void *)rung->candidates[j]);
    }
    for (size_t i = 0; i < run->listing->count; i++)
        hidden[i] = pattern_matches(&temporary_name, run->listing->entries[i].name);
    return parallel_for(candidates->len, hide_step, &(Hiding){run, candidates, hidden}, error);
}

static bool list_entry(const Folder *folder, const Listing *listing, const Entry *entry,
                       GPtrArray *nodes, GError **error)
{
    if (entry->kind != ENTRY_DIR && overlay_is_contested(folder->dir, entry)) {
        g_ptr_array_add(nodes,
                        node_new_unresolved(entry->name, entry->link ? ENTRY_LINK : ENTRY_FILE));
        return true;
    }
    Copy copy = {folder->dir, entry};
    if (entry->kind != ENTRY_DIR &&
        !overlay_find_file(folder->dir, listing, entry->name, &copy, error))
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
    Folder *folder = (Folder *)self;
    const TreeOptions *options = folder->options;
    g_autoptr(Listing) listing = dir_list(folder->dir, error);
    if (!listing)
        return false;

    bool is_inline;
    if (!has_inline(folder, listing, &is_inline, error))
        return false;
    if (is_inline)
        g_ptr_array_add(nodes, as_virtual(node_new_unresolved(INLINE_NAME, ENTRY_FILE)));

    g_autoptr(GError) failure = NULL;
    bool probes =
        overlay_is_merged(folder->dir) && (!options->hide_views || options->hide_incomplete);
    g_autoptr(Run) run = probes ? run_open(folder->dir, &options->run, &failure) : NULL;
    g_autofree bool *hidden = g_new0(bool, listing->count + 1);
    if (options->hide_incomplete &&
        !(run ? find_incomplete(run, hidden, error) : error_ignore_permanent(error, &failure)))
        return false;
    for (size_t i = 0; i < listing->count; i++)
        if (!hidden[i] && !list_entry(folder, listing, &listing->entries[i], nodes, error))
            return false;
    if (options->hide_views || (!run && (!failure || error_is_permanent(failure))))
        return true;
    return virtual_list(run, &failure, listing, options, nodes, error);
}

static void folder_destroy(Node *self)
{
    Folder *folder = (Folder *)self;
    g_clear_pointer(&folder->run, run_free);
    dir_unref(folder->dir);
}

Node *stored_dir_new(Dir *dir, const Entry *entry, const TreeOptions *options)
{
    static const FolderOps ops = {
        .lookup = folder_lookup, .list = folder_list, .destroy = folder_destroy};
    Folder *folder = node_new(sizeof *folder, entry->name, ENTRY_DIR, entry->mtime);
    folder->base.ops = &ops;
    if (entry->mode)
        folder->base.mode = entry->mode;
    folder->dir = dir;
    folder->options = options;
    return &folder->base;
}

Run *stored_dir_open_run(Node *node, GError **error)
{
    Folder *folder = node->ops && node->ops->lookup == folder_lookup ? (Folder *)node : NULL;
    g_autoptr(Listing) listing = folder ? dir_list(folder->dir, error) : NULL;
    if (folder && !listing)
        return NULL;
    if (!folder || !overlay_is_merged(folder->dir))
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: is not a run", node->name);
    return run_open(folder->dir, &folder->options->run, error);
}
