/* Where in a checkpoint the weights are: where the user says, where trainers put them, or a guess.
 */
#include "base/text.h"
#include "format/arrays/array_tree.h"
#include "format/weights.h"
#include "pickle/search.h"
#include "tensor/limits.h"

#define MAX_GUESS_DEPTH 6
#define MAX_LISTED 12
#define MAX_PARTS 32

typedef struct {
    GraphSearch *search;
    GHashTable *seen;
    GString *path;
    GPtrArray *paths;   /* Of the candidates, up to one more than are listed. */
    const Value *first; /* The first candidate. */
} Finder;

/* Metrics, counters and the state of a random generator are tensors too, but make no model. */
static bool is_weighty(const Value *key, const Tensor *tensor)
{
    bool dotted = memchr(key->text, '.', MIN(key->count, LIMIT_NAME_BYTES)) != NULL;
    return tensor->unsupported_reason ||
           (tensor->rank > 0 && (dotted || dtype_is_floating(tensor->dtype)));
}

/* Whether it is a dict with tensors of its own, under names. */
static bool has_named_tensors(const Value *value, bool weighty)
{
    for (size_t i = 0; i < value_count(value); i++) {
        const Tensor *tensor = value_tensor(value_item(value, i));
        const Value *key = value_key(value, i);
        if (tensor && value_is(key, VALUE_TEXT) && (!weighty || is_weighty(key, tensor)))
            return true;
    }
    return false;
}

/* A counter or a decay that stands beside nested tensors does not make a wrapper a state dict. */
static bool is_state_dict(GraphSearch *search, const Value *value)
{
    if (has_named_tensors(value, true))
        return true;
    for (size_t i = 0; i < value_count(value); i++) {
        const Value *item = value_item(value, i);
        if (!value_tensor(item) && graph_search_has_tensors(search, item))
            return false;
    }
    return has_named_tensors(value, false);
}

/*
 * Whether it is a dict of state dicts that make one network, as a backbone and a projector do.
 * Their keys must not say that they are whole networks side by side. A part may be one learned
 * number or have parts of its own. Settings may lie among a model's parts; beside an EMA's dicts
 * they mark a wrapper.
 */
static bool is_dict_of_parts(GraphSearch *search, const Value *value, bool is_model)
{
    static Pattern other_model = {
        .source = "^(?:net_?)?[gd](?:_?[ab\\d])?$|(?:^|[-_.])(?:gen|disc?|dsc|ema|avg|swa|best|raw)"
                  "(?:$|[-_.\\d])|generator|discriminator|critic|(?<![a-z])actor|teacher|student|"
                  "online|target|"
                  "shadow|backup|fold|seed|epoch|state_dict|^(?:model|net)?_?\\d*$"};
    static Pattern learned = {.source = "scale|temp|bias|gain|^(?:log_)?(?:tau|alpha|beta|gamma)$"};
    size_t parts = 0;
    for (size_t i = 0; i < value_count(value); i++) {
        const char *key = value_text(value_key(value, i));
        const Value *part = value_item(value, i);
        bool is_empty = value_is(value_items(part), VALUE_DICT) && value_count(part) == 0;
        if (i == MAX_PARTS || !key)
            return false;
        bool is_setting =
            !is_empty && !value_tensor(part) && !graph_search_has_tensors(search, part);
        if (is_setting && is_model)
            continue;
        if (is_setting || pattern_matches(&other_model, key) ||
            weights_is_bookkeeping(value_key(value, i)) ||
            graph_search_is_optimizer(search, value_key(value, i), part) ||
            !(value_tensor(part) ? pattern_matches(&learned, key)
                                 : value_is(value_items(part), VALUE_DICT)))
            return false;
        parts++;
    }
    return parts > 1;
}

static void search_under(Finder *finder, const Value *value, unsigned depth)
{
    if (finder->paths->len > MAX_LISTED || !g_hash_table_add(finder->seen, (void *)value))
        return;
    if (has_named_tensors(value, true) || graph_search_is_module(finder->search, value)) {
        if (finder->paths->len == 0)
            finder->first = value;
        g_ptr_array_add(finder->paths, g_strdup(finder->path->str));
        /* The top may have a stray tensor beside the real weights. */
        if (depth > 0)
            return;
    }
    size_t path_len = finder->path->len;
    for (size_t i = 0; depth < MAX_GUESS_DEPTH && i < value_count(value); i++) {
        const Value *key = value_key(value, i), *item = value_item(value, i);
        if (!graph_search_spend(finder->search, 1))
            return;
        if (!value_tensor(item) && graph_search_has_tensors(finder->search, item) &&
            !weights_is_bookkeeping(key) && !graph_search_is_optimizer(finder->search, key, item) &&
            weights_extend_path(finder->path, value, i))
            search_under(finder, item, depth + 1);
        g_string_truncate(finder->path, path_len);
    }
}

static Weights *fail_ambiguous(const State *state, const char *option, const GPtrArray *paths,
                               GError **error)
{
    g_autoptr(GString) list = g_string_new(NULL);
    for (guint i = 0; i < MIN(paths->len, MAX_LISTED); i++) {
        const char *path = paths->pdata[i];
        g_string_append_printf(list, "%s'%s'%s", i ? ", " : "", path,
                               *path ? "" : " (the whole file)");
    }
    return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                     "%s: the weights could be under %s%s; choose with %s=KEY", state_name(state),
                     list->str, paths->len > MAX_LISTED ? " and more" : "", option);
}

static Weights *guess(State *state, const char *option, GraphSearch *search, GError **error)
{
    const Value *root = state_root(state);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GString) path = g_string_new(NULL);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    Finder finder = {.search = search, .seen = seen, .path = path, .paths = paths};
    if (!graph_search_is_optimizer(search, NULL, root))
        search_under(&finder, root, 0);
    if (!graph_search_check(search, state_name(state), error))
        return NULL;
    if (paths->len > 1)
        return fail_ambiguous(state, option, paths, error);
    if (paths->len == 1)
        return weights_collect(state, finder.first, paths->pdata[0], error);
    if (is_state_dict(search, root))
        return weights_collect(state, root, "", error);
    return fail_null(error, CKPT_ERROR_ABSENT,
                     "%s: holds no state dict; if it has weights, as tensors and not as numpy "
                     "arrays, say where with %s=KEY",
                     state_name(state), option);
}

Weights *weights_find(State *state, const WeightsQuery *query, GError **error)
{
    const Value *root = state_root(state);
    if (query->path)
        return weights_collect(state, value_at(root, query->path), query->path, error);
    if (state_framework(state) != FRAMEWORK_TORCH)
        return array_tree_weights(state, !query->guess, error);
    g_auto(GraphSearch) search = {0};
    if (query->guess && graph_search_is_module(&search, root))
        return weights_collect(state, root, "", error);
    const char *module = NULL;
    for (const char *const *known = query->known; known && *known; known++) {
        const Value *place = value_at(root, *known);
        if (is_state_dict(&search, place) || weights_is_grouping(value_key(place, 0)) ||
            (is_dict_of_parts(&search, place, query->guess) &&
             graph_search_has_tensors(&search, place)))
            return weights_collect(state, place, *known, error);
        if (!module && graph_search_is_module(&search, place))
            module = *known;
    }
    if (!graph_search_check(&search, state_name(state), error))
        return NULL;
    if (module)
        return weights_collect(state, value_at(root, module), module, error);
    if (query->guess)
        return guess(state, query->option, &search, error);
    return fail_null(error, CKPT_ERROR_ABSENT,
                     "%s: has no such weights under a known key; say where they are with %s=KEY",
                     state_name(state), query->option);
}
