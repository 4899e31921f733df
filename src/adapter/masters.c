/*
 * DeepSpeed saves the names of the running model, which hold the adapter's own:
 * `M.lora_A.default.weight`, `M.modules_to_save.default.weight`. PEFT's files drop that, and
 * from_pretrained() loads nothing else.
 */
#include "adapter/adapter.h"

static char *saved_name(const char *running, const char *adapter)
{
    g_autofree char *plain = weights_unwrap_name(running);
    g_auto(GStrv) parts = g_strsplit(plain, ".", -1);
    GString *name = g_string_new(NULL);
    for (char **part = parts; *part; part++) {
        bool is_saved_module = g_str_equal(*part, "modules_to_save");
        bool is_named = (is_saved_module || g_str_has_prefix(*part, "lora_")) &&
                        g_strcmp0(part[1], adapter) == 0;
        if (!is_named || !is_saved_module)
            g_string_append_printf(name, "%s%s", name->len ? "." : "", *part);
        part += is_named;
    }
    if (g_str_has_suffix(name->str, ".lora_magnitude_vector.weight"))
        g_string_truncate(name, name->len - strlen(".weight"));
    return g_string_free(name, false);
}

static bool is_trained(const char *running, const Adapter *adapter)
{
    const char *biases = json_text(adapter->settings, "bias");
    if (strstr(running, ".lora_") || strstr(running, ".modules_to_save."))
        return true;
    return (g_strcmp0(biases, "all") == 0 && g_str_has_suffix(running, ".bias") &&
            !strstr(running, ".original_module.")) ||
           (g_strcmp0(biases, "lora_only") == 0 && g_str_has_suffix(running, ".base_layer.bias"));
}

Weights *adapter_from_masters(Weights *stored, State *masters, const char *name,
                              const Adapter *adapter, GError **error)
{
    const Value *module = value_get(state_root(masters), "module");
    g_autoptr(Weights) all = weights_new_at(masters, module, "module");
    g_autoptr(Weights) result = weights_derive(all);
    /* Not by weights_collect(): the frozen base may have been saved without its values. */
    for (size_t i = 0; i < value_count(module); i++) {
        const char *running = value_text(value_key(module, i));
        const Tensor *tensor = value_tensor(value_item(module, i));
        if (!running || !tensor || !g_utf8_validate(running, -1, NULL))
            continue;
        bool is_wanted = is_trained(running, adapter);
        if (is_wanted && tensor_unsupported_reason(tensor))
            return fail_null(error, CKPT_ERROR_UNSUPPORTED, "%s: '%s' %s", state_name(masters),
                             running, tensor_unsupported_reason(tensor));
        g_autofree char *saved = saved_name(running, name);
        if (!tensor_unsupported_reason(tensor) && (stored || is_wanted))
            weights_add(all, (Weight){saved, .tensor = tensor});
    }
    g_autoptr(GHashTable) by_name = weights_by_name(all);
    if (!stored) {
        WEIGHTS_FOR_EACH (weight, all)
            if (g_hash_table_remove(by_name, weight->name))
                weights_add(result, *weight);
        return result->items->len > 0
                   ? g_steal_pointer(&result)
                   : fail_null(error, CKPT_ERROR_UNSUPPORTED,
                               "%s: holds no adapter, and there is none beside it",
                               state_name(masters));
    }
    weights_keep(result, stored);
    WEIGHTS_FOR_EACH (weight, stored) {
        /* diffusers puts the part of the pipeline in front. */
        const char *rest = strchr(weight->name, '.');
        const Weight *master = g_hash_table_lookup(by_name, weight->name);
        master = master || !rest ? master : g_hash_table_lookup(by_name, rest + 1);
        bool fits = master && (tensor_count(weight->tensor) == 0 ||
                               tensor_same_shape(master->tensor, weight->tensor));
        weights_add(result,
                    (Weight){weight->name, .tensor = fits ? master->tensor : weight->tensor});
    }
    return g_steal_pointer(&result);
}
