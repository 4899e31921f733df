#include "format/modules/module.h"

#define REMEDY "; save its state_dict() instead"

/* These hooks change no key and no tensor. */
static const char *const harmless_hooks[] = {"SpectralNormStateDictHook", NULL};

static const char *const quantized_packages[] = {
    "torch.ao.nn.quantized",           "torch.nn.quantized",           "torch.ao.nn.sparse",
    "torch.ao.nn.intrinsic.quantized", "torch.nn.intrinsic.quantized", "bitsandbytes.",
};

static bool is_quantized(const Value *value)
{
    for (size_t i = 0; i < G_N_ELEMENTS(quantized_packages); i++)
        if (value_is_from(value, quantized_packages[i]))
            return true;
    return false;
}

static bool has_hooks(GraphSearch *search, const Value *hooks)
{
    for (size_t i = 0; i < value_count(hooks) && graph_search_spend(search, 1); i++)
        if (!g_strv_contains(harmless_hooks, value_maker_name(value_item(hooks, i))))
            return true;
    return false;
}

static const Value *dict_at(const Value *attributes, const char *key)
{
    const Value *items = value_items(value_get(attributes, key));
    return value_is(items, VALUE_DICT) ? items : NULL;
}

const char *module_open(GraphSearch *search, const Value *value, Module *module)
{
    const Value *attributes = graph_search_module_attributes(search, value);
    if (is_quantized(value))
        return "is a quantized module, whose weights lie outside its parameters" REMEDY;
    if (value_is_from(value, "__torch__"))
        return "is a TorchScript module, whose weights only its own code can name" REMEDY;
    /* Each look-up below costs as much as the one that found the attributes. */
    graph_search_spend(search, 6 * value_count(attributes));
    *module = (Module){dict_at(attributes, "_parameters"), dict_at(attributes, "_buffers"),
                       dict_at(attributes, "_modules"),
                       value_get(attributes, "_non_persistent_buffers_set")};
    if (!module->parameters || !module->buffers || !module->children)
        return "is a module that pickles itself in a way of its own" REMEDY;
    if (has_hooks(search, value_get(attributes, "_state_dict_hooks")) ||
        has_hooks(search, value_get(attributes, "_state_dict_pre_hooks")))
        return "has a state-dict hook, which may rename or change its weights" REMEDY;
    /* Before protocol 4, a set is a call of set() on a list. */
    if (value_is(module->non_persistent, VALUE_OBJECT))
        module->non_persistent = value_item(module->non_persistent->object->args, 0);
    return NULL;
}

bool module_buffer_is_saved(GraphSearch *search, const Module *module, const Value *name)
{
    const Value *names = module->non_persistent;
    bool has_items =
        value_is(names, VALUE_SET) || value_is(names, VALUE_LIST) || value_is(names, VALUE_TUPLE);
    for (size_t i = 0; has_items && i < names->count && graph_search_spend(search, 1); i++)
        if (g_strcmp0(value_text(names->items[i]), value_text(name)) == 0)
            return false;
    return true;
}
