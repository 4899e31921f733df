#include "view/hf_names.h"

#include "transformers/transformers.h"
#include "view/side_files.h"

#define CONFIG "config.json"

/* Megatron-LM has its settings among the saved values instead, as `args`. */
static const struct {
    const char *folder, *name, *section;
} settings_files[] = {
    {"context", "model.yaml", "config"},        /* NeMo 2 */
    {"", "run_config.yaml", "model"},           /* Megatron-Bridge */
    {"actor", "transformer_config.json", NULL}, /* verl */
    {"", "transformer_config.json", NULL},
};

static const Entry *find_file(const Subdir *folder, const char *name)
{
    const Entry *entry = folder ? listing_find(folder->listing, name) : NULL;
    return entry && entry->kind == ENTRY_FILE ? entry : NULL;
}

const Subdir *hf_names_folder(const ViewSpec *spec, const Checkpoint *checkpoint)
{
    const Layout *layout = checkpoint->layout;
    const Subdir *folders[] = {layout ? layout->huggingface : NULL,
                               layout ? layout_top(layout) : NULL, spec->config_folder};
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++)
        if (find_file(folders[i], CONFIG))
            return folders[i];
    return NULL;
}

/* True with NULL if the checkpoint has no such file. */
static bool open_settings(const Checkpoint *checkpoint, size_t row, Blob **file, GError **error)
{
    Subdir folder = {0};
    g_autoptr(GError) failure = NULL;
    if (!side_open_folder(checkpoint, settings_files[row].folder, &folder, &failure))
        return error_is(failure, CKPT_ERROR_ABSENT) || error_propagate(error, &failure);
    const Entry *entry = find_file(&folder, settings_files[row].name);
    *file = entry ? dir_open_blob(folder.dir, entry, error) : NULL;
    side_clear_folder(&folder);
    return *file || !entry;
}

bool hf_names_append_version(const ViewSpec *spec, const Checkpoint *checkpoint, GString *version,
                             GError **error)
{
    const Subdir *folder = hf_names_folder(spec, checkpoint);
    text_append_field(version, folder ? folder->dir->id : NULL);
    text_append_field(version, folder ? folder->listing->digest : NULL);
    for (size_t row = 0; row < G_N_ELEMENTS(settings_files); row++) {
        g_autoptr(Blob) file = NULL;
        if (!open_settings(checkpoint, row, &file, error))
            return false;
        text_append_field(version, file ? file->id : NULL);
    }
    return true;
}

static Settings *read_settings(const Checkpoint *checkpoint, const State *state, GError **error)
{
    g_autoptr(Settings) settings = settings_new(checkpoint->address);
    settings_add_value(settings, value_get(state_root(state), "args"));
    for (size_t row = 0; row < G_N_ELEMENTS(settings_files); row++) {
        g_autoptr(Blob) file = NULL;
        if (!open_settings(checkpoint, row, &file, error) ||
            (file && !settings_add_file(settings, file, settings_files[row].section, error)))
            return NULL;
    }
    return g_steal_pointer(&settings);
}

static Settings *read_config(const Subdir *folder, GError **error)
{
    g_autoptr(Blob) file = dir_open_blob(folder->dir, find_file(folder, CONFIG), error);
    g_autoptr(Settings) config = file ? settings_new(file->name) : NULL;
    return config && settings_add_file(config, file, NULL, error) ? g_steal_pointer(&config) : NULL;
}

bool hf_names_apply(const ViewSpec *spec, const Checkpoint *checkpoint, Model *model,
                    GError **error)
{
    if (!transformers_can_rename(model->weights))
        return fail(error, CKPT_ERROR_ABSENT, "%s: %s is not a Megatron language model", spec->name,
                    checkpoint->name);
    const Subdir *folder = hf_names_folder(spec, checkpoint);
    if (!folder && spec->config_folder)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: has no " CONFIG "; name a transformers model's folder with --base",
                    spec->config_folder->dir->name);
    g_autoptr(Settings) settings = read_settings(checkpoint, model->weights->state, error);
    g_autoptr(Settings) config = settings && folder ? read_config(folder, error) : NULL;
    Weights *renamed = settings && (config || !folder)
                           ? transformers_rename(model->weights, settings, config, error)
                           : NULL;
    if (!renamed)
        return false;
    /* The rest of the checkpoint is Megatron's, and would not fit these names. */
    model_clear(model);
    model->weights = renamed;
    return true;
}
