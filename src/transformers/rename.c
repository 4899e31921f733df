/*
 * Only whole rows move. With A heads in G groups, and D rows for a head:
 *
 *   linear_qkv   for each group: (A/G)*D rows of q_proj, D of k_proj, D of v_proj
 *   linear_fc1   gate_proj, then up_proj
 *
 * Layers are stacked on a first axis, unless the names number them. Experts are on the next.
 */
#include "shards/common.h"
#include "transformers/check.h"
#include "transformers/transformers.h"

#include <inttypes.h>
#include <math.h>

#define EMBEDDING "embedding.word_embeddings.weight"
#define LAYERS "decoder.layers."
#define EXPERTS "mlp.experts.experts."

typedef enum { CUT_NONE, CUT_VOCABULARY, CUT_QKV, CUT_HALVES } Cut;

typedef struct {
    const char *stored;
    unsigned rank;
    Cut cut;
    const char *names[3];
} Row;

static const Row model_rows[] = {
    {EMBEDDING, 2, CUT_VOCABULARY, {"model.embed_tokens.weight"}},
    {"output_layer.weight", 2, CUT_VOCABULARY, {"lm_head.weight"}},
    {"decoder.final_layernorm.weight", 1, CUT_NONE, {"model.norm.weight"}},
    {.stored = NULL},
};

#define QKV(kind)                                                                                  \
    {                                                                                              \
        "self_attn.q_proj." kind, "self_attn.k_proj." kind, "self_attn.v_proj." kind               \
    }
#define HALVES(mlp, kind)                                                                          \
    {                                                                                              \
        mlp "gate_proj." kind, mlp "up_proj." kind                                                 \
    }

static const Row layer_rows[] = {
    {"self_attention.linear_qkv.weight", 2, CUT_QKV, QKV("weight")},
    {"self_attention.linear_qkv.bias", 1, CUT_QKV, QKV("bias")},
    {"self_attention.linear_proj.weight", 2, CUT_NONE, {"self_attn.o_proj.weight"}},
    {"self_attention.linear_proj.bias", 1, CUT_NONE, {"self_attn.o_proj.bias"}},
    {"self_attention.q_layernorm.weight", 1, CUT_NONE, {"self_attn.q_norm.weight"}},
    {"self_attention.k_layernorm.weight", 1, CUT_NONE, {"self_attn.k_norm.weight"}},
    {"self_attention.linear_qkv.layer_norm_weight", 1, CUT_NONE, {"input_layernorm.weight"}},
    {"input_layernorm.weight", 1, CUT_NONE, {"input_layernorm.weight"}},
    {"mlp.linear_fc1.layer_norm_weight", 1, CUT_NONE, {"post_attention_layernorm.weight"}},
    {"pre_mlp_layernorm.weight", 1, CUT_NONE, {"post_attention_layernorm.weight"}},
    {"mlp.linear_fc1.weight", 2, CUT_HALVES, HALVES("mlp.", "weight")},
    {"mlp.linear_fc1.bias", 1, CUT_HALVES, HALVES("mlp.", "bias")},
    {"mlp.linear_fc2.weight", 2, CUT_NONE, {"mlp.down_proj.weight"}},
    {"mlp.linear_fc2.bias", 1, CUT_NONE, {"mlp.down_proj.bias"}},
    {"mlp.router.weight", 2, CUT_NONE, {"mlp.gate.weight"}},
    {EXPERTS "linear_fc1.weight", 2, CUT_HALVES, HALVES("", "weight")},
    {EXPERTS "linear_fc2.weight", 2, CUT_NONE, {"down_proj.weight"}},
    {"mlp.shared_experts.linear_fc1.weight", 2, CUT_HALVES, HALVES("mlp.shared_expert.", "weight")},
    {"mlp.shared_experts.linear_fc2.weight", 2, CUT_NONE, {"mlp.shared_expert.down_proj.weight"}},
    {"mlp.shared_experts.gate_weight", 2, CUT_NONE, {"mlp.shared_expert_gate.weight"}},
    {.stored = NULL},
};

typedef struct {
    const Settings *settings;
    Sizes sizes;
    Weights *out;
    GHashTable *added; /* A new name to its Tensor. */
    GError **error;
} Renaming;

/* NeMo keeps the prefixes of its wrappers. */
static const char *unwrapped(const char *name)
{
    while (g_str_has_prefix(name, "module."))
        name += strlen("module.");
    return name;
}

/* The first whose name ends so, if it is a matrix or a stack of them. */
static const Tensor *find_matrix(const Weights *weights, const char *end)
{
    WEIGHTS_FOR_EACH (weight, weights)
        if (g_str_has_suffix(weight->name, end))
            return weight->tensor->rank >= 2 ? weight->tensor : NULL;
    return NULL;
}

bool transformers_can_rename(const Weights *weights)
{
    return find_matrix(weights, EMBEDDING) ||
           find_matrix(weights, "self_attention.linear_proj.weight");
}

/* 0 unless it is a positive whole number. */
static uint64_t size_in(const Settings *settings, const char *name)
{
    double number = settings_number(settings, name);
    return number >= 1 && number <= LIMIT_ELEMENTS && number == floor(number) ? (uint64_t)number
                                                                              : 0;
}

static bool refuse(const Renaming *how, const char *name, const char *why)
{
    return fail(how->error, CKPT_ERROR_UNSUPPORTED,
                "%s: '%s' %s; convert the model with the trainer's own tool", how->settings->name,
                name, why);
}

static bool lacks(const Renaming *how, const char *setting)
{
    return fail(how->error, CKPT_ERROR_UNSUPPORTED,
                "%s: does not record %s, and carries no config.json; name a folder that has this "
                "model's with --base",
                how->settings->name, setting);
}

/* The shapes give A*D and G*D, so any one of the three settings gives the others. */
static bool find_heads(Renaming *how, const Weights *weights, const Settings *config)
{
    const Tensor *qkv = find_matrix(weights, "self_attention.linear_qkv.weight");
    const Tensor *projection = find_matrix(weights, "self_attention.linear_proj.weight");
    if (!qkv || !projection)
        return refuse(how, "self_attention.linear_qkv.weight", "or linear_proj.weight is missing");
    uint64_t queries = projection->shape[projection->rank - 1], all = qkv->shape[qkv->rank - 2];
    uint64_t keys = all > queries && (all - queries) % 2 == 0 ? (all - queries) / 2 : 0;
    const char *grouped = settings_text(how->settings, "group_query_attention");
    uint64_t heads = size_in(how->settings, "num_attention_heads");
    uint64_t size = size_in(how->settings, "kv_channels");
    uint64_t groups = !grouped || settings_is_true(how->settings, "group_query_attention")
                          ? size_in(how->settings, "num_query_groups")
                          : heads;
    if (!heads && !size && !groups)
        heads = size_in(config, "num_attention_heads");
    if (!heads && !size && !groups)
        return lacks(how, "num_attention_heads");
    size = size ? size : heads ? queries / heads : keys / groups;
    if (size == 0 || keys == 0 || queries == 0 || keys % size != 0 || queries % keys != 0 ||
        (heads && heads != queries / size) || (groups && groups != keys / size))
        return refuse(how, "self_attention.linear_qkv.weight",
                      "does not fit num_attention_heads, num_query_groups and kv_channels");
    how->sizes = (Sizes){.heads = queries / size, .groups = keys / size, .head_size = size};
    return true;
}

static bool find_vocabulary(Renaming *how, const Settings *config)
{
    uint64_t size = size_in(config, "vocab_size");
    how->sizes.vocabulary = size ? size : size_in(how->settings, "vocab_size");
    return how->sizes.vocabulary > 0 || lacks(how, "vocab_size");
}

/* `runs` runs of `count` rows each, which start `step` rows apart. */
typedef struct {
    uint64_t first, count, step, runs;
} Rows;

/* False if the tensor's rows cannot be cut so. */
static bool choose_rows(const Sizes *sizes, Cut cut, uint64_t all, unsigned part, Rows *rows)
{
    uint64_t size = sizes->head_size, queries = sizes->heads / sizes->groups * size;
    switch (cut) {
    case CUT_VOCABULARY:
        *rows = (Rows){.count = sizes->vocabulary, .runs = 1};
        return sizes->vocabulary <= all;
    case CUT_HALVES:
        *rows = (Rows){.first = all / 2 * part, .count = all / 2, .runs = 1};
        return all % 2 == 0;
    case CUT_QKV:
        *rows = (Rows){part == 0 ? 0 : queries + (part - 1) * size, part == 0 ? queries : size,
                       queries + 2 * size, sizes->groups};
        return all == rows->step * rows->runs;
    default:
        *rows = (Rows){.count = all, .runs = 1};
        return true;
    }
}

static bool add_rows(Renaming *how, const char *name, const Tensor *like, Blob *bytes,
                     const Rows *rows)
{
    Graph *graph = how->out->graph;
    graph_charge(graph, rows->runs * PIECE_COST);
    if (!graph_check_size(graph, how->settings->name, how->error))
        return false;
    if (g_hash_table_contains(how->added, name))
        return refuse(how, name, "would be the name of two tensors");
    uint64_t row_size = bytes->size / like->shape[0];
    g_autoptr(GPtrArray) runs = blob_array_new();
    for (uint64_t run = 0; run < rows->runs; run++)
        g_ptr_array_add(runs, blob_slice(bytes, (rows->first + run * rows->step) * row_size,
                                         rows->count * row_size));
    uint64_t shape[] = {rows->count * rows->runs, like->shape[like->rank - 1]};
    const Tensor *tensor = weights_new_tensor(
        how->out, &(Tensor){.rank = like->rank, .shape = shape}, like->dtype,
        runs->len == 1 ? blob_ref(runs->pdata[0]) : blob_concat(runs, bytes->name, NULL));
    g_hash_table_insert(how->added,
                        (char *)weights_add_as(how->out, name, (Weight){.tensor = tensor}),
                        (void *)tensor);
    return true;
}

/* Adds the parts of one layer's or expert's tensor. */
static bool add_parts(Renaming *how, const Row *row, const char *prefix, const Tensor *like,
                      Blob *bytes)
{
    for (unsigned part = 0; part < G_N_ELEMENTS(row->names) && row->names[part]; part++) {
        g_autofree char *name = g_strconcat(prefix, row->names[part], NULL);
        Rows rows;
        if (!choose_rows(&how->sizes, row->cut, like->shape[0], part, &rows))
            return refuse(how, row->stored,
                          row->cut == CUT_VOCABULARY ? "has fewer rows than vocab_size"
                                                     : "has a shape that hf/ does not cover");
        if (!add_rows(how, name, like, bytes, &rows))
            return false;
    }
    return true;
}

/* Where a stored name belongs. */
typedef struct {
    const Row *row;
    bool in_layer, is_stacked, is_expert;
    uint64_t layer; /* Unless it is stacked. */
} TensorPlace;

static TensorPlace find_place(const char *name)
{
    TensorPlace place = {.in_layer = g_str_has_prefix(name, LAYERS)};
    name += place.in_layer ? strlen(LAYERS) : 0;
    place.is_stacked = place.in_layer && !g_ascii_isdigit(*name);
    if (place.in_layer && !place.is_stacked) {
        char *end = NULL;
        place.layer = g_ascii_strtoull(name, &end, 10);
        name = end + (*end == '.');
    }
    place.is_expert = g_str_has_prefix(name, EXPERTS);
    for (const Row *row = place.in_layer ? layer_rows : model_rows; row->stored; row++)
        place.row = g_str_equal(name, row->stored) ? row : place.row;
    return place;
}

static bool add_weight(Renaming *how, const Weight *weight)
{
    const Tensor *tensor = weight->tensor;
    TensorPlace place = find_place(unwrapped(weight->name));
    if (!place.row)
        return refuse(how, weight->name, "has no counterpart in Llama or Qwen");
    unsigned leading = place.is_stacked + place.is_expert;
    if (tensor->rank != leading + place.row->rank || tensor_count(tensor) == 0)
        return refuse(how, weight->name, "has a shape that hf/ does not cover");
    uint64_t layers = place.is_stacked ? tensor->shape[0] : 1;
    uint64_t experts = place.is_expert ? tensor->shape[leading - 1] : 1;
    Tensor like = {
        .dtype = tensor->dtype, .rank = place.row->rank, .shape = tensor->shape + leading};
    g_autoptr(Blob) all = tensor_open(tensor);
    uint64_t size = all->size / (layers * experts);
    for (uint64_t i = 0; i < layers * experts; i++) {
        g_autoptr(GString) prefix = g_string_new(NULL);
        if (place.in_layer)
            g_string_printf(prefix, "model.layers.%" PRIu64 ".", place.layer + i / experts);
        if (place.is_expert)
            g_string_append_printf(prefix, "mlp.experts.%" PRIu64 ".", i % experts);
        g_autoptr(Blob) bytes = blob_slice(all, i * size, size);
        if (!add_parts(how, place.row, prefix->str, &like, bytes))
            return false;
    }
    return true;
}

static const Tensor *added(const Renaming *how, const char *prefix, size_t len, const char *rest)
{
    g_autofree char *name = g_strdup_printf("%.*s%s", (int)len, prefix, rest);
    return g_hash_table_lookup(how->added, name);
}

/* Where the settings are not recorded, only this shows that linear_fc1 is two halves. */
static bool check_gated(const Renaming *how)
{
    static const char up[] = "up_proj.weight";
    WEIGHTS_FOR_EACH (weight, how->out) {
        if (!g_str_has_suffix(weight->name, up))
            continue;
        const Tensor *down =
            added(how, weight->name, strlen(weight->name) - strlen(up), "down_proj.weight");
        if (!down || down->shape[1] != weight->tensor->shape[0])
            return refuse(how, "linear_fc1.weight", "is not gated, as it is with swiglu");
    }
    return g_hash_table_contains(how->added, model_rows[0].names[0]) ||
           refuse(how, EMBEDDING, "is missing");
}

Weights *transformers_rename(Weights *weights, const Settings *settings, const Settings *config,
                             GError **error)
{
    g_autoptr(Weights) out = weights_derive(weights);
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    Renaming how = {.settings = settings, .out = out, .added = names, .error = error};
    if (!check_settings(settings, error) || !find_heads(&how, weights, config) ||
        !find_vocabulary(&how, config))
        return NULL;
    WEIGHTS_FOR_EACH (weight, weights)
        if (!add_weight(&how, weight))
            return NULL;
    if (!check_gated(&how) || (config && !check_config(config, settings, &how.sizes, out, error)))
        return NULL;
    return g_steal_pointer(&out);
}
