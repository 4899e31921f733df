#include "checkpoint/numbered_parts.h"

#include "checkpoint/likeness.h"
#include "format/weights.h"

/* With two such numbers, as in tp0_pp1, neither counts the parts. */
int64_t numbered_parts_number(const NameFields *one, const NameFields *other)
{
    const Field *rank = name_fields_find(other, FIELD_RANK);
    for (unsigned i = 0; rank && i < other->count; i++)
        if (&other->fields[i] != rank &&
            (other->fields[i].kind == FIELD_RANK || other->fields[i].value != one->fields[i].value))
            return -1;
    return rank && g_str_equal(one->shape, other->shape) ? rank->value : -1;
}

static void parse_file_name(const char *name, NameFields *fields)
{
    g_autofree char *stem = file_stem(name);
    name_fields_parse(stem, fields);
}

bool numbered_parts_in_folder(Checkpoint *checkpoint, GError **error)
{
    const Layout *layout = checkpoint->layout;
    /* model-rank0.pt may be the only one so far, which earlier checkpoints then show. */
    const FileRef *slice = layout->is_sliced ? &layout->slice : &layout->weights;
    if (!layout->is_sliced && !(slice->entry && pattern_matches(&rank_name, slice->entry->name)))
        return true;
    g_auto(NameFields) own = {0};
    parse_file_name(slice->entry->name, &own);
    g_autoptr(GArray) files = g_array_new(FALSE, FALSE, sizeof(Part));
    Listing *listing = slice->subdir->listing;
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        FileRole role = entry->kind == ENTRY_FILE ? file_role(entry->name) : FILE_SIDE;
        if (role != FILE_WEIGHTS && role != FILE_SHARD)
            continue;
        g_auto(NameFields) fields = {0};
        parse_file_name(entry->name, &fields);
        Part part = {entry, numbered_parts_number(&own, &fields)};
        if (part.number < 0 && fields.holds > HOLDS_AVERAGE && own.holds == HOLDS_MODEL)
            continue;
        if (part.number < 0 || files->len == MAX_PARTS)
            return true;
        g_array_append_val(files, part);
    }
    return files->len == 0 ||
           (checkpoint->parts = parts_new(slice->subdir->dir, listing, files, error));
}

static Weights *join_weights(const Parts *parts, GError **error)
{
    g_autoptr(State) state = parts_open(parts, weights_keys, error);
    return state ? state_find_weights(state, error) : NULL;
}

bool numbered_parts_check_against(const Checkpoint *checkpoint, const Checkpoint *earlier,
                                  GError **error)
{
    if (!checkpoint->parts || !earlier->parts ||
        checkpoint->parts->files->len >= earlier->parts->files->len)
        return true;
    if (!parts_are_consecutive(checkpoint->parts) && parts_are_consecutive(earlier->parts))
        return fail(
            error, CKPT_ERROR_INCOMPLETE,
            "%s: lacks the file of a rank or part that %s has; let the save or the copy finish",
            checkpoint->address, earlier->name);
    g_autoptr(GError) failure = NULL;
    g_autoptr(Weights) all = join_weights(earlier->parts, &failure);
    g_autoptr(Weights) own = all ? join_weights(checkpoint->parts, &failure) : NULL;
    if (own && own->items->len < all->items->len)
        return fail(
            error, CKPT_ERROR_INCOMPLETE,
            "%s: has fewer parts and fewer tensors than %s; let the save or the copy finish",
            checkpoint->address, earlier->name);
    return error_ignore_permanent(error, &failure);
}
