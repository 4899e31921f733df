#include "shards/deepspeed/experts.h"

#include "shards/deepspeed/layer_files.h"
#include "shards/masters.h"

#include <inttypes.h>

#define EXPERTS "deepspeed_moe.experts.deepspeed_experts."

struct Experts {
    const ZeroFiles *files;
    Value *module;
    GHashTable *stored; /* An expert's parameter, by its name. */
    GHashTable *counts; /* Of a layer's experts, by the name up to their number. */
};

/* `layer` is the start of the files' names. */
static bool check_layer(const ZeroFiles *files, const char *layer, const Value *count,
                        GError **error)
{
    uint64_t experts = 0;
    value_size(count, &experts);
    /* However large the numbers, this ends at the first file that is not there. */
    for (uint64_t slice = 0; slice < files->slices && experts > 0; slice++) {
        for (uint64_t expert = 0; expert < experts; expert++) {
            g_autofree char *name = g_strdup_printf(
                "%sexpert_%" PRIu64 "_mp_rank_%02" PRIu64 "_model_states.pt", layer, expert, slice);
            if (!zero_files_find(files, name, error))
                return false;
        }
    }
    return true;
}

bool experts_check(const ZeroFiles *files, GError **error)
{
    /* With AutoEP at stage 3 they have no files, and a pipeline's stages each count their own. */
    if (files->counts[ZERO_RANK_MODEL] > 0 || files->is_pipeline || files->is_universal)
        return true;
    const Value *counts = value_get(state_root(files->model), "num_experts");
    for (size_t i = 0; i < value_count(counts); i++) {
        g_autofree char *layer = g_strdup_printf("layer_%zu_", i);
        if (!check_layer(files, layer, value_item(counts, i), error))
            return false;
    }
    /* Early releases have one number, and one file for that expert of every layer. */
    return check_layer(files, "", counts, error);
}

/* The name up to its expert's number, to be freed; NULL if it is no expert's. */
static char *split_name(const char *name, uint64_t *number, char **rest)
{
    const char *digits = name ? strstr(name, EXPERTS) : NULL;
    if (!digits || !g_ascii_isdigit(digits[strlen(EXPERTS)]))
        return NULL;
    digits += strlen(EXPERTS);
    *number = g_ascii_strtoull(digits, rest, 10);
    return *number < LIMIT_TENSORS ? g_strndup(name, (size_t)(digits - name)) : NULL;
}

static void count_experts(Experts *experts)
{
    for (size_t i = 0; i < value_count(experts->module); i++) {
        const char *name = value_text(value_key(experts->module, i));
        uint64_t number = 0;
        char *layer = split_name(name, &number, NULL);
        if (!layer)
            continue;
        size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(experts->counts, layer));
        g_hash_table_insert(experts->counts, layer, GSIZE_TO_POINTER(MAX(count, number + 1)));
        g_hash_table_insert(experts->stored, (char *)name, (void *)value_item(experts->module, i));
    }
}

Experts *experts_read(const ZeroFiles *files, const Value *module, Graph *graph, GError **error)
{
    g_autoptr(Experts) experts = g_new(Experts, 1);
    *experts = (Experts){.files = files,
                         .module = graph_value(graph, VALUE_DICT),
                         .stored = g_hash_table_new(g_str_hash, g_str_equal),
                         .counts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    for (size_t i = 0; i < value_count(module); i++)
        graph_put(graph, experts->module, value_key(module, i), value_item(module, i));
    g_autoptr(GPtrArray) entries = g_ptr_array_new();
    for (guint i = 0; i < files->entries->len; i++)
        if (zero_is_expert_file(files->entries->pdata[i]))
            g_ptr_array_add(entries, files->entries->pdata[i]);
    if (!layer_files_read(files, entries, experts->module, graph, error))
        return NULL;
    count_experts(experts);
    return g_steal_pointer(&experts);
}

void experts_free(Experts *experts)
{
    g_hash_table_unref(experts->stored);
    g_hash_table_unref(experts->counts);
    g_free(experts);
}

const Value *experts_module(const Experts *experts)
{
    return experts->module;
}

const Value *experts_global_name(const Experts *experts, const Value *local, uint64_t rank,
                                 uint64_t ranks, Graph *graph)
{
    uint64_t number = 0;
    char *rest = NULL;
    g_autofree char *layer = split_name(value_text(local), &number, &rest);
    size_t count = layer ? GPOINTER_TO_SIZE(g_hash_table_lookup(experts->counts, layer)) : 0;
    if (count % ranks != 0 || number >= count / ranks)
        return NULL;
    g_autofree char *name =
        g_strdup_printf("%s%" PRIu64 "%s", layer, rank * (count / ranks) + number, rest);
    return g_hash_table_contains(experts->stored, name) ? graph_text(graph, name) : NULL;
}

/* The order of the ranks is a setting, and the model file may have only the path of the settings.
 */
bool experts_verify(const Experts *experts, const Value *merged, GError **error)
{
    if (value_items(value_get(state_root(experts->files->model), "ds_config")))
        return true;
    g_autoptr(GArray) pairs = g_array_new(false, false, sizeof(MasterPair));
    for (size_t i = 0; i < value_count(merged); i++) {
        const char *name = value_key(merged, i)->text;
        MasterPair pair = {name, value_sound_tensor(value_item(merged, i)),
                           value_sound_tensor(g_hash_table_lookup(experts->stored, name))};
        if (pair.master && pair.weight && tensor_same_shape(pair.master, pair.weight))
            g_array_append_val(pairs, pair);
    }
    const char *wrong = NULL;
    return masters_verify(pairs, &wrong, error) &&
           (!wrong ||
            fail(error, CKPT_ERROR_UNSUPPORTED,
                 "%s: this expert parallel checkpoint cannot be merged, as '%s' is not on "
                 "the usual ranks; if use_data_before_expert_parallelism is set, give "
                 "DeepSpeed its configuration as a dict, so that it is saved",
                 experts->files->dir->name, wrong));
}
