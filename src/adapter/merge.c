/*
 * For a module M of the base, after `base_model.model.`:
 *
 *   M.lora_A.weight, M.lora_B.weight    W + sBA, transposed for GPT-2's Conv1D and for embeddings
 *   M.lora_B.bias                       bias + s times this
 *   M.lora_magnitude_vector             DoRA: the length of each output's weights after that
 *   M.base_layer.weight, any other      takes the place of the base's tensor first, or is new
 */
#include "adapter/merge.h"

#include "adapter/keys.h"
#include "base/text.h"
#include "tensor/limits.h"
#include "tensor/low_rank.h"
#include "tensor/ops.h"

#include <math.h>

#define PEFT_PREFIX "base_model.model."
#define MAX_PATTERN_MATCHES 4000000

typedef struct {
    const Adapter *adapter;
    const BaseModel *base;
    GHashTable *in_base;  /* A name to its Weight. */
    GHashTable *current;  /* A name of the base, or a new one, to the Tensor that it has by now. */
    GHashTable *patterns; /* A key of alpha_pattern to its GRegex. */
    size_t matches;
    Weights *changes; /* It may hold a name twice; `current` decides. */
} Fold;

static void fold_clear(Fold *fold)
{
    g_hash_table_unref(fold->in_base);
    g_hash_table_unref(fold->current);
    g_hash_table_unref(fold->patterns);
    weights_unref(fold->changes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fold, fold_clear)

static void change(Fold *fold, const char *name, const Tensor *tensor)
{
    name = weights_add(fold->changes, (Weight){name, .tensor = tensor});
    g_hash_table_insert(fold->current, (char *)name, (void *)tensor);
}

static const Tensor *current(const Fold *fold, const char *name)
{
    const Tensor *changed = g_hash_table_lookup(fold->current, name);
    const Weight *stored = g_hash_table_lookup(fold->in_base, name);
    return changed ? changed : stored ? stored->tensor : NULL;
}

/* The name as the model has it: without PEFT's wrappers, or diffusers' part of the pipeline. */
static const char *in_model(const Fold *fold, const char *name)
{
    if (g_str_has_prefix(name, PEFT_PREFIX))
        return name + strlen(PEFT_PREFIX);
    return name + adapter_part_length(fold->adapter, name);
}

static char *replaced(const char *text, const char *old, const char *new)
{
    GString *copy = g_string_new(text);
    g_string_replace(copy, old, new, 0);
    return g_string_free(copy, false);
}

/*
 * The published BERT has gamma and beta. A base that was saved without its head lacks the prefix of
 * a model that has one, and an adapter of a model without a head lacks that of its base.
 */
static char *find_name(const Fold *fold, const char *name)
{
    g_autofree char *gamma = replaced(name, "LayerNorm.weight", "LayerNorm.gamma");
    g_autofree char *old = replaced(gamma, "LayerNorm.bias", "LayerNorm.beta");
    const char *type = json_text(fold->base->config, "model_type");
    const char *prefixes[] = {"model", "transformer", type ? type : "model"};
    const char *spellings[] = {name, old};
    for (size_t way = 0; way < 2 + G_N_ELEMENTS(prefixes); way++) {
        for (size_t i = 0; i < G_N_ELEMENTS(spellings); i++) {
            const char *dot = strchr(spellings[i], '.');
            g_autofree char *tried = way >= 2
                                         ? g_strjoin(".", prefixes[way - 2], spellings[i], NULL)
                                         : g_strdup(way == 1 && dot ? dot + 1 : spellings[i]);
            if (current(fold, tried))
                return g_steal_pointer(&tried);
        }
    }
    return NULL;
}

static bool fail_unmatched(const Fold *fold, const char *name, GError **error)
{
    return fail(
        error, CKPT_ERROR_UNSUPPORTED,
        "%s adapts '%s', which %s does not have: it is another model, the weight is tied "
        "to another, or transformers renames it as it loads it; check --base, or merge with PEFT",
        fold->adapter->name, name, fold->base->name);
}

const Weight *base_find_embedding(const BaseModel *base)
{
    static Pattern embedding = {.source = "(?:^|\\.)(?:embed_tokens|wte|word_embeddings|embed_in|"
                                          "tok_embeddings|shared)\\.weight$"};
    static Pattern other = {.source = "\\.\\d+\\.|head|pos|wpe|^(?!.*\\.weight$)"};
    uint64_t tokens =
        json_object_get_uint64(json_member(base->config, "vocab_size", json_type_int));
    const Weight *by_size = NULL;
    WEIGHTS_FOR_EACH (weight, base->weights) {
        if (weight->tensor->rank != 2)
            continue;
        if (pattern_matches(&embedding, weight->name))
            return weight;
        if (!by_size && weight->tensor->shape[0] == tokens &&
            !pattern_matches(&other, weight->name))
            by_size = weight;
    }
    return by_size;
}

/* A new head lies at the top. A name inside a layer is one that transformers would have renamed. */
static bool may_be_new(const Fold *fold, const char *name, const Tensor *tensor)
{
    static Pattern in_layer = {.source = "\\.\\d+\\.[^.]+\\."};
    const Weight *embedding = base_find_embedding(fold->base);
    bool is_tied_head = embedding && (g_str_equal(name, HEAD_WEIGHT) ||
                                      tensor_same_shape(tensor, embedding->tensor));
    return !pattern_matches(&in_layer, name) && !strstr(name, "lora_") && !is_tied_head &&
           json_member(fold->adapter->settings, "modules_to_save", json_type_array);
}

static bool replace_tensor(Fold *fold, const Weight *weight, GError **error)
{
    /* bias="all" also saves the wrappers' own copies. */
    if (strstr(weight->name, ".original_module.") || strstr(weight->name, ".modules_to_save."))
        return true;
    g_autofree char *name = replaced(in_model(fold, weight->name), ".base_layer.", ".");
    g_autofree char *found = find_name(fold, name);
    if (!found && !may_be_new(fold, name, weight->tensor))
        return fail_unmatched(fold, name, error);
    change(fold, found ? found : name, weight->tensor);
    return true;
}

static bool pattern_applies(Fold *fold, const char *key, const char *module, bool *applies,
                            GError **error)
{
    GRegex *regex = g_hash_table_lookup(fold->patterns, key);
    if (!regex) {
        g_autofree char *source = g_strdup_printf("^(.*\\.)?(%s)$", key);
        regex = g_regex_new(source, 0, 0, NULL);
        if (regex)
            g_hash_table_insert(fold->patterns, (char *)key, regex);
    }
    g_autoptr(GError) failure = NULL;
    *applies = regex && g_regex_match_full(regex, module, -1, 0, 0, NULL, &failure);
    return (regex && !failure && ++fold->matches <= MAX_PATTERN_MATCHES) ||
           fail(error, CKPT_ERROR_UNSUPPORTED,
                "the alpha_pattern of %s cannot be matched, at '%.80s'; merge it with PEFT",
                fold->adapter->name, key);
}

static bool find_scale(Fold *fold, const AdaptedModule *module, double *scale, GError **error)
{
    const Adapter *adapter = fold->adapter;
    json_object *alpha = adapter_setting(adapter, module->name, "lora_alpha");
    json_object *patterns = adapter_setting(adapter, module->name, "alpha_pattern");
    if (json_object_is_type(patterns, json_type_object)) {
        json_object_object_foreach (patterns, key, value) {
            bool applies;
            if (!pattern_applies(fold, key, in_model(fold, module->name), &applies, error))
                return false;
            if (applies) {
                alpha = value;
                break;
            }
        }
    }
    double rank = (double)module->parts[KEY_A]->tensor->shape[0];
    bool by_root = json_object_get_boolean(adapter_setting(adapter, module->name, "use_rslora"));
    *scale = alpha ? json_object_get_double(alpha) / (by_root ? sqrt(rank) : rank) : 1;
    /* diffusers takes alpha to be the rank where it has recorded none. */
    bool is_number =
        json_object_is_type(alpha, json_type_int) || json_object_is_type(alpha, json_type_double);
    return (alpha ? is_number && isfinite(*scale) : !adapter->settings || adapter->is_in_header) ||
           fail(error, CKPT_ERROR_FORMAT,
                "%s has no number as the alpha of '%s'; correct its " ADAPTER_CONFIG, adapter->name,
                module->name);
}

/* PEFT sets fan_in_fan_out anew at each layer and saves the last value, so shapes come first. */
static bool is_transposed(const Fold *fold, const AdaptedModule *module, const Tensor *weight)
{
    static Pattern conv1d = {.source = "(?:^|\\.)(?:c_attn|q_attn|c_proj|c_fc)$"};
    static const char *const types[] = {"gpt2", "openai-gpt", "imagegpt", "decision_transformer",
                                        NULL};
    const char *type = json_text(fold->base->config, "model_type");
    if (module->is_embedding || weight->rank != 2)
        return module->is_embedding;
    if (weight->shape[0] != weight->shape[1])
        return weight->shape[0] != module->parts[KEY_B]->tensor->shape[0];
    if (type && g_strv_contains(types, type))
        return pattern_matches(&conv1d, module->name);
    return json_object_get_boolean(adapter_setting(fold->adapter, module->name, "fan_in_fan_out"));
}

static bool is_real(const Tensor *tensor)
{
    return dtype_info(tensor->dtype)->class == DTYPE_REAL && dtype_info(tensor->dtype)->size > 1;
}

static bool fits(const LowRank *update)
{
    const Tensor *weight = update->weight, *a = update->a;
    uint64_t out = update->b->shape[0], shape[LIMIT_RANK] = {0};
    memcpy(shape, a->shape, a->rank * sizeof *shape);
    shape[0] = update->is_transposed ? a->shape[1] : out;
    shape[1] = update->is_transposed ? out : a->shape[1];
    return is_real(weight) && (a->rank == 2 || !update->is_transposed) &&
           tensor_same_shape(weight, &(Tensor){.rank = a->rank, .shape = shape}) &&
           (!update->magnitude ||
            (is_real(update->magnitude) && tensor_count(update->magnitude) == out));
}

static bool fail_misfit(const Fold *fold, const char *name, const Tensor *own,
                        const char *other_name, const Tensor *other, GError **error)
{
    g_autofree char *shape = tensor_shape_text(own), *other_shape = tensor_shape_text(other);
    return fail(
        error, CKPT_ERROR_UNSUPPORTED,
        "'%s' is %s %s in %s, which does not fit '%s', %s, of %s; name the unquantized model "
        "that it was trained on with --base",
        name, dtype_info(own->dtype)->torch, shape, fold->base->name, other_name, other_shape,
        fold->adapter->name);
}

/* The module's weight or bias as it is by now. Sets *name to what the base calls it. */
static const Tensor *find_part(const Fold *fold, const AdaptedModule *module, const char *part,
                               char **name, GError **error)
{
    /* nn.MultiheadAttention has its own in_proj_weight, and an out_proj inside PEFT's wrapper. */
    g_autofree char *own = replaced(in_model(fold, module->name), ".base_layer.", ".");
    g_autofree char *wanted = g_strjoin(".", own, part, NULL);
    g_autofree char *packed = g_strconcat(own, ".in_proj_", part, NULL);
    *name = find_name(fold, wanted);
    *name = *name ? *name : find_name(fold, packed);
    if (!*name)
        fail_unmatched(fold, wanted, error);
    return *name ? current(fold, *name) : NULL;
}

static bool add_bias(Fold *fold, const AdaptedModule *module, double scale, GError **error)
{
    g_autofree char *name = NULL;
    const Tensor *bias = find_part(fold, module, "bias", &name, error);
    if (!bias)
        return false;
    const Weight *added = module->parts[KEY_B_BIAS];
    if (!is_real(bias) || !is_real(added->tensor) || !tensor_same_shape(bias, added->tensor))
        return fail_misfit(fold, name, bias, added->name, added->tensor, error);
    Summand summands[] = {{bias, 1, 0}, {added->tensor, scale, 0}};
    Blob *sum = tensor_combine(summands, 2, 1, NULL, NULL);
    change(fold, name, weights_new_tensor(fold->changes, bias, DTYPE_F32, sum));
    return true;
}

static bool add_update(Fold *fold, const AdaptedModule *module, GError **error)
{
    g_autofree char *name = NULL;
    const Tensor *weight = find_part(fold, module, "weight", &name, error);
    if (!weight)
        return false;
    const Weight *const *parts = module->parts;
    LowRank update = {.weight = weight,
                      .a = parts[KEY_A]->tensor,
                      .b = parts[KEY_B]->tensor,
                      .magnitude = parts[KEY_MAGNITUDE] ? parts[KEY_MAGNITUDE]->tensor : NULL};
    update.is_transposed = is_transposed(fold, module, update.weight);
    if (!fits(&update))
        return fail_misfit(fold, name, update.weight, parts[KEY_A]->name, update.a, error);
    if (!find_scale(fold, module, &update.scale, error))
        return false;
    change(fold, name,
           weights_new_tensor(fold->changes, update.weight, DTYPE_F32, low_rank_new(&update)));
    return !parts[KEY_B_BIAS] || add_bias(fold, module, update.scale, error);
}

/* Whether one of the adapter's tensors belongs to the module that has this weight. */
static bool touches(const Fold *fold, const char *weight_name)
{
    const char *end = strrchr(weight_name, '.'), *start = end;
    while (start > weight_name && start[-1] != '.')
        start--;
    g_autofree char *component = g_strdup_printf(".%.*s.", (int)(end - start), start);
    WEIGHTS_FOR_EACH (weight, fold->adapter->weights)
        if (strstr(weight->name, component) || g_str_has_prefix(weight->name, component + 1))
            return true;
    return false;
}

typedef enum { HEAD_UNKNOWN, HEAD_NONE, HEAD_CAUSAL } Head;

static Head find_head(const Fold *fold)
{
    static Pattern causal = {.source = "^CAUSAL_LM$|ForCausalLM$|LMHeadModel$"};
    static Pattern none = {.source = "^(?:SEQ_CLS|TOKEN_CLS|QUESTION_ANS|FEATURE_EXTRACTION)$|"
                                     "Classification$|QuestionAnswering$|(?<!Head|Heads)Model$"};
    json_object *settings = fold->adapter->settings;
    const char *task = json_text(settings, "task_type");
    if (!task)
        task =
            json_text(json_member(settings, "auto_mapping", json_type_object), "base_model_class");
    if (!task || json_object_get_boolean(
                     json_member(fold->base->config, "is_encoder_decoder", json_type_boolean)))
        return HEAD_UNKNOWN;
    return pattern_matches(&causal, task) ? HEAD_CAUSAL
           : pattern_matches(&none, task) ? HEAD_NONE
                                          : HEAD_UNKNOWN;
}

/*
 * In training, a change to a tied embedding or head leaves the other as it was. So the head gets a
 * copy of its own first. PEFT's merge changes the shared tensor, and with it the outputs.
 */
static bool untie_head(Fold *fold, GError **error)
{
    static Pattern beside_lm_head = {
        .source = "^(?:(?:model|transformer|backbone)\\.)?(?:decoder\\.)?"
                  "(?:embed_tokens|wte|word_embeddings|embeddings|tokens_embed|w)\\.weight$"};
    json_object *config = fold->base->config;
    const Weight *embedding = base_find_embedding(fold->base);
    json_object *tie = json_member(config, "tie_word_embeddings", json_type_boolean);
    bool is_shared = embedding && g_str_has_suffix(embedding->name, "shared.weight");
    bool changes_input = embedding && (touches(fold, embedding->name) ||
                                       (is_shared && touches(fold, "embed_tokens.weight")));
    bool may_be_tied = !tie || json_object_get_boolean(tie);
    if (!embedding ||
        !(may_be_tied ? changes_input || touches(fold, HEAD_WEIGHT) : changes_input && is_shared))
        return true;
    Head head = find_head(fold);
    if (head == HEAD_NONE)
        return true;
    if (head == HEAD_UNKNOWN || !pattern_matches(&beside_lm_head, embedding->name))
        return fail(
            error, CKPT_ERROR_UNSUPPORTED,
            "%s changes the embedding '%s' or its head, and what else is tied to it in this "
            "kind of model is not known; load the adapter with PEFT",
            fold->adapter->name, embedding->name);
    const Tensor *own = current(fold, HEAD_WEIGHT);
    change(fold, HEAD_WEIGHT, own ? own : embedding->tensor);
    return true;
}

static bool check_vocabulary(const Fold *fold, GError **error)
{
    const Weight *stored = base_find_embedding(fold->base);
    const Tensor *head = g_hash_table_lookup(fold->current, HEAD_WEIGHT);
    const Tensor *embedding = stored ? current(fold, stored->name) : NULL;
    if (!head || !embedding || head->rank == 0 || embedding->rank == 0 ||
        embedding->shape[0] == stored->tensor->shape[0] || head->shape[0] == embedding->shape[0])
        return true;
    return fail(error, CKPT_ERROR_UNSUPPORTED,
                "%s resizes '%s' but does not hold the head for it; load the adapter with PEFT",
                fold->adapter->name, stored->name);
}

static bool read_keys(const Adapter *adapter, AdapterKeys *keys, GError **error)
{
    if (!adapter_check_settings(adapter, false, error) ||
        !adapter_keys_read(keys, adapter->weights, error))
        return false;
    for (guint i = 0; i < keys->modules->len; i++) {
        const AdaptedModule *module = keys->modules->pdata[i];
        if (module->is_kohya || module->parts[KEY_ALPHA])
            return fail(error, CKPT_ERROR_UNSUPPORTED, "%s is in kohya's format", adapter->name);
        if (!adapter->settings &&
            (g_str_has_prefix(module->name, "base_model.") || *adapter->weights->path))
            return fail(error, CKPT_ERROR_UNSUPPORTED, "%s has no " ADAPTER_CONFIG, adapter->name);
        const char *first = ((const AdaptedModule *)keys->modules->pdata[0])->name;
        size_t part = adapter_part_length(adapter, first);
        if (part != adapter_part_length(adapter, module->name) ||
            strncmp(first, module->name, part) != 0)
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s adapts several models of a pipeline, at '%s' and '%s'", adapter->name,
                        first, module->name);
    }
    return keys->modules->len > 0 ||
           fail(error, CKPT_ERROR_UNSUPPORTED, "%s has no factors", adapter->name);
}

bool adapter_check_merge(const Adapter *adapter, GError **error)
{
    g_auto(AdapterKeys) keys = {0};
    g_autoptr(GError) failure = NULL;
    return read_keys(adapter, &keys, &failure) ||
           fail(error, failure->code,
                "cannot be merged, as %s; load the adapter with its own library", failure->message);
}

static bool apply(Fold *fold, const AdapterKeys *keys, GError **error)
{
    if (!untie_head(fold, error))
        return false;
    for (guint i = 0; i < keys->plain->len; i++)
        if (!replace_tensor(fold, keys->plain->pdata[i], error))
            return false;
    for (guint i = 0; i < keys->modules->len; i++)
        if (!add_update(fold, keys->modules->pdata[i], error))
            return false;
    return check_vocabulary(fold, error);
}

Weights *adapter_fold(const Adapter *adapter, const BaseModel *base, GError **error)
{
    if (json_member(base->config, "quantization_config", json_type_object))
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s has a quantization_config; name the unquantized model with --base",
                         base->name);
    g_auto(AdapterKeys) keys = {0};
    g_auto(Fold) fold = {.adapter = adapter,
                         .base = base,
                         .in_base = weights_by_name(base->weights),
                         .current = g_hash_table_new(g_str_hash, g_str_equal),
                         .patterns = g_hash_table_new_full(g_str_hash, g_str_equal, NULL,
                                                           (GDestroyNotify)g_regex_unref),
                         .changes = weights_derive(base->weights)};
    weights_keep(fold.changes, adapter->weights);
    if (!read_keys(adapter, &keys, error) || !apply(&fold, &keys, error))
        return NULL;
    Weights *last = weights_derive(fold.changes);
    WEIGHTS_FOR_EACH (weight, fold.changes) {
        const Tensor *tensor = g_hash_table_lookup(fold.current, weight->name);
        if (g_hash_table_remove(fold.current, weight->name))
            weights_add(last, (Weight){weight->name, .tensor = tensor});
    }
    return last;
}
