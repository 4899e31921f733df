#include "overlay/overlay.h"

#include "archive/archive.h"
#include "overlay/model_folder.h"
#include "overlay/upper_lower.h"
#include "overlay/whiteout_filter.h"

static void layer_clear(void *layer)
{
    listing_unref(((Layer *)layer)->listing);
}

/* The sources after one that is skipped are left out too, since it might have won over them. */
static bool list_copies(Overlay *overlay, GError **error)
{
    const Copies *folder = overlay->folder;
    overlay->layers = g_array_new(FALSE, FALSE, sizeof(Layer));
    g_array_set_clear_func(overlay->layers, layer_clear);
    for (guint i = 0; i < folder->copies->len; i++) {
        g_autoptr(GError) failure = NULL;
        Layer layer = {.dir = copies_at(folder, i)->dir};
        layer.listing = dir_list(layer.dir, &failure);
        if (!layer.listing)
            return ((i > 0 || folder->lookup->plan.for_create) &&
                    lookup_may_skip_source(folder->lookup, failure)) ||
                   error_propagate(error, &failure);
        g_array_append_val(overlay->layers, layer);
    }
    return true;
}

static bool merge_by_content(void *data, GError **error)
{
    Overlay *overlay = data;
    overlay->merge = merge_get(overlay->layers, overlay->folder->lookup->plan.is_retry, error);
    return overlay->merge != NULL;
}

static Listing *merge_copies(Overlay *overlay, GError **error)
{
    if (!list_copies(overlay, error) || !model_folder_settle(overlay, error) ||
        !copies_try(overlay->folder, merge_by_content, overlay, error))
        return NULL;
    if (!overlay->merge)
        overlay->merge = merge_guess(overlay->layers, error);
    return overlay->merge ? listing_ref(overlay->merge->listing) : NULL;
}

Overlay *overlay_resolve(Copies *folder, GError **error)
{
    g_autoptr(Overlay) overlay = g_atomic_rc_box_new0(Overlay);
    overlay->folder = copies_ref(folder);
    if (!choose_folder(folder, true, &overlay->choice, error))
        return NULL;
    Dir *chosen = overlay->choice.dir;
    overlay->kind = !overlay->choice.checkpoint && !folder->in_checkpoint ? OVERLAY_MERGED
                    : upper_lower_is(chosen)                              ? OVERLAY_UPPER_LOWER
                                                                          : OVERLAY_ONE_COPY;
    overlay->listing =
        overlay->kind == OVERLAY_MERGED ? merge_copies(overlay, error) : dir_list(chosen, error);
    return overlay->listing ? g_steal_pointer(&overlay) : NULL;
}

Overlay *overlay_ref(Overlay *overlay)
{
    return g_atomic_rc_box_acquire(overlay);
}

static void overlay_clear(void *data)
{
    Overlay *overlay = data;
    g_clear_pointer(&overlay->merge, merge_unref);
    g_clear_pointer(&overlay->layers, g_array_unref);
    listing_unref(overlay->listing);
    folder_choice_clear(&overlay->choice);
    copies_unref(overlay->folder);
}

void overlay_unref(Overlay *overlay)
{
    if (overlay)
        g_atomic_rc_box_release_full(overlay, overlay_clear);
}

/* A layer's folder of the child's name, and then its archives of that name. */
static void add_copies(const Overlay *overlay, guint index, Copies *child)
{
    const Layer *layer = &g_array_index(overlay->layers, Layer, index);
    const Health *health = copies_at(overlay->folder, index)->health;
    const Entry *own = listing_find(layer->listing, child->name);
    if (own && own->kind == ENTRY_DIR)
        copies_add(child, dir_open_dir(layer->dir, own), health);
    g_autofree char *start = g_strconcat(child->name, ".", NULL);
    for (size_t i = listing_lower_bound(layer->listing, start); i < layer->listing->count; i++) {
        const Entry *entry = &layer->listing->entries[i];
        if (!g_str_has_prefix(entry->name, start))
            break;
        if (!merge_is_archive(overlay->merge, index, i) ||
            archive_stem_length(entry->name) != strlen(child->name))
            continue;
        Dir *archive = archive_open(layer->dir, entry, child->options->cache);
        copies_add(child, whiteout_filter_archive(layer->dir, child->name, archive), health);
    }
}

Copies *overlay_child(const Overlay *overlay, const Entry *entry)
{
    Copies *child = copies_new(entry->name, overlay->folder->lookup, overlay->folder->options);
    child->is_written = entry->flags & ENTRY_WRITTEN;
    child->in_checkpoint = overlay->kind != OVERLAY_MERGED;
    if (child->in_checkpoint)
        copies_add(child, dir_open_dir(overlay->choice.dir, entry), NULL);
    for (guint i = 0; overlay->layers && i < overlay->layers->len; i++)
        add_copies(overlay, i, child);
    return child;
}

/* An array of FileCopy. */
static GArray *file_copies(const Overlay *overlay, const char *name)
{
    GArray *files = g_array_new(FALSE, FALSE, sizeof(FileCopy));
    const Entry *stored = overlay->layers ? NULL : listing_find(overlay->listing, name);
    if (stored)
        g_array_append_vals(
            files, &(FileCopy){upper_lower_holder(overlay->choice.dir, stored), stored}, 1);
    for (guint i = 0; overlay->layers && i < overlay->layers->len; i++) {
        const Layer *layer = &g_array_index(overlay->layers, Layer, i);
        FileCopy file = {layer->dir, listing_find(layer->listing, name)};
        if (file.entry && file.entry->kind != ENTRY_DIR)
            g_array_append_val(files, file);
    }
    return files;
}

bool overlay_is_contested(const Overlay *overlay, const Entry *entry)
{
    if (!overlay->layers || overlay->layers->len == 1 || entry->flags & ENTRY_WRITTEN)
        return false;
    g_autoptr(GArray) files = file_copies(overlay, entry->name);
    g_auto(Name) name = {0};
    if (files->len > 1)
        name_parse(entry->name, false, overlay->folder->options->pattern, &name);
    return name.role != ROLE_NONE;
}

bool overlay_find_file(const Overlay *overlay, const char *name, FileCopy *copy, GError **error)
{
    g_autoptr(GArray) files = file_copies(overlay, name);
    if (files->len == 0)
        return fail(error, CKPT_ERROR_ABSENT, "%s: has no %s", overlay->choice.dir->name, name);
    *copy = g_array_index(files, FileCopy, 0);
    const Entry *shown = listing_find(overlay->listing, name);
    return !shown || !overlay_is_contested(overlay, shown) ||
           choose_file(overlay->folder, files, copy, error);
}
