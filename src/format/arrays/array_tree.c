#include "format/arrays/array_tree.h"

#include "base/text.h"
#include "tensor/limits.h"

typedef struct {
    Weights *weights;
    bool wants_ema, has_ema;
    GString *name;
    GHashTable *taken;
    size_t name_bytes;
} Walk;

/* Flax's collections and TrainState's fields that a model needs beside `params`. */
static const char *const statistics_keys[] = {"batch_stats", "model_state", NULL};
static const char *const ema_params_keys[] = {"ema_params", "params_ema", "ema", NULL};

bool array_tree_is_optimizer(const char *key)
{
    static Pattern optimizer = {
        .source = "^(?:opt|optim|(?:\\w*_)?(?:optimi[sz]ers?|opt(?:im(?:i[sz]er)?)?_states?))$"};
    return pattern_matches(&optimizer, key);
}

static bool refuse(const Walk *walk, const char *why, GError **error)
{
    return fail(error, CKPT_ERROR_UNSUPPORTED, "%s: '%s' %s", state_name(walk->weights->state),
                walk->name->str, why);
}

static bool add_leaf(Walk *walk, const Value *container, size_t index, GError **error)
{
    const Tensor *tensor = value_tensor(value_item(container, index));
    if (tensor_unsupported_reason(tensor))
        return refuse(walk, tensor_unsupported_reason(tensor), error);
    if (g_hash_table_contains(walk->taken, walk->name->str))
        return refuse(walk, "is the name of two arrays; rename one", error);
    walk->name_bytes += walk->name->len;
    if (walk->weights->items->len == LIMIT_TENSORS || walk->name_bytes > LIMIT_HEADER_BYTES)
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: is past the limit of %d tensors or %d MiB of names",
                    state_name(walk->weights->state), LIMIT_TENSORS, LIMIT_HEADER_BYTES >> 20);
    Weight weight = {walk->name->str, tensor, container, .index = index};
    g_hash_table_add(walk->taken, (char *)weights_add(walk->weights, weight));
    return true;
}

static const Value *find_ema(const Value *tree)
{
    for (const char *const *key = ema_params_keys; *key; key++) {
        const Value *ema = value_get(tree, *key);
        if (value_count(ema) == 0)
            continue;
        /* One may average `params`, or all the variables; `params` may itself be all of those. */
        bool is_deeper = value_get(ema, "params") && !value_at(tree, "params.params");
        return is_deeper ? value_get(ema, "params") : ema;
    }
    return NULL;
}

/* Within the weights, every array counts, whatever its key. A reader has bounded the depth. */
static bool walk_tree(Walk *walk, const Value *tree, bool is_within_weights, GError **error)
{
    Framework framework = state_framework(walk->weights->state);
    const Value *params = value_get(tree, "params");
    bool has_params = framework == FRAMEWORK_JAX && !is_within_weights && value_count(params) > 0;
    const Value *ema = has_params && walk->wants_ema ? find_ema(tree) : NULL;
    walk->has_ema |= ema != NULL;
    size_t name_len = walk->name->len;
    for (size_t i = 0; i < value_count(tree); i++) {
        const Value *item = value_item(tree, i);
        const char *key = value_text(value_key(tree, i));
        bool is_leaf = value_tensor(item) != NULL;
        bool is_left_out =
            has_params ? item != params && !(key && g_strv_contains(statistics_keys, key))
                       : !is_within_weights && !is_leaf && key && array_tree_is_optimizer(key);
        if (is_left_out || (!is_leaf && value_count(item) == 0))
            continue;
        if (!weights_extend_path(walk->name, tree, i)) {
            g_string_truncate(walk->name, name_len);
            return refuse(walk, "has a key that is too long or is not text; rename it", error);
        }
        if (!(is_leaf ? add_leaf(walk, tree, i, error)
                      : walk_tree(walk, ema && item == params ? ema : item,
                                  is_within_weights || has_params, error)))
            return false;
        g_string_truncate(walk->name, name_len);
    }
    return true;
}

Weights *array_tree_weights(State *state, bool ema, GError **error)
{
    g_autoptr(Weights) weights = weights_new_at(state, state_root(state), "");
    g_autoptr(GString) name = g_string_new(NULL);
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    Walk walk = {.weights = weights, .wants_ema = ema, .name = name, .taken = taken};
    if (!walk_tree(&walk, state_root(state), false, error))
        return NULL;
    if (weights->items->len == 0 || ema != walk.has_ema)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: holds no %s", state_name(state),
                         ema ? "averaged copy of 'params'" : "arrays that are weights");
    return g_steal_pointer(&weights);
}
