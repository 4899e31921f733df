#include "view/files.h"

#include "base/path.h"
#include "view/native_files.h"
#include "view/side_files.h"

/* More files of weights than this in one folder are samples or features. */
#define MAX_SIDE_WEIGHTS 32

static const struct {
    const char *name;
    ViewFormat format;
    bool is_listed;
} own_files[] = {
    {"model.safetensors", VIEW_SAFETENSORS, true},
    {"checkpoint.pt", VIEW_CHECKPOINT, true},
    {"pytorch_model.bin", VIEW_STATE_DICT, false},
};
#define DESCRIPTION_NAME "view.json"

typedef struct {
    const ViewSpec *spec;
    const char *path;
    GArray *origins;
    bool is_top;
    bool holds_model;
    char *loader_name; /* What the source's loader looks for there; may be NULL. */
} Folder;

static void folder_clear(Folder *folder)
{
    g_clear_pointer(&folder->origins, g_array_unref);
    g_free(folder->loader_name);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Folder, folder_clear)

static const Origin *origin_at(const Folder *folder, guint index)
{
    return &g_array_index(folder->origins, Origin, index);
}

static bool is_safetensors(const char *name)
{
    return text_has_suffix(name, ".safetensors");
}

static char *find_loader_name(const ViewSpec *spec)
{
    const GPtrArray *inputs = spec->checkpoints;
    const Checkpoint *source = spec->base ? spec->base : inputs->pdata[inputs->len - 1];
    if (!source->layout)
        return NULL;
    const Listing *listing = view_model_folder(source, false)->listing;
    const Entry *entry = source->layout->weights.entry;
    entry = entry ? entry : hf_find_index(listing);
    if (!entry)
        return listing_find(listing, ADAPTER_CONFIG) ? g_strdup("adapter_model.safetensors") : NULL;
    g_autofree char *name = side_weights_name(entry);
    /* Another torch file has a structure of its own, which a view of the masters lacks. */
    bool is_served =
        is_safetensors(name) || text_has_suffix(name, ".bin") ||
        (file_format_of(name) == &file_formats[FORMAT_TORCH] && !source->layout->masters);
    return is_served ? g_steal_pointer(&name) : NULL;
}

static bool folder_open(Folder *folder, const ViewSpec *spec, const char *path, GError **error)
{
    *folder = (Folder){spec, path, side_origins(spec, path, error), .is_top = !*path};
    if (!folder->origins)
        return false;
    folder->holds_model = folder->is_top || origin_at(folder, 0)->holds_model;
    folder->loader_name = folder->holds_model ? find_loader_name(spec) : NULL;
    return true;
}

/* VIEW_FORMATS if the name is not one of the model's. */
static ViewFormat model_format(const Folder *folder, const char *name)
{
    for (size_t i = 0; folder->is_top && i < G_N_ELEMENTS(own_files); i++)
        if (g_str_equal(name, own_files[i].name))
            return own_files[i].format;
    if (!folder->loader_name)
        return VIEW_FORMATS;
    g_autofree char *stem = file_stem(folder->loader_name);
    g_autofree char *converted = g_strconcat(stem, ".safetensors", NULL);
    if (!g_str_equal(name, folder->loader_name) && !g_str_equal(name, converted))
        return VIEW_FORMATS;
    return is_safetensors(name)            ? VIEW_SAFETENSORS
           : text_has_suffix(name, ".bin") ? VIEW_STATE_DICT
                                           : VIEW_CHECKPOINT;
}

static bool serve_weights(View *view, ViewFormat format, ViewFile *file, GError **error)
{
    *file = (ViewFile){.blob = view_file(view, format, error), .fan_in = view->fan_in};
    return file->blob != NULL;
}

static bool find_in(const Checkpoint *checkpoint, const Origin *origin, const char *name,
                    Subdir *folder, FileRef *file, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (side_open_folder(checkpoint, origin->folder.path, folder, &failure))
        *file = (FileRef){folder, listing_find(folder->listing, name)};
    else if (!error_is(failure, CKPT_ERROR_ABSENT))
        return error_propagate(error, &failure);
    if (file->entry && file->entry->kind == ENTRY_FILE)
        return true;
    g_autofree char *path = path_join(origin->folder.path, name);
    return fail(error, CKPT_ERROR_UNSUPPORTED, "%s: has no %s; average steps that all have it",
                checkpoint->address, path);
}

static View *open_side_view(const Folder *folder, const Origin *origin, const Entry *entry,
                            GError **error)
{
    GPtrArray *checkpoints = origin->checkpoints;
    g_autoptr(GArray) folders = g_array_sized_new(false, true, sizeof(Subdir), checkpoints->len);
    g_array_set_clear_func(folders, (GDestroyNotify)side_clear_folder);
    g_array_set_size(folders, checkpoints->len);
    g_autofree FileRef *files = g_new0(FileRef, checkpoints->len);
    for (guint i = 0; i < checkpoints->len; i++)
        if (!find_in(checkpoints->pdata[i], origin, entry->name, &g_array_index(folders, Subdir, i),
                     &files[i], error))
            return NULL;
    g_autofree char *path = path_join(folder->path, entry->name);
    g_autofree char *name = path_join(folder->spec->name, path);
    ViewSpec spec = {name, recipe_arithmetic(&folder->spec->recipe), checkpoints, NULL, NULL};
    return view_open_files(&spec, files, error);
}

static bool serve_stored(const Origin *origin, const Entry *entry, ViewFile *file, GError **error)
{
    *file =
        (ViewFile){.blob = dir_open_blob(origin->folder.dir, entry, error), .mtime = entry->mtime};
    return file->blob != NULL;
}

/* A loader needs these, and must not go on without them. Any other file can be left out. */
static bool is_required(const char *name)
{
    return file_weights_rank(name) < G_MAXINT || file_role(name) == FILE_INDEX;
}

static bool serve_side_weights(const Folder *folder, const Origin *origin, const Entry *entry,
                               const char *name, ViewFile *file, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(View) view = open_side_view(folder, origin, entry, &failure);
    if (view && serve_weights(view, is_safetensors(name) ? VIEW_SAFETENSORS : VIEW_CHECKPOINT, file,
                              &failure))
        return true;
    bool is_needed = is_required(entry->name);
    bool is_unreadable =
        error_is(failure, CKPT_ERROR_FORMAT) || error_is(failure, CKPT_ERROR_INCOMPLETE);
    /* Such as a vocabulary in vocab.bin. */
    bool is_other = error_is(failure, CKPT_ERROR_ABSENT) ||
                    (!is_needed && is_unreadable && file_format_of(name)->is_ambiguous);
    if (is_other && entry->size <= SIDE_FILE_LIMIT && g_str_equal(name, entry->name))
        return serve_stored(origin, entry, file, error);
    if (error_is_permanent(failure) && !is_needed)
        failure->code = CKPT_ERROR_ABSENT;
    return error_propagate(error, &failure);
}

/* The view of the weights that the folder's configs describe. True with NULL if there are none. */
static bool open_described(const Folder *folder, View **view, GError **error)
{
    if (folder->holds_model)
        return (*view = view_open(folder->spec, error)) != NULL;
    const Origin *origin = origin_at(folder, 0);
    const Listing *listing = origin->folder.listing;
    const Entry *best = hf_find_index(listing);
    int lowest = G_MAXINT;
    for (const Entry *entry = listing->entries; entry < listing->entries + listing->count;
         entry++) {
        int rank = file_weights_rank(entry->name);
        if (rank < lowest && side_kind(folder->spec, origin, entry, false) == SIDE_WEIGHTS) {
            best = entry;
            lowest = rank;
        }
    }
    g_autoptr(GError) failure = NULL;
    *view = best ? open_side_view(folder, origin, best, &failure) : NULL;
    return !failure || error_is(failure, CKPT_ERROR_ABSENT) || error_propagate(error, &failure);
}

static bool serve_side_file(const Folder *folder, const Origin *origin, const Entry *entry,
                            ViewFile *file, GError **error)
{
    bool is_config = g_str_equal(entry->name, "config.json");
    g_autoptr(View) view = NULL;
    if ((is_config || g_str_equal(entry->name, ADAPTER_CONFIG)) &&
        !open_described(folder, &view, error))
        return false;
    if (!serve_stored(origin, entry, file, error))
        return false;
    if (!view)
        return true;
    g_autoptr(Blob) stored = file->blob;
    Blob *edited = is_config ? view->base_config : view->adapter_config;
    Blob *text = edited ? edited : stored;
    file->blob = is_config ? view_config(view, text, error) : blob_ref(text);
    return file->blob != NULL;
}

static const Entry *find_entry(const Origin *origin, const char *name)
{
    const Entry *entry = listing_find(origin->folder.listing, name);
    if (entry || (!is_safetensors(name) && !text_has_suffix(name, ".bin")))
        return entry && file_role(name) != FILE_INDEX ? entry : NULL;
    const Entry *index = hf_find_index(origin->folder.listing);
    g_autofree char *merged = index ? side_weights_name(index) : NULL;
    return g_strcmp0(merged, name) == 0 ? index : NULL;
}

static bool lookup_side(const Folder *folder, const char *name, ViewFile *file, GError **error)
{
    for (guint i = 0; i < folder->origins->len; i++) {
        const Origin *origin = origin_at(folder, i);
        const Entry *entry = find_entry(origin, name);
        switch (entry ? side_kind(folder->spec, origin, entry, folder->is_top) : SIDE_OMITTED) {
        case SIDE_STORED:
            return serve_side_file(folder, origin, entry, file, error);
        case SIDE_WEIGHTS:
            return serve_side_weights(folder, origin, entry, name, file, error);
        case SIDE_FOLDER:
            *file = (ViewFile){.mtime = entry->mtime};
            return true;
        case SIDE_OMITTED:
            break;
        }
    }
    g_autofree char *path = path_join(folder->path, name);
    return fail(error, CKPT_ERROR_ABSENT, "%s: has no %s", folder->spec->name, path);
}

bool view_lookup(const ViewSpec *spec, const char *path, const char *name, ViewFile *file,
                 GError **error)
{
    g_autofree char *whole = path_join(path, name);
    g_autoptr(View) owner = NULL;
    if (!native_find_owner(spec, whole, &owner, error))
        return false;
    if (owner) {
        *file = (ViewFile){.is_native = true, .fan_in = owner->fan_in};
        return native_lookup(owner, whole, &file->blob, error);
    }
    g_auto(Folder) folder = {0};
    if (!folder_open(&folder, spec, path, error))
        return false;
    ViewFormat format = model_format(&folder, name);
    if (format == VIEW_FORMATS && !(folder.is_top && g_str_equal(name, DESCRIPTION_NAME)))
        return lookup_side(&folder, name, file, error);
    g_autoptr(View) view = view_open(spec, error);
    if (view && format == VIEW_FORMATS)
        *file = (ViewFile){.blob = blob_ref(view->description)};
    return view && (format == VIEW_FORMATS || serve_weights(view, format, file, error));
}

static void add_name(Listing *listing, const char *name, EntryKind kind)
{
    listing_add(listing, &(Entry){.name = name, .kind = kind});
}

static bool list_origin(const Folder *folder, const Origin *origin, Listing *names, GError **error)
{
    const Listing *listing = origin->folder.listing;
    size_t tried = 0;
    for (const Entry *entry = listing->entries; entry < listing->entries + listing->count;
         entry++) {
        SideKind kind = side_kind(folder->spec, origin, entry, folder->is_top);
        g_autofree char *name = kind == SIDE_OMITTED ? NULL : side_weights_name(entry);
        if (!name || model_format(folder, name) != VIEW_FORMATS ||
            (folder->is_top && recipe_is_modifier(name)))
            continue;
        if (kind == SIDE_WEIGHTS && !is_required(entry->name)) {
            g_autoptr(GError) failure = NULL;
            ViewFile file = {0};
            if (tried++ < MAX_SIDE_WEIGHTS)
                serve_side_weights(folder, origin, entry, name, &file, &failure);
            g_autoptr(Blob) blob = file.blob;
            if (!error_ignore_permanent(error, &failure))
                return false;
            if (!blob)
                continue;
        }
        add_name(names, name, kind == SIDE_FOLDER ? ENTRY_DIR : ENTRY_FILE);
    }
    return true;
}

Listing *view_list(const ViewSpec *spec, const char *path, GError **error)
{
    g_auto(Folder) folder = {0};
    g_autoptr(View) view = view_open(spec, error);
    g_autoptr(View) owner = NULL;
    g_autoptr(Listing) names = listing_new();
    if (!view || !native_find_owner(spec, path, &owner, error) ||
        ((owner || !*path) && !native_list(view, path, names, error)))
        return NULL;
    if (owner)
        return listing_finish(g_steal_pointer(&names));
    if (!folder_open(&folder, spec, path, error))
        return NULL;
    for (size_t i = 0; folder.is_top && i < G_N_ELEMENTS(own_files); i++)
        if (own_files[i].is_listed)
            add_name(names, own_files[i].name, ENTRY_FILE);
    if (folder.is_top)
        add_name(names, DESCRIPTION_NAME, ENTRY_FILE);
    if (folder.loader_name)
        add_name(names, folder.loader_name, ENTRY_FILE);
    for (guint i = 0; i < folder.origins->len; i++)
        if (!list_origin(&folder, origin_at(&folder, i), names, error))
            return NULL;
    return listing_finish(g_steal_pointer(&names));
}
