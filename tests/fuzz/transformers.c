/* hf/: Megatron's weights and arguments in model.pt, NeMo's model.yaml, and a config.json. */
#include "fuzz.h"

#include "checkpoint/conventions.h"
#include "transformers/transformers.h"

static Blob *open_file(Dir *dir, const char *name)
{
    g_autoptr(Listing) listing = dir_list(dir, NULL);
    const Entry *entry = listing_find(listing, name);
    return entry && entry->kind == ENTRY_FILE ? dir_open_blob(dir, entry, NULL) : NULL;
}

static bool add_file(Settings *settings, Dir *dir, const char *name, const char *section)
{
    GError *error = NULL;
    g_autoptr(Blob) file = open_file(dir, name);
    return file && fuzz_judge(settings_add_file(settings, file, section, &error), &error);
}

void fuzz_transformers(GBytes *input)
{
    GError *error = NULL;
    g_autoptr(Dir) dir = bundle_open(input);
    g_autoptr(Settings) settings = settings_new("settings");
    g_autoptr(Settings) config = settings_new("config");
    add_file(settings, dir, "model.yaml", "config");
    bool has_config = add_file(config, dir, "config.json", NULL);
    g_autoptr(Blob) file = open_file(dir, "model.pt");
    g_autoptr(State) state = file ? state_open_file(file, &error) : NULL;
    if (!file || !fuzz_judge(state, &error))
        return;
    settings_add_value(settings, value_get(state_root(state), "args"));
    WeightsQuery query = {.known = weights_keys, .option = "--key"};
    g_autoptr(Weights) weights = weights_find(state, &query, &error);
    if (!fuzz_judge(weights, &error) || !transformers_can_rename(weights))
        return;
    g_autoptr(Weights) renamed =
        transformers_rename(weights, settings, has_config ? config : NULL, &error);
    if (!fuzz_judge(renamed, &error))
        return;
    for (guint i = 0; i < MIN(renamed->items->len, 16); i++) {
        const Tensor *tensor = weights_at(renamed, i)->tensor;
        require(tensor->storage->size == tensor_count(tensor) * dtype_info(tensor->dtype)->size);
        if (tensor_count(tensor) <= FUZZ_SMALL)
            fuzz_sample(tensor->storage->bytes);
    }
}
