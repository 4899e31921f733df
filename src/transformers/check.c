#include "transformers/check.h"

#include "base/text.h"

#include <inttypes.h>
#include <math.h>

#define OFF "^false$"
#define ON "^true$"
#define ZERO "^0(?:\\.0)?$"
#define ONE "^1(?:\\.0)?$"
#define ROPE_TYPES "^(?:default|llama3)$"
#define UNSET "^(?!)"

/* What a setting must be, if it is recorded and not None. */
typedef struct {
    const char *name;
    Pattern covered;
} Rule;

/* Megatron-LM's arguments and TransformerConfig's fields, which NeMo and verl record. */
static Rule megatron_rules[] = {
    {"normalization", {.source = "^RMSNorm$"}},
    {"layernorm_zero_centered_gamma", {.source = OFF}},
    {"apply_layernorm_1p", {.source = OFF}},
    {"apply_residual_connection_post_layernorm", {.source = OFF}},
    {"position_embedding_type", {.source = "^rope$"}},
    {"rotary_interleaved", {.source = OFF}},
    {"rotary_percent", {.source = ONE}},
    {"rotary_seq_len_interpolation_factor", {.source = ONE}},
    {"seq_len_interpolation_factor", {.source = ONE}},
    {"no_rope_freq", {.source = UNSET}},
    {"mrope_section", {.source = UNSET}},
    {"multi_latent_attention", {.source = OFF}},
    {"attention_output_gate", {.source = OFF}},
    {"experimental_attention_variant", {.source = UNSET}},
    {"window_size", {.source = UNSET}},
    {"softmax_scale", {.source = UNSET}},
    {"softmax_type", {.source = "^vanilla$"}},
    {"qk_l2_norm", {.source = OFF}},
    {"swiglu", {.source = ON}},
    {"activation_func_clamp_value", {.source = UNSET}},
    {"glu_linear_offset", {.source = ZERO}},
    {"use_mup", {.source = OFF}},
    {"mtp_num_layers", {.source = ZERO}},
    {"is_hybrid_model", {.source = OFF}},
    {"moe_router_score_function", {.source = "^softmax$"}},
    {"moe_router_topk_scaling_factor", {.source = ONE}},
    {"moe_router_group_topk", {.source = UNSET}},
    {"moe_apply_probs_on_input", {.source = OFF}},
    {"moe_mlp_glu_interleave_size", {.source = UNSET}},
    {"moe_shared_expert_glu_interleave_size", {.source = UNSET}},
    {.name = NULL},
};

/* Megatron-LM derives these from its argument `swiglu`. */
static Rule activation_rules[] = {
    {"gated_linear_unit", {.source = ON}},
    {"activation_func", {.source = "silu|^\\{\\}$"}},
    {"activation_func._target_", {.source = "silu"}},
    {.name = NULL},
};

static Rule config_rules[] = {
    {"model_type", {.source = "^(?:llama|qwen[23](?:_moe)?)$"}},
    {"hidden_act", {.source = "^(?:silu|swish)$"}},
    {"use_sliding_window", {.source = OFF}},
    {"partial_rotary_factor", {.source = ONE}},
    {"rope_parameters.rope_type", {.source = ROPE_TYPES}},
    {"rope_scaling.rope_type", {.source = ROPE_TYPES}},
    {"rope_scaling.type", {.source = ROPE_TYPES}},
    {"quantization_config", {.source = UNSET}},
    {.name = NULL},
};

static bool check_rules(Rule *rules, const Settings *settings, GError **error)
{
    for (Rule *rule = rules; rule->name; rule++) {
        const char *text = settings_text(settings, rule->name);
        if (text && !pattern_matches(&rule->covered, text))
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: has %s = %.100s, which hf/ does not cover; convert the model with the "
                        "trainer's own tool",
                        settings->name, rule->name, text);
    }
    return true;
}

bool check_settings(const Settings *settings, GError **error)
{
    return check_rules(megatron_rules, settings, error) &&
           (settings_is_true(settings, "swiglu") || check_rules(activation_rules, settings, error));
}

typedef struct {
    const Settings *config, *settings;
    GHashTable *tensors; /* A name to its Weight. */
    GError **error;
} Comparison;

/* `fallback` is transformers' default, or NaN if there is none to rely on. */
static double configured(const Comparison *how, const char *name, double fallback)
{
    const char *text = settings_text(how->config, name);
    if (text && (g_str_equal(text, "true") || g_str_equal(text, "false")))
        return settings_is_true(how->config, name);
    return text ? settings_number(how->config, name) : fallback;
}

/* NaN, on either side, is not known and agrees with anything. */
static bool agree(const Comparison *how, const char *name, double fallback, double actual)
{
    double said = configured(how, name, fallback);
    return !isgreater(fabs(said - actual), 1e-6 * fabs(actual)) ||
           fail(how->error, CKPT_ERROR_UNSUPPORTED,
                "%s: has %s = %.10g, but the Megatron model has %.10g; use this model's own "
                "config.json",
                how->config->name, name, said, actual);
}

static const Tensor *layer_tensor(const Comparison *how, uint64_t layer, const char *name)
{
    g_autofree char *whole = g_strdup_printf("model.layers.%" PRIu64 ".%s", layer, name);
    const Weight *weight = g_hash_table_lookup(how->tensors, whole);
    return weight ? weight->tensor : NULL;
}

/* NaN if there is no such tensor. */
static double rows(const Tensor *tensor)
{
    return tensor ? (double)tensor->shape[0] : NAN;
}

static bool expect(const Comparison *how, uint64_t layer, const char *name, bool expected)
{
    return (layer_tensor(how, layer, name) != NULL) == expected ||
           fail(how->error, CKPT_ERROR_UNSUPPORTED,
                "%s: describes a model %s model.layers.%" PRIu64 ".%s, unlike the Megatron model; "
                "use this model's own config.json",
                how->config->name, expected ? "with" : "without", layer, name);
}

static bool is_sparse_layer(const Comparison *how, uint64_t layer)
{
    const char *dense = settings_text(how->config, "mlp_only_layers");
    g_autofree char *list = g_strconcat(" ", dense, NULL);
    g_autofree char *item = g_strdup_printf(" %" PRIu64 " ", layer);
    return g_str_has_suffix(settings_text(how->config, "model_type"), "_moe") &&
           !strstr(list, item) &&
           fmod((double)layer + 1, configured(how, "decoder_sparse_step", 1)) == 0;
}

static bool check_layer(const Comparison *how, uint64_t layer)
{
    const char *type = settings_text(how->config, "model_type");
    bool is_qwen2 = g_str_has_prefix(type, "qwen2"), is_sparse = is_sparse_layer(how, layer);
    bool has_bias = !is_qwen2 && settings_is_true(how->config, "attention_bias");
    double experts = rows(layer_tensor(how, layer, "mlp.gate.weight"));
    return expect(how, layer, "self_attn.q_proj.bias",
                  is_qwen2 ? configured(how, "qkv_bias", 1) != 0 : has_bias) &&
           expect(how, layer, "self_attn.o_proj.bias", has_bias) &&
           expect(how, layer, "self_attn.q_norm.weight", g_str_has_prefix(type, "qwen3")) &&
           expect(how, layer, "mlp.up_proj.bias",
                  g_str_equal(type, "llama") && settings_is_true(how->config, "mlp_bias")) &&
           expect(how, layer, "mlp.gate.weight", is_sparse) &&
           expect(how, layer, "mlp.shared_expert.up_proj.weight", is_sparse && is_qwen2) &&
           expect(how, layer, "mlp.shared_expert_gate.weight", is_sparse && is_qwen2) &&
           agree(how, "hidden_size", NAN,
                 rows(layer_tensor(how, layer, "input_layernorm.weight"))) &&
           agree(how, "intermediate_size", NAN,
                 rows(layer_tensor(how, layer, "mlp.up_proj.weight"))) &&
           agree(how, "moe_intermediate_size", NAN,
                 rows(layer_tensor(how, layer, "mlp.experts.0.up_proj.weight"))) &&
           agree(how, "num_experts", NAN, experts) && agree(how, "num_local_experts", NAN, experts);
}

/* The first of two names that Megatron has had for a setting. */
static double recorded(const Comparison *how, const char *name, const char *other)
{
    return settings_number(how->settings, settings_text(how->settings, name) ? name : other);
}

/* transformers 5 has gathered these under rope_parameters. */
static bool check_rotary(const Comparison *how)
{
    const Settings *config = how->config, *settings = how->settings;
    bool is_gathered = settings_text(config, "rope_parameters");
    const char *type =
        settings_text(config, is_gathered ? "rope_parameters.rope_type" : "rope_scaling.rope_type");
    type = type ? type : settings_text(config, "rope_scaling.type");
    bool is_llama3 = g_strcmp0(type, "llama3") == 0;
    /* Only Megatron-LM's arguments say that there is no scaling. */
    const char *scaling = settings_text(settings, "use_rope_scaling");
    bool is_scaled =
        settings_is_true(settings, "use_rope_scaling") || settings_text(settings, "scale_factor");
    if (is_scaled ? !is_llama3 : scaling && is_llama3)
        return fail(how->error, CKPT_ERROR_UNSUPPORTED,
                    "%s: has the rope_type %.100s, but the Megatron model has use_rope_scaling = "
                    "%s; use this model's own config.json",
                    config->name, type ? type : "default", is_scaled ? "true" : "false");
    return agree(how, is_gathered ? "rope_parameters.rope_theta" : "rope_theta", 10000,
                 settings_number(settings, "rotary_base")) &&
           (!is_scaled || agree(how, is_gathered ? "rope_parameters.factor" : "rope_scaling.factor",
                                NAN, recorded(how, "scale_factor", "rope_scaling_factor")));
}

static bool check_router(const Comparison *how)
{
    const char *type = settings_text(how->config, "model_type");
    bool is_known = settings_text(how->settings, "moe_router_pre_softmax");
    /* A softmax over the chosen experts is one over all, normalized again. */
    return !g_str_has_suffix(type, "_moe") ||
           (agree(how, "num_experts_per_tok", NAN,
                  settings_number(how->settings, "moe_router_topk")) &&
            (!is_known || agree(how, "norm_topk_prob", 0,
                                !settings_is_true(how->settings, "moe_router_pre_softmax"))));
}

bool check_config(const Settings *config, const Settings *settings, const Sizes *sizes,
                  const Weights *renamed, GError **error)
{
    if (!settings_text(config, "model_type"))
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: has no model_type; name a transformers model with --base", config->name);
    g_autoptr(GHashTable) tensors = weights_by_name(renamed);
    Comparison how = {config, settings, tensors, error};
    uint64_t layers = 0;
    if (!check_rules(config_rules, config, error))
        return false;
    for (; layer_tensor(&how, layers, "self_attn.q_proj.weight"); layers++)
        if (!check_layer(&how, layers))
            return false;
    double heads = configured(&how, "num_attention_heads", NAN);
    return agree(&how, "num_hidden_layers", NAN, (double)layers) &&
           agree(&how, "num_attention_heads", NAN, (double)sizes->heads) &&
           agree(&how, "num_key_value_heads", heads, (double)sizes->groups) &&
           agree(&how, "head_dim", configured(&how, "hidden_size", NAN) / heads,
                 (double)sizes->head_size) &&
           agree(&how, "tie_word_embeddings", 0,
                 !g_hash_table_contains(tensors, "lm_head.weight")) &&
           agree(&how, "rms_norm_eps", 1e-6, recorded(&how, "layernorm_epsilon", "norm_epsilon")) &&
           check_rotary(&how) && check_router(&how);
}
