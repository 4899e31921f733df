#include "checkpoint/model/find_model.h"

#include "base/memo.h"
#include "base/path.h"
#include "checkpoint/model/ema_names.h"
#include "format/weights.h"

void model_clear(Model *model)
{
    g_clear_pointer(&model->weights, weights_unref);
    g_clear_pointer(&model->place, weights_unref);
    g_clear_pointer(&model->inner_ema, weights_unref);
}

/* The length of FILE in "FILE:PATH", or 0. A key may hold a colon too, so FILE needs a suffix. */
static size_t file_length(const char *key)
{
    const char *colon = key ? strchr(key, ':') : NULL;
    g_autofree char *file = colon ? g_strndup(key, (size_t)(colon - key)) : NULL;
    return file && file_format_of(file) ? strlen(file) : 0;
}

/* NULL, which leaves the choice to the conventions, for no key and for "FILE:" alone. */
static const char *path_of(const char *key)
{
    size_t len = file_length(key);
    if (len == 0)
        return key;
    return key[len + 1] ? key + len + 1 : NULL;
}

static Blob *open_named_file(const Checkpoint *checkpoint, const char *key, GError **error)
{
    g_autofree char *file = g_strndup(key, file_length(key));
    g_auto(GStrv) parts = g_strsplit(file, "/", -1);
    g_autoptr(Dir) dir = dir_ref(layout_top(checkpoint->layout)->dir);
    for (char **part = parts;; part++) {
        g_autoptr(Listing) listing = dir_list(dir, error);
        if (!listing)
            return NULL;
        const Entry *entry = listing_find(listing, *part);
        if (!entry || (entry->kind == ENTRY_DIR) != (part[1] != NULL))
            return fail_null(error, CKPT_ERROR_ABSENT, "%s: has no file %s; correct the key '%s'",
                             checkpoint->address, file, key);
        if (!part[1])
            return dir_open_blob(dir, entry, error);
        g_autoptr(Dir) parent = dir;
        dir = dir_open_dir(parent, entry);
    }
}

static State *open_named_state(const Checkpoint *checkpoint, const char *key, GError **error)
{
    g_autoptr(Blob) file = open_named_file(checkpoint, key, error);
    return file ? state_open_file(file, error) : NULL;
}

static void *digest_files(void *input, G_GNUC_UNUSED size_t *cost, GError **error)
{
    const Subdir *folder = input;
    const Listing *listing = folder->listing;
    g_autoptr(GString) ids = g_string_new(NULL);
    for (const Entry *entry = listing->entries; entry < listing->entries + listing->count;
         entry++) {
        if (entry->kind != ENTRY_FILE ||
            (*entry->name == '.' && file_role(entry->name) != FILE_MARKER))
            continue;
        g_autoptr(GError) failure = NULL;
        g_autoptr(Blob) file = dir_open_blob(folder->dir, entry, &failure);
        if (!error_ignore_permanent(error, &failure))
            return NULL;
        text_append_field(ids, entry->name);
        text_append_field(ids, file ? file->id : NULL);
    }
    g_autofree char *digest = text_digest(ids->str, ids->len);
    return g_ref_string_new(digest);
}

/* Not the listing's digest: that changes when the same files gain a copy in another source. */
bool model_append_files(const Subdir *folder, GString *version, GError **error)
{
    static const MemoKind kind = {.build = digest_files,
                                  .ref = (MemoRef)g_ref_string_acquire,
                                  .unref = (GDestroyNotify)g_ref_string_release};
    g_autofree char *key = g_strconcat(folder->listing->digest, folder->dir->id, NULL);
    g_autoptr(GRefString) digest = memo_get(&kind, key, (void *)folder, error);
    text_append_field(version, folder->path);
    text_append_field(version, digest);
    return digest != NULL;
}

bool model_append_version(const Checkpoint *checkpoint, GString *version, GError **error)
{
    const GPtrArray *subdirs = checkpoint->layout ? checkpoint->layout->subdirs : NULL;
    for (guint i = 0; subdirs && i < subdirs->len; i++)
        if (!model_append_files(subdirs->pdata[i], version, error))
            return false;
    text_append_field(version, checkpoint->address);
    text_append_field(version, subdirs ? NULL : checkpoint->id);
    text_append_field(version, checkpoint->ema_file ? checkpoint->ema_file->id : NULL);
    const char *keys[] = {checkpoint->options->weights_key, checkpoint->options->ema_key};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        /* A key's file may lie in a subfolder that the checkpoint's id does not cover. */
        g_autoptr(GError) failure = NULL;
        g_autoptr(Blob) file = checkpoint->layout && file_length(keys[i])
                                   ? open_named_file(checkpoint, keys[i], &failure)
                                   : NULL;
        if (!error_ignore_permanent(error, &failure))
            return false;
        text_append_field(version, keys[i]);
        text_append_field(version, file ? file->id : NULL);
    }
    return true;
}

static const SwappedKeys *find_swap(State *state)
{
    for (const SwappedKeys *row = swapped_keys; row->sign; row++) {
        const Value *sign = value_at(state_root(state), row->sign);
        double flag = 1;
        if (sign && row->is_flag)
            value_number(sign, &flag, NULL);
        if (sign && flag != 0)
            return row;
    }
    return NULL;
}

static Weights *find_usual(State *state, const char *path, const char *option, GError **error)
{
    WeightsQuery query = {.path = path, .known = weights_keys, .guess = true, .option = option};
    return weights_find(state, &query, error);
}

static bool is_ema_set(const Weights *set)
{
    static Pattern live_copy = {.source = "online|backup|collected|stored"};
    return set->place && set->items->len > 0 && ema_is_named(set->path) &&
           !pattern_matches(&live_copy, set->path);
}

static bool is_wrapper(Weights *set)
{
    g_auto(InnerEma) inner = {0};
    return set->place && ema_unwrap(set, &inner);
}

/* NULL unless the EMA's tensors fit the model's. */
static Weights *fit_ema(Weights *own, Weights *ema)
{
    g_autoptr(Weights) aligned = ema_align(own, ema, NULL);
    return aligned == ema ? NULL : g_steal_pointer(&aligned);
}

static GPtrArray *find_all_sets(State *state)
{
    g_autoptr(Weights) none = weights_new_at(state, NULL, "");
    return state_framework(state) == FRAMEWORK_TORCH ? weights_find_others(none, NULL) : NULL;
}

/* Under keys that no trainer is known by, such as `unet` and `ema`: the one that has an EMA. */
static Weights *find_beside_ema(State *state)
{
    g_autoptr(GPtrArray) sets = find_all_sets(state);
    Weights *own = NULL, *ema = NULL;
    for (guint i = 0; sets && i < sets->len; i++) {
        Weights **kind = is_ema_set(sets->pdata[i]) ? &ema : &own;
        if (kind == &own && own)
            return NULL;
        *kind = sets->pdata[i];
    }
    g_autoptr(Weights) fit = own && own->place && ema ? fit_ema(own, ema) : NULL;
    return fit ? weights_collect(state, own->place, own->path, NULL) : NULL;
}

static Weights *find_place(State *state, const char *path, GError **error)
{
    g_autoptr(GError) failure = NULL;
    Weights *place = find_usual(state, path, "--weights-key", &failure);
    if (!path && error_is(failure, CKPT_ERROR_UNSUPPORTED))
        place = find_beside_ema(state);
    if (!place)
        error_propagate(error, &failure);
    return place;
}

static bool find_own(const Checkpoint *checkpoint, Precision precision, Model *model,
                     GError **error)
{
    const char *key = checkpoint->options->weights_key;
    g_autoptr(State) state = checkpoint->layout && file_length(key)
                                 ? open_named_state(checkpoint, key, error)
                                 : checkpoint_model_state(checkpoint, precision, error);
    model->place = state ? find_place(state, path_of(key), error) : NULL;
    if (!model->place)
        return false;
    const SwappedKeys *swap = path_of(key) ? NULL : find_swap(state);
    if (!swap) {
        model->weights = weights_ref(model->place);
        return true;
    }
    g_autoptr(Weights) own = find_usual(state, swap->own, "--weights-key", error);
    if (own)
        model->weights =
            swap->own_prefix ? weights_strip_prefix(own, swap->own_prefix) : weights_ref(own);
    return own != NULL;
}

/* torch-ema and diffusers keep theirs under shadow_params, beside their settings. */
static char *find_shadow(State *state, const char *key)
{
    const Value *place = value_at(state_root(state), key);
    if (value_tensor(value_item(value_get(place, "shadow_params"), 0)))
        return g_strconcat(key, *key ? "." : "", "shadow_params", NULL);
    return !value_key(place, 0) && value_tensor(value_item(place, 0)) ? g_strdup(key) : NULL;
}

static Weights *find_ema_in(State *state, const char *path, bool is_own_file, GError **error)
{
    g_autofree char *shadow = path || is_own_file ? find_shadow(state, path ? path : "") : NULL;
    for (const char *const *key = ema_keys; !path && !shadow && *key; key++)
        shadow = find_shadow(state, *key);
    WeightsQuery query = {.path = shadow ? shadow : path, .known = ema_keys, .option = "--ema-key"};
    return weights_find(state, &query, error);
}

/* The EMA as one key among others, in the model's file or a side file. */
static Weights *find_ema_by_key(const Checkpoint *checkpoint, const char *path, GError **error)
{
    g_autoptr(GPtrArray) states = checkpoint_states(checkpoint, error);
    for (guint i = 0; states && i < states->len; i++) {
        const SwappedKeys *swap = path ? NULL : find_swap(states->pdata[i]);
        g_autoptr(GError) failure = NULL;
        Weights *weights = find_ema_in(states->pdata[i], swap ? swap->ema : path, false, &failure);
        if (weights)
            return weights;
        if (!error_is(failure, CKPT_ERROR_ABSENT)) {
            error_propagate(error, &failure);
            return NULL;
        }
    }
    if (!states)
        return NULL;
    return fail_null(error, CKPT_ERROR_ABSENT,
                     "%s: no EMA weights were found; say where they are with --ema-key",
                     checkpoint->address);
}

static Weights *find_ema(const Checkpoint *checkpoint, GError **error)
{
    const char *key = checkpoint->options->ema_key;
    const Layout *layout = checkpoint->layout;
    g_autoptr(State) state = NULL;
    if (layout && file_length(key))
        state = open_named_state(checkpoint, key, error);
    else if (!key && layout && layout->ema.entry)
        state = file_ref_open_state(&layout->ema, error);
    else if (!key && layout && layout->sharded_ema)
        state = shards_open(layout->sharded_ema->shards, layout->sharded_ema->dir,
                            layout->sharded_ema->listing, error);
    else if (!key && checkpoint->ema_files)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: several files could be its EMA (%s); %s", checkpoint->address,
                         checkpoint->ema_files,
                         layout ? "name one with --ema-key=FILE:" : "view one under its own name");
    else if (!key && checkpoint->ema_file)
        state = state_open_file(checkpoint->ema_file, error);
    else
        return find_ema_by_key(checkpoint, path_of(key), error);
    if (!state)
        return NULL;
    /* A file that is named for the EMA keeps it under an EMA key, or as it would keep weights. */
    Weights *weights = find_ema_in(state, path_of(key), true, NULL);
    return weights ? weights : find_usual(state, path_of(key), "--ema-key", error);
}

/* As ema_align(), but what has no model to fit at least loses a wrapper's names. */
static Weights *align_or_unwrap(Weights *own, Weights *ema, GError **error)
{
    g_autoptr(Weights) aligned = ema_align(own, ema, error);
    g_auto(InnerEma) inner = {0};
    return aligned == ema && ema_unwrap(ema, &inner) ? g_steal_pointer(&inner.aligned)
                                                     : g_steal_pointer(&aligned);
}

/* With no model to fit, only its names tell an EMA of weights from one of losses. */
static bool has_layers(const Weights *set)
{
    WEIGHTS_FOR_EACH (weight, set)
        if (g_str_has_suffix(weight->name, ".weight"))
            return true;
    return false;
}

/*
 * The set that fits the model, if `own` is not NULL, and whose key says EMA; or else is the state
 * of an averaging wrapper. True with NULL if there is none.
 */
static bool choose_ema(const GPtrArray *sets, Weights *own, Weights **found, GError **error)
{
    for (int by_wrapper = 0; sets && by_wrapper < 2 && !*found; by_wrapper++) {
        for (guint i = 0; i < sets->len; i++) {
            Weights *set = sets->pdata[i];
            if (!(by_wrapper ? is_wrapper(set) : is_ema_set(set)) || (!own && !has_layers(set)))
                continue;
            g_autoptr(Weights) aligned = own ? fit_ema(own, set) : align_or_unwrap(NULL, set, NULL);
            if (aligned && *found)
                return fail(error, CKPT_ERROR_UNSUPPORTED,
                            "%s: the EMA could be under '%s' or '%s'; choose with --ema-key=KEY",
                            state_name(set->state), (*found)->path, set->path);
            if (aligned)
                *found = g_steal_pointer(&aligned);
        }
    }
    return true;
}

/* What an EMA lacks is taken from the model, so a part of one would pass for all of it. */
static bool check_ema_is_whole(const Checkpoint *checkpoint, const Weights *ema, GError **error)
{
    const char *file = state_name(ema->state);
    bool is_sliced = checkpoint->layout ? checkpoint->layout->is_sliced : checkpoint->is_slice;
    g_autofree char *stem = file_stem(path_base_name(file));
    if (is_sliced && (g_str_equal(file, checkpoint->address) || pattern_matches(&rank_name, stem) ||
                      pattern_matches(&shard_name, stem)))
        return fail(
            error, CKPT_ERROR_UNSUPPORTED,
            "%s: may hold only a part of the EMA; gather the parts with the trainer's own tool",
            file);
    return true;
}

static bool take_inner(Model *model, const InnerEma *inner)
{
    model_clear(model);
    *model = (Model){inner->aligned, inner->model, inner->stored};
    return true;
}

/* Puts the EMA in place of the model's own weights, which are NULL if they were not found. */
static bool take_ema(const Checkpoint *checkpoint, Precision precision, Model *model,
                     GError **error)
{
    g_autoptr(Weights) own = g_steal_pointer(&model->weights);
    g_autoptr(GError) failure = NULL;
    /* What a checkpoint's states skim of Orbax has no arrays. */
    bool is_tree = own && state_framework(own->state) == FRAMEWORK_JAX &&
                   !file_length(checkpoint->options->ema_key);
    g_autoptr(Weights) ema =
        is_tree ? find_ema_in(own->state, checkpoint->options->ema_key, false, NULL) : NULL;
    ema = ema ? ema : find_ema(checkpoint, &failure);
    if (ema && !check_ema_is_whole(checkpoint, ema, error))
        return false;
    InnerEma inner;
    if (ema && own && ema->place == own->place && ema_unwrap(ema, &inner))
        return take_inner(model, &inner);
    if (ema)
        return (model->weights = align_or_unwrap(own, ema, error)) != NULL;
    if (own != model->place || checkpoint->options->ema_key ||
        !error_is(failure, CKPT_ERROR_ABSENT))
        return error_propagate(error, &failure);
    g_autoptr(State) state = own ? NULL : checkpoint_model_state(checkpoint, precision, NULL);
    g_autoptr(GPtrArray) sets = own     ? weights_find_others(own, NULL)
                                : state ? find_all_sets(state)
                                        : NULL;
    if (!choose_ema(sets, own, &model->weights, error) ||
        (!own && model->weights && !check_ema_is_whole(checkpoint, model->weights, error)))
        return false;
    if (!model->weights && own && (ema_unwrap(own, &inner) || ema_split(own, &inner)))
        return take_inner(model, &inner);
    return model->weights || error_propagate(error, &failure);
}

bool model_find(const Checkpoint *checkpoint, Precision precision, bool ema, Model *model,
                GError **error)
{
    g_autoptr(GError) failure = NULL;
    bool found = find_own(checkpoint, precision, model, &failure);
    if (!ema) {
        /* The checkpoint is there, so "no such file" would send its reader the wrong way. */
        if (error_is(failure, CKPT_ERROR_ABSENT))
            failure->code = CKPT_ERROR_UNSUPPORTED;
        return found || error_propagate(error, &failure);
    }
    if (!error_ignore_permanent(error, &failure))
        return false;
    return take_ema(checkpoint, precision, model, error);
}
