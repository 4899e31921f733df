#include "checkpoint/checkpoint.h"

#include "base/memo.h"
#include "base/parallel.h"
#include "checkpoint/likeness.h"
#include "checkpoint/numbered_parts.h"
#include "checkpoint/sidecar.h"

Checkpoint *checkpoint_of_file(Blob *file, const Entry *entry, const Name *name,
                               const RunOptions *options)
{
    Checkpoint *checkpoint = g_new(Checkpoint, 1);
    *checkpoint =
        (Checkpoint){.options = options,
                     .name = g_strdup(entry->name),
                     .step = name->step,
                     .address = file->name,
                     .id = file->id,
                     .size = file->size,
                     .mtime = entry->mtime,
                     .file = blob_ref(file),
                     .format = name->format ? name->format : &file_formats[FORMAT_MAYBE_TORCH]};
    return checkpoint;
}

Checkpoint *checkpoint_of_folder(Dir *dir, const Entry *entry, const Name *name,
                                 const RunOptions *options, GError **error)
{
    Layout *layout = layout_scan(dir, name, options->pattern, error);
    if (!layout)
        return NULL;
    Checkpoint *checkpoint = g_new(Checkpoint, 1);
    *checkpoint = (Checkpoint){.options = options,
                               .name = g_strdup(entry->name),
                               .step = name->step,
                               .address = dir->name,
                               .id = layout->id,
                               .size = layout->size,
                               .mtime = entry->mtime ? entry->mtime : layout->mtime,
                               .layout = layout};
    if (layout->emas[0].entry)
        checkpoint->ema_files =
            g_strjoin(", ", layout->emas[0].entry->name, layout->emas[1].entry->name, NULL);
    if (numbered_parts_in_folder(checkpoint, error))
        return checkpoint;
    checkpoint_free(checkpoint);
    return NULL;
}

Checkpoint *checkpoint_open(Dir *parent, const Entry *entry, const Name *name,
                            const RunOptions *options, GError **error)
{
    if (entry->kind == ENTRY_DIR) {
        g_autoptr(Dir) dir = dir_open_dir(parent, entry);
        return checkpoint_of_folder(dir, entry, name, options, error);
    }
    g_autoptr(Blob) file = dir_open_blob(parent, entry, error);
    return file ? checkpoint_of_file(file, entry, name, options) : NULL;
}

void checkpoint_free(Checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    g_free(checkpoint->name);
    g_free(checkpoint->ema_files);
    g_free(checkpoint->own_id);
    blob_unref(checkpoint->file);
    blob_unref(checkpoint->ema_file);
    blob_unref(checkpoint->record_file);
    g_clear_pointer(&checkpoint->parts, parts_free);
    g_clear_pointer(&checkpoint->layout, layout_free);
    g_free(checkpoint);
}

char *checkpoint_load_path(const Checkpoint *checkpoint)
{
    const Layout *layout = checkpoint->layout;
    const FileRef *file = layout && !layout->has_parts ? &layout->weights : NULL;
    return file && file->entry && pattern_matches(&split_name, file->entry->name)
               ? g_build_path("/", checkpoint->name, file->subdir->path, file->entry->name, NULL)
               : g_strdup(checkpoint->name);
}

void checkpoint_extend_id(Checkpoint *checkpoint, const char *text)
{
    g_autofree char *old = checkpoint->own_id;
    checkpoint->id = checkpoint->own_id = g_strconcat(checkpoint->id, "\n", text, NULL);
}

Blob *checkpoint_open_file(const Checkpoint *checkpoint, const char *name, GError **error)
{
    const Subdir *top = checkpoint->layout ? layout_top(checkpoint->layout) : NULL;
    const Entry *entry = top ? listing_find(top->listing, name) : NULL;
    if (!entry)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: has no %s", checkpoint->address, name);
    return dir_open_blob(top->dir, entry, error);
}

static bool check_file(const Layout *layout, const FileRef *ref, GError **error)
{
    FileFormat format = *file_format_of(ref->entry->name);
    /* Only the weights must be of a format that we know; an optimizer may be saved in any. */
    format.is_ambiguous = ref->entry != layout->weights.entry;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Blob) file = file_ref_open(ref, &failure);
    if (file && file_check(file, &format, &failure))
        return true;
    return error_is(failure, CKPT_ERROR_ABSENT) || error_propagate(error, &failure);
}

static bool check_required(size_t index, void *data, GError **error)
{
    const Layout *layout = data;
    return check_file(layout, &g_array_index(layout->required_files, FileRef, index), error);
}

static bool check_shards(const Layout *layout, GError **error)
{
    for (guint i = 0; i < layout->subdirs->len; i++) {
        const Subdir *subdir = layout->subdirs->pdata[i];
        /* An index beside a plain weights file is left from an earlier save. */
        bool is_leftover = subdir->shards && !subdir->shards->resumes &&
                           !subdir->shards->has_masters && layout->weights.entry &&
                           layout->weights.subdir == subdir &&
                           !pattern_matches(&adapter_name, layout->weights.entry->name);
        if (subdir->shards && !is_leftover &&
            !subdir->shards->check(subdir->dir, subdir->listing, error))
            return false;
    }
    return true;
}

static bool check_marker_rules(const Checkpoint *checkpoint, GError **error)
{
    const Listing *listing = layout_top(checkpoint->layout)->listing;
    for (MarkerRule *sign = marker_rules; sign->file; sign++) {
        if (!listing_find(listing, sign->file) || listing_find(listing, sign->marker))
            continue;
        for (size_t i = 0; i < listing->count; i++)
            if (pattern_matches(&sign->other, listing->entries[i].name))
                return fail(error, CKPT_ERROR_INCOMPLETE,
                            "%s: lacks %s, which the trainer writes last; let the save finish",
                            checkpoint->address, sign->marker);
    }
    return true;
}

static bool check_json_markers(const Checkpoint *checkpoint, GError **error)
{
    for (const char *const *name = completion_markers; *name; name++) {
        if (!text_has_suffix(*name, ".json"))
            continue;
        g_autoptr(GError) failure = NULL;
        g_autoptr(Blob) file = checkpoint_open_file(checkpoint, *name, &failure);
        if (file && sidecar_check_json(file, &failure))
            continue;
        if (error_is(failure, CKPT_ERROR_FORMAT))
            return fail(error, CKPT_ERROR_INCOMPLETE, "%s; let the save finish", failure->message);
        if (!error_ignore_permanent(error, &failure))
            return false;
    }
    return true;
}

static bool check_model_is_there(const Checkpoint *checkpoint, GError **error)
{
    const Layout *layout = checkpoint->layout;
    if (!dir_check(layout_top(layout)->dir, error))
        return false;
    if (layout->unfinished.entry)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: holds the unfinished %s; let the save finish, or remove that file",
                    layout->unfinished.subdir->dir->name, layout->unfinished.entry->name);
    if (!layout->weights.entry && !layout->sharded && !layout->unsupported &&
        layout->weight_candidates->len == 0)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: has no weights file; let the save finish or copy the checkpoint again",
                    checkpoint->address);
    return check_shards(layout, error);
}

static bool check_folder(const Checkpoint *checkpoint, GError **error)
{
    Layout *layout = checkpoint->layout;
    return check_model_is_there(checkpoint, error) &&
           parallel_for(layout->required_files->len, check_required, layout, error) &&
           check_marker_rules(checkpoint, error) && check_json_markers(checkpoint, error);
}

static bool check(void *input, GError **error)
{
    const Checkpoint *checkpoint = input;
    if (checkpoint->parts && !parts_check(checkpoint->parts, error))
        return false;
    return !checkpoint->layout ? file_check(checkpoint->file, checkpoint->format, error)
                               : check_folder(checkpoint, error);
}

bool checkpoint_check(const Checkpoint *checkpoint, GError **error)
{
    g_autofree char *key = g_strconcat("complete ", checkpoint->id, NULL);
    return memo_check(check, key, (void *)checkpoint, error);
}

static bool check_weights(void *input, GError **error)
{
    const Checkpoint *checkpoint = input;
    const Layout *layout = checkpoint->layout;
    if (!layout || (!layout->weights.entry && !layout->sharded))
        return check(input, error);
    return check_model_is_there(checkpoint, error) &&
           (!layout->weights.entry || check_file(layout, &layout->weights, error)) &&
           (!layout->ema.entry || check_file(layout, &layout->ema, error));
}

bool checkpoint_check_weights(const Checkpoint *checkpoint, GError **error)
{
    g_autofree char *key = g_strconcat("readable ", checkpoint->id, NULL);
    return memo_check(check_weights, key, (void *)checkpoint, error);
}

static bool has_file(const Checkpoint *checkpoint, const char *name)
{
    return checkpoint->layout && listing_find(layout_top(checkpoint->layout)->listing, name);
}

bool checkpoint_may_lack(const Checkpoint *checkpoint)
{
    for (const char *const *name = completion_markers; *name; name++)
        if (has_file(checkpoint, *name))
            return !checkpoint->layout->kinds[KIND_OPTIMIZER];
    return checkpoint->layout != NULL;
}

const char *checkpoint_lacks_marker(const Checkpoint *checkpoint, const Checkpoint *other)
{
    for (const char *const *name = completion_markers; *name; name++)
        if (has_file(other, *name) && !has_file(checkpoint, *name))
            return *name;
    return NULL;
}

unsigned checkpoint_lacks_kinds(const Checkpoint *checkpoint, const Checkpoint *other)
{
    unsigned lacking = 0;
    for (int kind = 0; kind < KIND_COUNT && checkpoint->layout && other->layout; kind++)
        if (other->layout->kinds[kind] && !checkpoint->layout->kinds[kind])
            lacking |= 1U << kind;
    return lacking;
}

const char *checkpoint_lacks(const Checkpoint *checkpoint, const Checkpoint *other)
{
    unsigned kinds = checkpoint_lacks_kinds(checkpoint, other);
    return kinds ? other->layout->kinds[g_bit_nth_lsf(kinds, -1)]
                 : checkpoint_lacks_marker(checkpoint, other);
}

static State *open_state(Blob *file, const FileFormat *format, GError **error)
{
    if (format && !format->open)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: is a %s file, which views do not read; load the "
                         "checkpoint itself",
                         file->name, format->name);
    return state_open_file(file, error);
}

State *file_ref_open_state(const FileRef *ref, GError **error)
{
    g_autoptr(Blob) file = file_ref_open(ref, error);
    return file ? open_state(file, file_format_of(ref->entry->name), error) : NULL;
}

static State *fail_ambiguous(const Checkpoint *checkpoint, GError **error)
{
    const GArray *weight_candidates = checkpoint->layout->weight_candidates;
    g_autoptr(GString) names = g_string_new(NULL);
    for (guint i = 0; i < weight_candidates->len; i++) {
        const FileRef *ref = &g_array_index(weight_candidates, FileRef, i);
        const char *folder = ref->subdir->path;
        g_string_append_printf(names, "%s%s%s%s", i ? ", " : "", folder, *folder ? "/" : "",
                               ref->entry->name);
    }
    return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                     "%s: several files could be the weights (%s); name one with "
                     "--weights-key=FILE:",
                     checkpoint->address, names->str);
}

/* The only one of several candidates that holds weights. */
static State *open_only_model(const Checkpoint *checkpoint, GError **error)
{
    const GArray *candidates = checkpoint->layout->weight_candidates;
    g_autoptr(State) found = NULL;
    for (guint i = 0; i < candidates->len; i++) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(State) state =
            file_ref_open_state(&g_array_index(candidates, FileRef, i), &failure);
        bool has_weights = !error_is(failure, CKPT_ERROR_FORMAT);
        if (!error_ignore_permanent(error, &failure) ||
            (state && !state_has_weights(state, &has_weights, error)))
            return NULL;
        if (has_weights && (found || !state))
            return fail_ambiguous(checkpoint, error);
        if (has_weights)
            found = g_steal_pointer(&state);
    }
    return found ? g_steal_pointer(&found) : fail_ambiguous(checkpoint, error);
}

static State *open_parts(const Checkpoint *checkpoint, GError **error)
{
    State *state = parts_open(checkpoint->parts, weights_keys, error);
    if (!state && checkpoint->layout)
        g_prefix_error(error, "%s: no view of its parts can be made: ", checkpoint->address);
    return state;
}

State *checkpoint_model_state(const Checkpoint *checkpoint, Precision precision, GError **error)
{
    const Layout *layout = checkpoint->layout;
    if (checkpoint->parts && checkpoint->parts->files->len > 1 &&
        parts_are_consecutive(checkpoint->parts))
        return open_parts(checkpoint, error);
    if (checkpoint->is_slice)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: is one rank's or shard's file, and may hold only a part of the "
                         "model; gather the parts with the trainer's own tool",
                         checkpoint->address);
    if (!layout)
        return open_state(checkpoint->file, checkpoint->format, error);
    if (layout->unsupported)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: no view of this %s checkpoint can be made, as %s; convert it with "
                         "the trainer's own tool",
                         checkpoint->address, layout->unsupported->name,
                         layout->unsupported->reason);
    const Subdir *subdir = layout_shards(layout, precision);
    if (subdir)
        return (precision == PRECISION_FULL ? shards_open_masters : shards_open)(
            subdir->shards, subdir->dir, subdir->listing, error);
    if (layout->weights.entry)
        return file_ref_open_state(&layout->weights, error);
    return open_only_model(checkpoint, error);
}

static State *open_model_values(const Checkpoint *checkpoint, GError **error)
{
    if (!checkpoint->layout)
        return open_state(checkpoint->file, checkpoint->format, error);
    const Layout *layout = checkpoint->layout;
    if (layout->is_sliced && checkpoint->parts)
        return file_ref_open_state(&layout->slice, error);
    const Subdir *subdir = layout->unsupported ? NULL : layout_shards(layout, PRECISION_FULL);
    return subdir ? shards_open_values(subdir->shards, subdir->dir, subdir->listing, error)
                  : checkpoint_model_state(checkpoint, PRECISION_FULL, error);
}

GPtrArray *checkpoint_states(const Checkpoint *checkpoint, GError **error)
{
    g_autoptr(GPtrArray) states = g_ptr_array_new_with_free_func((GDestroyNotify)state_unref);
    const GArray *metadata_files = checkpoint->layout ? checkpoint->layout->metadata_files : NULL;
    for (guint i = 0; i <= (metadata_files ? metadata_files->len : 0); i++) {
        g_autoptr(GError) failure = NULL;
        State *state =
            i == 0 ? open_model_values(checkpoint, &failure)
                   : file_ref_open_state(&g_array_index(metadata_files, FileRef, i - 1), &failure);
        if (state)
            g_ptr_array_add(states, state);
        else if (!(i == 0 && error_is(failure, CKPT_ERROR_LIMIT)
                       ? error_propagate
                       : error_ignore_permanent)(error, &failure))
            return NULL;
    }
    return g_steal_pointer(&states);
}

bool checkpoint_is_resumable(const Checkpoint *checkpoint, bool *resumable, GError **error)
{
    *resumable = checkpoint->layout && checkpoint->layout->kinds[KIND_OPTIMIZER];
    if (*resumable || checkpoint->format == &file_formats[FORMAT_PICKLE])
        return true;
    g_autoptr(GPtrArray) states = checkpoint_states(checkpoint, error);
    for (guint i = 0; states && i < states->len; i++)
        *resumable |= state_has_optimizer(states->pdata[i]);
    return states != NULL;
}
