#include "shards/deepspeed/pipeline.h"

#include "shards/deepspeed/parts.h"

#include <inttypes.h>

size_t pipeline_count_layers(const Listing *listing)
{
    size_t count = 0;
    for (const Entry *entry = listing->entries; entry < listing->entries + listing->count;
         entry++) {
        if (strstr(entry->name, "zero_pp_rank_"))
            return 0;
        count += zero_layer_number(entry) >= 0;
    }
    return count;
}

static bool check_layer(const ZeroFiles *files, uint64_t layer, GError **error)
{
    for (uint64_t slice = 0; slice < MAX(files->layer_slices, 1); slice++) {
        g_autofree char *cut = g_strdup_printf("-model_%02" PRIu64, slice);
        g_autofree char *name = g_strdup_printf("layer_%02" PRIu64 "%s-model_states.pt", layer,
                                                files->layer_slices ? cut : "");
        if (!zero_files_find(files, name, error))
            return false;
    }
    return true;
}

/* `names` is a list of names, or a dict by them. */
static bool check_named_layers(const ZeroFiles *files, const Value *names, GHashTable *checked,
                               GError **error)
{
    if (!g_hash_table_add(checked, (void *)names))
        return true;
    for (size_t i = 0; i < value_count(names); i++) {
        const char *name =
            value_text(value_key(names, i) ? value_key(names, i) : value_item(names, i));
        char *end = NULL;
        uint64_t layer = name && g_ascii_isdigit(*name) ? g_ascii_strtoull(name, &end, 10) : 0;
        if (end && *end == '.' && !check_layer(files, layer, error))
            return false;
    }
    return true;
}

static bool check_stage(const ZeroFiles *files, GError **error)
{
    const Value *root = state_root(files->model), *groups = value_get(root, "param_shapes");
    g_autoptr(GHashTable) checked = g_hash_table_new(NULL, NULL);
    bool ok = check_named_layers(files, value_get(root, "buffer_names"), checked, error);
    for (size_t i = 0; ok && i < zero_group_count(groups); i++)
        ok = check_named_layers(files, zero_group_at(groups, i), checked, error);
    return ok;
}

bool pipeline_check(ZeroFiles *files, GError **error)
{
    bool ok = true;
    for (uint64_t stage = 0; ok && stage < files->slices; stage++)
        ok = zero_files_select(files, stage, error) && check_stage(files, error);
    for (guint i = 0; ok && i < files->entries->len; i++) {
        int64_t layer = zero_layer_number(files->entries->pdata[i]);
        ok = layer < 0 || check_layer(files, (uint64_t)layer, error);
    }
    return ok && (files->has_layer_files || check_layer(files, 0, error));
}

static int compare_layers(const void *a, const void *b)
{
    return (int)(zero_layer_number(*(Entry *const *)a) - zero_layer_number(*(Entry *const *)b));
}

const Value *pipeline_read_layers(const ZeroFiles *files, Graph *graph, GError **error)
{
    g_autoptr(GPtrArray) layers = g_ptr_array_new();
    /* Those that are left beside a universal checkpoint may be slices. */
    for (guint i = 0; i < files->entries->len && files->layer_slices <= 1; i++)
        if (zero_layer_number(files->entries->pdata[i]) >= 0)
            g_ptr_array_add(layers, files->entries->pdata[i]);
    g_ptr_array_sort(layers, compare_layers);
    Value *module = graph_value(graph, VALUE_DICT);
    return parts_read(files, layers, module, graph, error) ? module : NULL;
}

bool pipeline_check_untied(const ZeroFiles *files, const Value *merged, GError **error)
{
    for (size_t i = 0; i < value_count(merged); i++) {
        if (g_str_has_prefix(value_key(merged, i)->text, "tied_modules."))
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: this pipeline parallel checkpoint cannot be merged, as it does not "
                        "record which layers are tied to '%s'; convert it with ds_to_universal.py, "
                        "whose result can be",
                        files->dir->name, value_key(merged, i)->text);
    }
    return true;
}
