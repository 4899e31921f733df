/*
 * A Checkpointer's folder is one tree. A CheckpointManager's step has a folder for each item:
 *
 *   _CHECKPOINT_METADATA   {"item_handlers": {"state": "...StandardCheckpointHandler", ...},
 *                           "metrics": {...}, "commit_timestamp_nsecs": 1798520256582188882}
 *   state/_METADATA        a tree, under any name
 *   metrics/metrics        {"loss": 0.5}
 */
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "format/arrays/array_tree.h"
#include "shards/orbax/ocdbt.h"
#include "shards/orbax/pytree.h"
#include "shards/shards.h"

#define STEP_METADATA "_CHECKPOINT_METADATA"
#define COMMIT_FILE "commit_success.txt"
#define METRICS_FILE "metrics/metrics"
#define MAX_JSON_BYTES ((size_t)4 << 20)
#define MAX_METRICS_DEPTH 3

static bool orbax_detect(const Listing *listing)
{
    return listing_find(listing, STEP_METADATA) || listing_find(listing, PYTREE_METADATA) ||
           listing_find(listing, OCDBT_MANIFEST) || listing_find(listing, "ocdbt.process_0");
}

/* True with NULL if there is no such file. */
static bool read_json(const KeyStore *files, const char *path, json_object **root, GError **error)
{
    const StoredValue *value = key_store_find(files, path);
    *root = value ? json_read(value->file, MAX_JSON_BYTES, error) : NULL;
    return !value || *root;
}

/* On an object store no rename publishes a step, so only these two say that it is finished. */
static bool check_committed(const KeyStore *files, json_object *about, GError **error)
{
    json_object *time = NULL;
    if (json_object_object_get_ex(about, "commit_timestamp_nsecs", &time) && !time &&
        !key_store_find(files, COMMIT_FILE))
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: Orbax has not committed it; let the save finish", key_store_name(files));
    return true;
}

/* Whether the step says that the item is a tree of arrays. */
static bool is_declared_tree(json_object *handlers, const char *item)
{
    static Pattern tree_handler = {.source = "(?:Standard|PyTree)(?:Checkpoint)?Handler$"};
    const char *handler = json_text(handlers, item);
    return handler && pattern_matches(&tree_handler, handler);
}

static bool check_declared_items(const KeyStore *files, json_object *about, GError **error)
{
    json_object *handlers = json_member(about, "item_handlers", json_type_object);
    struct json_object_iter member;
    if (!handlers)
        return true;
    json_object_object_foreachC(handlers, member)
    {
        g_autofree char *path = path_join(member.key, PYTREE_METADATA);
        g_autoptr(Blob) file = NULL;
        if (is_declared_tree(handlers, member.key) && !(file = key_store_open(files, path, error)))
            return false;
    }
    return true;
}

/* A tree that a trainer saves beside its model. */
static bool is_bookkeeping(const char *item)
{
    static Pattern name = {.source = "^(?:step|metrics|metadata|config)$|(?:^|_)(?:rngs?|prng|data("
                                     "?:set|loader)?|iter(?:ator)?)(?:$|_)"};
    return pattern_matches(&name, item);
}

bool orbax_may_be_weights(const char *item)
{
    return !is_bookkeeping(item) && !array_tree_is_optimizer(item);
}

/* Where the step does not declare its items, a tree's database shows one that lacks _METADATA. */
static bool is_tree(const KeyStore *files, const char *item)
{
    g_autofree char *metadata = path_join(item, PYTREE_METADATA);
    g_autofree char *manifest = path_join(item, OCDBT_MANIFEST);
    return key_store_find(files, metadata) ||
           (!key_store_find(files, STEP_METADATA) && orbax_may_be_weights(item) &&
            key_store_find(files, manifest));
}

/* One item that holds weights is the root, as if a Checkpointer had saved it; several keep their
 * names. */
static const Value *read_items(KeyStore *files, const Listing *listing, Graph *graph, size_t *cost,
                               GError **error)
{
    Value *items = graph_value(graph, VALUE_DICT);
    const Value *model = NULL;
    size_t models = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->entries[i].name;
        if (!is_tree(files, name))
            continue;
        const Value *tree = pytree_read(files, name, graph, cost, error);
        if (!tree)
            return NULL;
        if (is_bookkeeping(name))
            continue;
        graph_put(graph, items, graph_text(graph, name), tree);
        if (!array_tree_is_optimizer(name)) {
            model = tree;
            models++;
        }
    }
    if (models == 0)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: no item of this Orbax step is a tree of weights; save one with "
                         "StandardSave",
                         key_store_name(files));
    return models == 1 ? model : items;
}

static State *orbax_open(Dir *dir, const Listing *listing, GError **error)
{
    g_autoptr(KeyStore) files = key_store_of_files(dir, listing, error);
    g_autoptr(json_object) about = NULL;
    if (!files || !read_json(files, STEP_METADATA, &about, error) ||
        !check_committed(files, about, error) || !check_declared_items(files, about, error))
        return NULL;
    g_autoptr(Graph) graph = graph_new();
    size_t cost = key_store_cost(files);
    bool is_step =
        about ? !listing_find(listing, PYTREE_METADATA) && !json_text(about, "item_handlers")
              : !orbax_detect(listing);
    const Value *root = is_step ? read_items(files, listing, graph, &cost, error)
                                : pytree_read(files, "", graph, &cost, error);
    if (!root)
        return NULL;
    graph_charge(graph, cost);
    State *state = state_new(g_steal_pointer(&graph), root, NULL, dir->name, NULL);
    state_set_framework(state, FRAMEWORK_JAX, NULL);
    return state;
}

static bool orbax_check(Dir *dir, const Listing *listing, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(State) state = shards_open(&orbax_format, dir, listing, &failure);
    return state || error_is(failure, CKPT_ERROR_UNSUPPORTED) || error_propagate(error, &failure);
}

static void add_numbers(Graph *graph, Value *dict, json_object *object, unsigned depth)
{
    struct json_object_iter member;
    if (!json_object_is_type(object, json_type_object) || depth == MAX_METRICS_DEPTH)
        return;
    json_object_object_foreachC(object, member)
    {
        double number = 0;
        bool is_number = json_number(object, member.key, &number);
        Value *item = graph_value(graph, is_number ? VALUE_FLOAT : VALUE_DICT);
        if (is_number)
            item->real = number;
        add_numbers(graph, item, member.val, depth + 1);
        graph_put(graph, dict, graph_text(graph, member.key), item);
    }
}

/* The metrics that were given to save(). */
static State *orbax_open_values(Dir *dir, const Listing *listing, GError **error)
{
    g_autoptr(KeyStore) files = key_store_of_files(dir, listing, error);
    g_autoptr(json_object) about = NULL;
    g_autoptr(json_object) given = NULL;
    if (!files || !read_json(files, METRICS_FILE, &given, error) ||
        (!given && !read_json(files, STEP_METADATA, &about, error)))
        return NULL;
    Graph *graph = graph_new();
    Value *root = graph_value(graph, VALUE_DICT), *metrics = graph_value(graph, VALUE_DICT);
    add_numbers(graph, metrics, given ? given : json_member(about, "metrics", json_type_object), 0);
    graph_put(graph, root, graph_text(graph, "metrics"), metrics);
    return state_new(graph, root, NULL, dir->name, NULL);
}

const ShardFormat orbax_format = {.resumes = true,
                                  .has_subfolders = true,
                                  .detect = orbax_detect,
                                  .check = orbax_check,
                                  .open = orbax_open,
                                  .open_values = orbax_open_values};
