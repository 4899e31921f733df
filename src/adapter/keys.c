#include "adapter/keys.h"

#include "base/text.h"
#include "tensor/limits.h"

typedef struct {
    const char *suffix;
    KeyKind kind;
    bool is_embedding, is_kohya;
} Spelling;

static const Spelling spellings[] = {
    /* PEFT, and diffusers */
    {".lora_A.weight", .kind = KEY_A},
    {".lora_B.weight", .kind = KEY_B},
    {".lora_embedding_A", KEY_A, .is_embedding = true},
    {".lora_embedding_B", KEY_B, .is_embedding = true},
    {".lora_B.bias", .kind = KEY_B_BIAS},
    {".lora_magnitude_vector", .kind = KEY_MAGNITUDE},
    {".lora_magnitude_vector.weight", .kind = KEY_MAGNITUDE},
    /* Older diffusers */
    {".lora.down.weight", .kind = KEY_A},
    {".lora.up.weight", .kind = KEY_B},
    {"_lora.down.weight", .kind = KEY_A},
    {"_lora.up.weight", .kind = KEY_B},
    {".lora_linear_layer.down.weight", .kind = KEY_A},
    {".lora_linear_layer.up.weight", .kind = KEY_B},
    /* kohya */
    {".lora_down.weight", KEY_A, .is_kohya = true},
    {".lora_up.weight", KEY_B, .is_kohya = true},
    {".dora_scale", .kind = KEY_MAGNITUDE},
    {".alpha", .kind = KEY_ALPHA},
};

static const Spelling *find_spelling(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(spellings); i++)
        if (g_str_has_suffix(name, spellings[i].suffix))
            return &spellings[i];
    return NULL;
}

bool key_is_factor(const char *name)
{
    static Pattern factor = {.source = "(?:^|\\.)(?:lora_(?:[abe]|down|up|mid|embedding_[ab])|(?:"
                                       "hada|lokr)_[wt]\\w+)(?:\\.|$)|"
                                       "lora(?:_linear_layer)?\\.(?:down|up)\\."};
    return (strstr(name, "lora") || strstr(name, "hada_") || strstr(name, "lokr_")) &&
           pattern_matches(&factor, name);
}

static void module_free(void *data)
{
    g_free(((AdaptedModule *)data)->name);
    g_free(data);
}

static bool is_matrix(const Tensor *tensor)
{
    return tensor->rank >= 2 && tensor_count(tensor) > 0 &&
           dtype_info(tensor->dtype)->class == DTYPE_REAL;
}

static bool check_module(const AdaptedModule *module, GError **error)
{
    if (!module->parts[KEY_A] || !module->parts[KEY_B])
        return fail(error, CKPT_ERROR_UNSUPPORTED, "'%s' has only one of its two factors",
                    module->name);
    const Tensor *a = module->parts[KEY_A]->tensor, *b = module->parts[KEY_B]->tensor;
    if (is_matrix(a) && is_matrix(b) && b->shape[1] == a->shape[0] &&
        tensor_count(b) == b->shape[0] * b->shape[1]) {
        uint64_t side = MAX(b->shape[0], tensor_count(a) / a->shape[0]);
        return (side <= LIMIT_MATRIX_SIDE && a->shape[0] <= LIMIT_ADAPTER_RANK) ||
               fail(error, CKPT_ERROR_LIMIT,
                    "'%s' is past the limit of rank %d, or %d rows or columns", module->name,
                    LIMIT_ADAPTER_RANK, LIMIT_MATRIX_SIDE);
    }
    g_autofree char *a_shape = tensor_shape_text(a), *b_shape = tensor_shape_text(b);
    return fail(error, CKPT_ERROR_UNSUPPORTED,
                "the factors of '%s', %s and %s, do not fit each other", module->name, a_shape,
                b_shape);
}

static bool add_key(AdapterKeys *keys, GHashTable *by_name, const Weight *weight,
                    const Spelling *spelling, GError **error)
{
    if (!spelling && key_is_factor(weight->name))
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "'%s' is not a LoRA factor as PEFT, diffusers or kohya save it", weight->name);
    g_autofree char *name =
        spelling ? g_strndup(weight->name, strlen(weight->name) - strlen(spelling->suffix)) : NULL;
    AdaptedModule *module = name ? g_hash_table_lookup(by_name, name) : NULL;
    if (!module && (!spelling || spelling->kind == KEY_ALPHA)) {
        g_ptr_array_add(keys->plain, (void *)weight);
        return true;
    }
    if (!module) {
        module = g_new0(AdaptedModule, 1);
        module->name = g_steal_pointer(&name);
        g_hash_table_insert(by_name, module->name, module);
        g_ptr_array_add(keys->modules, module);
    }
    if (module->parts[spelling->kind])
        return fail(error, CKPT_ERROR_UNSUPPORTED, "'%s' and '%s' are the same factor",
                    weight->name, module->parts[spelling->kind]->name);
    module->parts[spelling->kind] = weight;
    module->is_embedding |= spelling->is_embedding;
    module->is_kohya |= spelling->is_kohya;
    return true;
}

bool adapter_keys_read(AdapterKeys *keys, const Weights *weights, GError **error)
{
    *keys = (AdapterKeys){g_ptr_array_new_with_free_func(module_free), g_ptr_array_new()};
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    /* An alpha is an adapter's only beside factors, so those come first. */
    for (int alphas = 0; alphas < 2; alphas++) {
        WEIGHTS_FOR_EACH (weight, weights) {
            const Spelling *spelling = find_spelling(weight->name);
            if ((spelling && spelling->kind == KEY_ALPHA) == alphas &&
                !add_key(keys, by_name, weight, spelling, error))
                return false;
        }
    }
    for (guint i = 0; i < keys->modules->len; i++)
        if (!check_module(keys->modules->pdata[i], error))
            return false;
    return true;
}

void adapter_keys_clear(AdapterKeys *keys)
{
    g_clear_pointer(&keys->modules, g_ptr_array_unref);
    g_clear_pointer(&keys->plain, g_ptr_array_unref);
}
