#include "checkpoint/model/ema_names.h"

#include "checkpoint/conventions.h"
#include "format/weights_ops.h"

#define MAX_PREFIX_DEPTH 3
#define MAX_PREFIXES 16

typedef struct {
    Weights *model;
    GHashTable *exact; /* An unwrapped name to its Weight. */
    GHashTable *loose; /* The same by loose_name(), or to NULL if several have it. */
    int64_t budget;    /* Of names to try. */
} Matcher;

/* A buffer's name may hold no dot, so Latent Diffusion drops them, and others put "_". */
static char *loose_name(const char *name)
{
    char *loose = g_strdup(name), *out = loose;
    for (; *name; name++)
        if (*name != '.' && *name != '_')
            *out++ = *name;
    *out = '\0';
    return loose;
}

static Matcher matcher_new(Weights *model, const Weights *ema)
{
    Matcher matcher = {model, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                       g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                       100000 + 16 * (int64_t)(model->items->len + ema->items->len)};
    WEIGHTS_FOR_EACH (weight, model) {
        char *name = weights_unwrap_name(weight->name), *loose = loose_name(name);
        bool is_shared = g_hash_table_contains(matcher.loose, loose);
        g_hash_table_insert(matcher.loose, loose, is_shared ? NULL : (void *)weight);
        g_hash_table_insert(matcher.exact, name, (void *)weight);
    }
    return matcher;
}

static void matcher_clear(Matcher *matcher)
{
    g_hash_table_unref(matcher->exact);
    g_hash_table_unref(matcher->loose);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Matcher, matcher_clear)

/* A wrapper's step, decay or flag is one, and need not have a counterpart. */
static bool is_number(const Weight *weight)
{
    return tensor_count(weight->tensor) == 1;
}

/* The EMA's names under `root` start with `from` where the model's start with `to`. */
typedef struct {
    const char *root, *from, *to;
} Renaming;

static const Weight *counterpart(Matcher *matcher, const Renaming *renaming, const Weight *weight)
{
    if (matcher->budget-- <= 0 || !g_str_has_prefix(weight->name, renaming->from))
        return NULL;
    g_autofree char *rest = weights_unwrap_name(weight->name + strlen(renaming->from));
    g_autofree char *name = g_strconcat(renaming->to, rest, NULL);
    const Weight *own = g_hash_table_lookup(matcher->exact, name);
    g_autofree char *loose = own ? NULL : loose_name(name);
    own = own ? own : g_hash_table_lookup(matcher->loose, loose);
    return own && tensor_same_shape(own->tensor, weight->tensor) ? own : NULL;
}

/* The EMA's tensors under the model's names; NULL unless each has a counterpart. */
static Weights *try_renaming(Matcher *matcher, const Renaming *renaming, Weights *ema)
{
    g_autoptr(Weights) renamed = weights_derive(ema);
    WEIGHTS_FOR_EACH (weight, ema) {
        matcher->budget--;
        if (!g_str_has_prefix(weight->name, renaming->root))
            continue;
        const Weight *own = counterpart(matcher, renaming, weight);
        if (own)
            weights_add_as(renamed, own->name, *weight);
        else if (!is_number(weight))
            return NULL;
    }
    return renamed->items->len > 0 ? g_steal_pointer(&renamed) : NULL;
}

/* Where `depth` more components of `name` end after `start`; NULL if nothing would follow them. */
static char *prefix_of(const char *name, size_t start, unsigned depth)
{
    const char *end = name + start;
    while (end && depth-- > 0)
        end = strchr(end, '.') ? strchr(end, '.') + 1 : NULL;
    return end ? g_strndup(name, (size_t)(end - name)) : NULL;
}

/* For an EMA of one part of the model: the only part that it fits. `first` is its first tensor. */
static Weights *try_parts(Matcher *matcher, Renaming renaming, Weights *ema, const Weight *first)
{
    g_autoptr(Weights) found = NULL;
    WEIGHTS_FOR_EACH (own, matcher->model) {
        if (!tensor_same_shape(own->tensor, first->tensor))
            continue;
        g_autofree char *name = weights_unwrap_name(own->name);
        for (unsigned depth = 1; depth <= MAX_PREFIX_DEPTH; depth++) {
            g_autofree char *to = prefix_of(name, 0, depth);
            renaming.to = to;
            g_autoptr(Weights) renamed = to && counterpart(matcher, &renaming, first) == own
                                             ? try_renaming(matcher, &renaming, ema)
                                             : NULL;
            if (renamed && found)
                return NULL;
            if (renamed)
                found = g_steal_pointer(&renamed);
        }
    }
    return matcher->budget > 0 ? g_steal_pointer(&found) : NULL;
}

/* Takes off as little as will do. `hint` is the model's prefix that the EMA's own suggests. */
static Weights *match_under(Matcher *matcher, Weights *ema, const char *root, const char *hint)
{
    const Weight *first = NULL;
    WEIGHTS_FOR_EACH (weight, ema)
        if (!first && !is_number(weight) && g_str_has_prefix(weight->name, root))
            first = weight;
    Weights *renamed = NULL;
    for (unsigned depth = 0; first && !renamed && depth <= MAX_PREFIX_DEPTH; depth++) {
        g_autofree char *from = prefix_of(first->name, strlen(root), depth);
        if (!from)
            break;
        renamed = try_renaming(matcher, &(Renaming){root, from, ""}, ema);
        if (!renamed && hint)
            renamed = try_renaming(matcher, &(Renaming){root, from, hint}, ema);
        if (!renamed)
            renamed = try_parts(matcher, (Renaming){root, from, NULL}, ema, first);
    }
    return renamed;
}

bool ema_is_named(const char *key)
{
    static Pattern other = {.source =
                                "(?:^|[-_./])(?:ema(?:\\d|model|net|(?-i:[A-Z][a-z]))|"
                                "shadow(?:_params)?(?:$|\\.))|(?-i:[a-z]E(?:MA|ma)(?![a-z]))"};
    return pattern_matches(&ema_name, key) || pattern_matches(&other, key);
}

/* The prefixes of `depth` components that say EMA. A wrapper's components do not count. */
static GPtrArray *ema_prefixes(const Weights *weights, unsigned depth)
{
    GPtrArray *prefixes = g_ptr_array_new_with_free_func(g_free);
    WEIGHTS_FOR_EACH (weight, weights) {
        const char *name = weight->name;
        while (g_str_has_prefix(name, "module.") || g_str_has_prefix(name, "_orig_mod.") ||
               g_str_has_prefix(name, "_forward_module."))
            name = strchr(name, '.') + 1;
        g_autofree char *prefix = prefix_of(weight->name, (size_t)(name - weight->name), depth);
        if (prefix && prefixes->len < MAX_PREFIXES &&
            !g_ptr_array_find_with_equal_func(prefixes, prefix, g_str_equal, NULL) &&
            ema_is_named(prefix))
            g_ptr_array_add(prefixes, g_steal_pointer(&prefix));
    }
    return prefixes;
}

/* The model's tensors that could be among its parameters(), in that order. */
static GPtrArray *possible_parameters(const Weights *model)
{
    static Pattern buffer = {.source = "(?:^|\\.)running_(?:mean|var)$"};
    GPtrArray *parameters = g_ptr_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new(tensor_hash, tensor_is_tied);
    WEIGHTS_FOR_EACH (weight, model)
        if (dtype_is_floating(weight->tensor->dtype) && !pattern_matches(&buffer, weight->name) &&
            g_hash_table_add(seen, (void *)weight->tensor))
            g_ptr_array_add(parameters, (void *)weight);
    return parameters;
}

/* A list of all the values of the state dict, buffers and tied names included. */
static Weights *match_values(const Weights *model, Weights *ema)
{
    if (ema->items->len != model->items->len)
        return NULL;
    g_autoptr(Weights) renamed = weights_derive(ema);
    for (guint i = 0; i < ema->items->len; i++) {
        if (!tensor_same_shape(weights_at(model, i)->tensor, weights_at(ema, i)->tensor))
            return NULL;
        weights_add_as(renamed, weights_at(model, i)->name, *weights_at(ema, i));
    }
    return g_steal_pointer(&renamed);
}

/*
 * The list may skip buffers and frozen parameters. Its earliest fit by shape, and its latest, are
 * the same only if there is no other.
 */
static Weights *match_parameters(const Weights *model, Weights *ema)
{
    g_autoptr(GPtrArray) parameters = possible_parameters(model);
    const Weight *const *own = (const Weight *const *)parameters->pdata;
    size_t count = ema->items->len, at = 0;
    g_autofree size_t *earliest = g_new(size_t, count);
    g_autoptr(Weights) renamed = weights_derive(ema);
    for (size_t i = 0; i < count; i++, at++) {
        while (at < parameters->len &&
               !tensor_same_shape(own[at]->tensor, weights_at(ema, i)->tensor))
            at++;
        if (at >= parameters->len)
            return NULL;
        earliest[i] = at;
        weights_add_as(renamed, own[at]->name, *weights_at(ema, i));
    }
    at = parameters->len;
    for (size_t i = count; i-- > 0;) {
        while (--at > earliest[i])
            if (tensor_same_shape(own[at]->tensor, weights_at(ema, i)->tensor))
                return NULL;
    }
    return g_steal_pointer(&renamed);
}

/* A safetensors file is sorted by name. */
static bool has_order(const Weights *model)
{
    return model && !state_all_metadata(model->state);
}

static Weights *match_list(const Weights *model, Weights *ema)
{
    if (!has_order(model) || ema->items->len == 0)
        return NULL;
    Weights *renamed = match_values(model, ema);
    return renamed ? renamed : match_parameters(model, ema);
}

/* A list as an nn.ParameterList saves it: `shadow_params.0`, `shadow_params.1` and so on. */
static Weights *match_numbered(const Weights *model, Weights *ema)
{
    g_autoptr(Weights) list = weights_derive(ema);
    WEIGHTS_FOR_EACH (weight, ema) {
        g_autofree char *next = g_strdup_printf(".%u", list->items->len);
        if (g_str_has_suffix(weight->name, next) || g_str_equal(weight->name, next + 1))
            weights_add(list, *weight);
        else if (!is_number(weight))
            return NULL;
    }
    return match_list(model, list);
}

/* ema-pytorch keeps a second copy of the live weights beside its `ema_model.`. */
static Weights *match_names(Matcher *matcher, Weights *ema, const char *hint)
{
    Weights *renamed = match_under(matcher, ema, "", hint);
    g_autoptr(GPtrArray) roots = renamed ? NULL : ema_prefixes(ema, 1);
    if (roots && roots->len == 1)
        renamed = match_under(matcher, ema, roots->pdata[0], hint);
    return renamed ? renamed : match_numbered(matcher->model, ema);
}

/* All of the model's names. One that is tied to a name of `renamed` follows it. */
static Weights *complete(Weights *model, Weights *renamed)
{
    Weights *result = weights_derive(renamed);
    weights_keep(result, model);
    g_autoptr(GHashTable) by_name = weights_by_name(renamed);
    g_autoptr(GHashTable) by_tie = g_hash_table_new(tensor_hash, tensor_is_tied);
    WEIGHTS_FOR_EACH (own, model)
        if (g_hash_table_contains(by_name, own->name))
            g_hash_table_insert(by_tie, (void *)own->tensor,
                                g_hash_table_lookup(by_name, own->name));
    WEIGHTS_FOR_EACH (own, model) {
        const Weight *tracked = g_hash_table_lookup(by_name, own->name);
        tracked = tracked ? tracked : g_hash_table_lookup(by_tie, own->tensor);
        weights_add_as(result, own->name, tracked ? *tracked : *own);
    }
    return result;
}

static Weights *align_list(Weights *model, Weights *ema, GError **error)
{
    g_autoptr(Weights) renamed = match_list(model, ema);
    if (renamed)
        return complete(model, renamed);
    return fail_null(
        error, CKPT_ERROR_UNSUPPORTED,
        "%s: the EMA under '%s' is a list, and %s; save it under the parameters' names",
        state_name(ema->state), ema->path,
        has_order(model) ? "its shapes do not tell which of the model's tensors it holds"
                         : "the order of the model's parameters is not recorded");
}

/* A pickled copy of the model without its parallel wrapper keeps the names of its own state_dict().
 */
static bool is_bare_module(const Matcher *matcher, const Weights *ema)
{
    WEIGHTS_FOR_EACH (weight, ema)
        if (!weight->is_in_module || !g_hash_table_contains(matcher->exact, weight->name))
            return false;
    return ema->items->len == matcher->model->items->len;
}

Weights *ema_align(Weights *model, Weights *ema, GError **error)
{
    if (!value_key(ema->place, 0) && value_tensor(value_item(ema->place, 0)))
        return align_list(model, ema, error);
    if (!model)
        return weights_ref(ema);
    g_auto(Matcher) matcher = matcher_new(model, ema);
    if (is_bare_module(&matcher, ema))
        return weights_ref(ema);
    g_autoptr(Weights) renamed = match_names(&matcher, ema, NULL);
    return renamed ? complete(model, renamed) : weights_ref(ema);
}

static bool is_under(const GPtrArray *prefixes, const char *name)
{
    for (guint i = 0; i < prefixes->len; i++)
        if (g_str_has_prefix(name, prefixes->pdata[i]))
            return true;
    return false;
}

/* `model_ema.` and `ema_model.` both suggest `model.`. */
static char *hint_of(const char *prefix)
{
    static Pattern word = {.source = "(?<![^.])ema[-_]|[-_]ema(?=\\.$)"};
    g_autofree char *plain = weights_unwrap_name(prefix);
    return g_regex_replace_literal(pattern_regex(&word), plain, -1, 0, "", 0, NULL);
}

bool ema_split(Weights *state_dict, InnerEma *found)
{
    g_autoptr(GPtrArray) prefixes = ema_prefixes(state_dict, 1);
    /* The model and its EMA may both belong to one module, as to a Lightning module's `model`. */
    bool is_nested = prefixes->len == 0;
    if (is_nested) {
        g_ptr_array_unref(prefixes);
        prefixes = ema_prefixes(state_dict, 2);
    }
    g_autoptr(Weights) model = weights_derive(state_dict);
    g_autoptr(Weights) stored = weights_derive(state_dict);
    g_autoptr(Weights) tracked = weights_derive(state_dict);
    WEIGHTS_FOR_EACH (weight, state_dict)
        weights_add(is_under(prefixes, weight->name) ? stored : model, *weight);
    if (prefixes->len == 0)
        return false;
    g_auto(Matcher) matcher = matcher_new(model, stored);
    for (guint i = 0; i < prefixes->len; i++) {
        g_autoptr(Weights) part = weights_strip_prefix(stored, prefixes->pdata[i]);
        g_autofree char *hint = hint_of(prefixes->pdata[i]);
        g_autoptr(Weights) renamed = match_names(&matcher, part, hint);
        /* A quantizer's running mean of its codebook is no EMA of the model. */
        if (!renamed || (is_nested && renamed->items->len == 1))
            return false;
        guint before = tracked->items->len;
        Weights *both = weights_override(tracked, renamed);
        weights_unref(tracked);
        tracked = both;
        /* Two averages of the same weights, at different rates. */
        if (tracked->items->len != before + renamed->items->len)
            return false;
    }
    stored->place = NULL;
    Weights *aligned = complete(model, tracked);
    *found = (InnerEma){g_steal_pointer(&model), g_steal_pointer(&stored), aligned};
    return true;
}

/* What the names of a wrapper's EMA start with, to be freed; NULL if these are no wrapper's. */
static char *find_wrapped(const Weights *weights)
{
    static const char *const wrappers[][2] = {{"n_averaged", "module."}, {"initted", "ema_model."}};
    WEIGHTS_FOR_EACH (weight, weights) {
        const char *dot = strrchr(weight->name, '.'), *last = dot ? dot + 1 : weight->name;
        for (size_t i = 0; i < G_N_ELEMENTS(wrappers); i++) {
            if (!g_str_equal(last, wrappers[i][0]))
                continue;
            g_autofree char *owner = g_strndup(weight->name, (size_t)(last - weight->name));
            WEIGHTS_FOR_EACH (other, weights)
                if (!g_str_has_prefix(other->name, owner))
                    return NULL;
            return g_strconcat(owner, wrappers[i][1], NULL);
        }
    }
    return NULL;
}

bool ema_unwrap(Weights *wrapper, InnerEma *found)
{
    g_autofree char *prefix = find_wrapped(wrapper);
    g_autoptr(Weights) ema = prefix ? weights_strip_prefix(wrapper, prefix) : NULL;
    if (!ema || ema->items->len == 0)
        return false;
    Weights *rest = weights_derive(wrapper);
    rest->place = NULL;
    WEIGHTS_FOR_EACH (weight, wrapper)
        if (!g_str_has_prefix(weight->name, prefix))
            weights_add(rest, *weight);
    *found = (InnerEma){weights_ref(ema), rest, weights_ref(ema)};
    return true;
}

void inner_ema_clear(InnerEma *inner)
{
    weights_unref(inner->model);
    weights_unref(inner->stored);
    weights_unref(inner->aligned);
}
