#include "overlay/model_folder.h"

#include "archive/archive.h"
#include "checkpoint/name_fields.h"

/* Dates, folds and seeds name runs. */
static bool is_named_so(const char *name)
{
    static Pattern ending = {.source = "^[^.].*[-_ ](?:\\d+k?|final|last|latest|best)$"};
    if (!pattern_matches(&ending, name))
        return false;
    g_auto(NameFields) fields = {0};
    name_fields_parse(name, &fields);
    return !g_ascii_isdigit(*name) && !name_fields_find(&fields, FIELD_DATE) &&
           (fields.flags & (SAYS_LAST | SAYS_BEST) ||
            (fields.count > 0 && fields.fields[fields.count - 1].kind == FIELD_NUMBER));
}

static Layer *layer_at(const Overlay *overlay, guint index)
{
    return &g_array_index(overlay->layers, Layer, index);
}

static bool holds_state(const Listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        if (name_holds_state(listing->entries[i].name))
            return true;
    return false;
}

/* Folders and archives that are no part of the model may hold runs, and so stay. */
static void drop_model(Layer *layer, const Listing *chosen)
{
    Listing *rest = listing_new();
    for (size_t i = 0; i < layer->listing->count; i++) {
        const Entry *entry = &layer->listing->entries[i];
        if (!listing_find(chosen, entry->name) &&
            (entry->kind == ENTRY_DIR ? !pattern_matches(&model_folder_name, entry->name)
                                      : archive_stem_length(entry->name) > 0 &&
                                            !text_has_suffix(entry->name, ".pth.tar")))
            listing_add(rest, entry);
    }
    listing_unref(layer->listing);
    layer->listing = listing_finish(rest);
}

static void free_checkpoint(void *checkpoint)
{
    checkpoint_free(checkpoint);
}

/* The first that is complete and lacks nothing that a later one has, or else the first. */
static bool choose(const Overlay *overlay, const GPtrArray *copies, guint *chosen, GError **error)
{
    bool is_complete = false;
    for (guint i = *chosen; i < copies->len; i++) {
        const Checkpoint *next = copies->pdata[i];
        g_autoptr(GError) failure = NULL;
        if (next && (!is_complete || checkpoint_lacks(copies->pdata[*chosen], next)) &&
            checkpoint_check(next, &failure)) {
            *chosen = i;
            is_complete = true;
        }
        error_stale_to_incomplete(failure, overlay->folder->lookup->plan.is_retry);
        if (!error_ignore_permanent(error, &failure))
            return false;
    }
    return true;
}

static bool settle(void *data, GError **error)
{
    Overlay *overlay = data;
    g_autoptr(GPtrArray) copies = g_ptr_array_new_with_free_func(free_checkpoint);
    guint chosen = 0, count = 0;
    for (guint i = 0; i < overlay->layers->len; i++) {
        const Layer *layer = layer_at(overlay, i);
        g_autoptr(GError) failure = NULL;
        Checkpoint *copy = checkpoint_of_folder(layer->dir, &(Entry){.name = overlay->folder->name},
                                                &(Name){.role = ROLE_NUMBERED, .step = -1},
                                                overlay->folder->options, &failure);
        g_ptr_array_add(copies, copy);
        /* It holds a run, or several models of which none is the one. */
        if (copy ? copy->layout->weight_candidates->len > 0 : holds_state(layer->listing))
            return error_ignore_permanent(error, &failure);
        if (!error_ignore_permanent(error, &failure))
            return false;
        if (copy && count++ == 0)
            chosen = i;
    }
    if (count > 1 && !choose(overlay, copies, &chosen, error))
        return false;
    for (guint i = 0; i < copies->len; i++)
        if (copies->pdata[i] && i != chosen)
            drop_model(layer_at(overlay, i), layer_at(overlay, chosen)->listing);
    overlay->is_model_folder = count > 0;
    return true;
}

bool model_folder_settle(Overlay *overlay, GError **error)
{
    const Copies *folder = overlay->folder;
    if (!folder->name || folder->is_written || folder->options->pattern ||
        !is_named_so(folder->name))
        return true;
    /* Any other name has been found to be no checkpoint. */
    g_auto(Name) name;
    name_parse(folder->name, true, NULL, &name);
    return name.role != ROLE_NONE || copies_try(folder, settle, overlay, error);
}
