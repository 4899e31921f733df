#include "shards/deepspeed/pipeline.h"

#include "shards/deepspeed/layer_files.h"

#include <inttypes.h>

#define TIED "tied_modules."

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
    if (files->is_universal && !files->has_layer_files)
        return true;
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

/* Whether `universal` has "N.K" under that name, or as "tied_modules.ANY.K". */
static bool is_converted(const Value *universal, const char *name)
{
    for (size_t i = 0; i < value_count(universal); i++) {
        const char *other = value_key(universal, i)->text;
        if (g_str_equal(other, name) ||
            (g_str_has_prefix(other, TIED) && g_str_has_suffix(other, strchr(name, '.'))))
            return true;
    }
    return false;
}

/* The layers' slices cannot be joined, but they show what the converter left out. */
static bool check_converted(const ZeroFiles *files, const Value *slices, const Value *universal,
                            GError **error)
{
    for (size_t i = 0; i < value_count(slices); i++) {
        const char *name = value_key(slices, i)->text;
        if (value_tensor(value_item(slices, i)) && !g_str_has_suffix(name, "_extra_state") &&
            !is_converted(universal, name))
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: this universal checkpoint has '%s' only in its layer's slices, and "
                        "nothing records how those are cut; convert it with the trainer's own tool",
                        files->dir->name, name);
    }
    return true;
}

const Value *pipeline_read_layers(const ZeroFiles *files, const Value *universal, Graph *graph,
                                  GError **error)
{
    /* Only those that are left beside a universal checkpoint may be slices. */
    bool is_cut = files->layer_slices > 1;
    g_autoptr(GPtrArray) layers = g_ptr_array_new();
    for (guint i = 0; i < files->entries->len; i++) {
        const Entry *entry = files->entries->pdata[i];
        if (zero_layer_number(entry) >= 0 && (!is_cut || strstr(entry->name, "-model_00-")))
            g_ptr_array_add(layers, (void *)entry);
    }
    g_ptr_array_sort(layers, compare_layers);
    Value *module = graph_value(graph, VALUE_DICT);
    if (!layer_files_read(files, layers, module, graph, error) ||
        (is_cut && !check_converted(files, module, universal, error)))
        return NULL;
    return is_cut ? graph_value(graph, VALUE_DICT) : module;
}

bool pipeline_check_untied(const ZeroFiles *files, const Value *merged, GError **error)
{
    for (size_t i = 0; i < value_count(merged); i++) {
        if (g_str_has_prefix(value_key(merged, i)->text, TIED))
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: this pipeline parallel checkpoint cannot be merged, as it does not "
                        "record which layers are tied to '%s'; convert it with ds_to_universal.py, "
                        "whose result can be",
                        files->dir->name, value_key(merged, i)->text);
    }
    return true;
}
