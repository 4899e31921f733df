#include "adapter/adapter.h"

#include "adapter/keys.h"
#include "base/text.h"

#include <math.h>

#define MAX_SETTINGS_BYTES ((size_t)4 << 20)

bool adapter_has_factors(const Weights *weights)
{
    WEIGHTS_FOR_EACH (weight, weights)
        if (key_is_factor(weight->name))
            return true;
    return false;
}

bool adapter_read_settings(Adapter *adapter, Dir *dir, const Listing *listing,
                           const Value *metadata, GError **error)
{
    const Entry *entry = dir ? listing_find(listing, ADAPTER_CONFIG) : NULL;
    const Value *header = value_get(metadata, ADAPTER_HEADER);
    if (entry && entry->kind == ENTRY_FILE) {
        g_autoptr(Blob) file = dir_open_blob(dir, entry, error);
        adapter->settings = file ? json_read(file, MAX_SETTINGS_BYTES, error) : NULL;
    } else if (header) {
        g_autofree char *name = g_strdup_printf("%s: its " ADAPTER_HEADER, adapter->name);
        adapter->settings = json_parse(name, header->text, header->count, error);
        adapter->is_in_header = true;
    } else {
        return true;
    }
    return adapter->settings != NULL;
}

/* What one model saved by itself has no parts, in its names or in its settings. */
size_t adapter_part_length(const Adapter *adapter, const char *name)
{
    static Pattern part = {.source = "^(?:unet|transformer|text_encoder|controlnet)(?:_\\d)?\\."};
    bool has_parts = adapter->settings
                         ? adapter->is_in_header && !json_object_object_get(adapter->settings, "r")
                         : pattern_matches(&part, name);
    const char *dot = has_parts ? strchr(name, '.') : NULL;
    return dot ? (size_t)(dot + 1 - name) : 0;
}

json_object *adapter_setting(const Adapter *adapter, const char *module, const char *key)
{
    int part = (int)adapter_part_length(adapter, module);
    g_autofree char *name = g_strdup_printf("%.*s%s", part, module, key);
    return adapter->settings ? json_object_object_get(adapter->settings, name) : NULL;
}

/* Without the part of the pipeline. */
static const char *bare_key(const Adapter *adapter, const char *key)
{
    return key + adapter_part_length(adapter, key);
}

static bool is_set(json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_object:
        return json_object_object_length(value) > 0;
    case json_type_array:
        return json_object_array_length(value) > 0;
    default:
        return json_object_get_boolean(value);
    }
}

static bool is_one_of(json_object *value, const char *const *words)
{
    return json_object_is_type(value, json_type_string) &&
           g_strv_contains(words, json_object_get_string(value));
}

/* Each release of PEFT adds variants, so a setting that is not known here is refused if it is on.
 */
static bool is_supported(const char *key, json_object *value, bool is_for_mean)
{
    static const char *const known[] = {"alpha_pattern",
                                        "auto_mapping",
                                        "base_model_name_or_path",
                                        "bias",
                                        "ensure_weight_tying",
                                        "eva_config",
                                        "exclude_modules",
                                        "fan_in_fan_out",
                                        "inference_mode",
                                        "layers_pattern",
                                        "layers_to_transform",
                                        "lora_alpha",
                                        "lora_bias",
                                        "lora_dropout",
                                        "megatron_core",
                                        "merge_weights",
                                        "modules_to_save",
                                        "peft_version",
                                        "qalora_group_size",
                                        "r",
                                        "rank_pattern",
                                        "revision",
                                        "runtime_config",
                                        "target_modules",
                                        "task_type",
                                        "use_rslora",
                                        NULL};
    static const char *const for_mean[] = {"layer_replication", "trainable_token_indices", NULL};
    static const char *const for_merge[] = {"use_dora", NULL};
    /* The others, such as PiSSA, take the first factors out of the base. */
    static const char *const starts[] = {"gaussian", "orthogonal", "mica", "nora", "eva", NULL};
    if (g_str_equal(key, "peft_type"))
        return is_one_of(value, (const char *const[]){"LORA", NULL});
    if (g_str_equal(key, "init_lora_weights"))
        return !json_object_is_type(value, json_type_string) || is_one_of(value, starts);
    return !is_set(value) || g_strv_contains(known, key) ||
           g_strv_contains(is_for_mean ? for_mean : for_merge, key);
}

static bool check_setting(const Adapter *adapter, const char *key, json_object *value,
                          bool is_for_mean, GError **error)
{
    return is_supported(bare_key(adapter, key), value, is_for_mean) ||
           fail(error, CKPT_ERROR_UNSUPPORTED, "%s sets %s to %.80s", adapter->name, key,
                json_object_to_json_string(value));
}

bool adapter_check_settings(const Adapter *adapter, bool is_for_mean, GError **error)
{
    if (!adapter->settings)
        return true;
    /* The method says more than any of its settings. */
    json_object *method = json_object_object_get(adapter->settings, "peft_type");
    if (method && !check_setting(adapter, "peft_type", method, is_for_mean, error))
        return false;
    json_object_object_foreach (adapter->settings, key, value)
        if (!check_setting(adapter, key, value, is_for_mean, error))
            return false;
    return true;
}

bool adapter_is_nonlinear(const Adapter *adapter)
{
    static const char *const linear[] = {
        "IA3", "LN_TUNING", "PROMPT_TUNING", "P_TUNING", "PREFIX_TUNING", "TRAINABLE_TOKENS", NULL};
    json_object *method = json_member(adapter->settings, "peft_type", json_type_string);
    return adapter_has_factors(adapter->weights) || (method && !is_one_of(method, linear));
}

/* A number, or each value of a pattern. Whole numbers stay whole if they can. */
static json_object *scaled(json_object *value, double factor)
{
    if (json_object_is_type(value, json_type_object)) {
        json_object *copy = json_object_new_object();
        json_object_object_foreach (value, key, item)
            json_object_object_add(copy, key, scaled(item, factor));
        return copy;
    }
    bool is_int = json_object_is_type(value, json_type_int);
    if (!is_int && !json_object_is_type(value, json_type_double))
        return json_object_get(value);
    double product = json_object_get_double(value) * factor;
    return is_int && fabs(product) < 1e15 && product == floor(product)
               ? json_object_new_int64((int64_t)product)
               : json_object_new_double(product);
}

/* The scale is alpha / r, so it falls by itself. Under rsLoRA it is alpha / sqrt(r). */
json_object *adapter_scale_settings(const Adapter *adapter, size_t count)
{
    json_object *copy = json_object_new_object();
    json_object_object_foreach (adapter->settings, key, value) {
        const char *bare = bare_key(adapter, key);
        bool is_rank = g_str_equal(bare, "r") || g_str_equal(bare, "rank_pattern");
        bool is_alpha = g_str_equal(bare, "lora_alpha") || g_str_equal(bare, "alpha_pattern");
        bool by_root = is_alpha && is_set(adapter_setting(adapter, key, "use_rslora"));
        json_object_object_add(copy, key,
                               is_rank   ? scaled(value, (double)count)
                               : by_root ? scaled(value, 1 / sqrt((double)count))
                                         : json_object_get(value));
    }
    return copy;
}
