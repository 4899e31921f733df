/*
 * A master has its weight's shape, or is a grid of flattened blocks (fully_sharded_model_space):
 * a weight of [X, Y] that the ranks hold in blocks of [x, y] has a master of [X/x, Y/y, x*y].
 */
#include "shards/masters.h"
#include "base/log.h"
#include "shards/megatron/megatron.h"
#include "shards/tiling.h"

/* False unless the master is such a grid. */
static bool find_block(const Tensor *master, const Tensor *weight, Shape *block)
{
    if (master->rank != weight->rank + 1 || tensor_count(weight) == 0)
        return false;
    *block = (Shape){.rank = weight->rank, .count = 1};
    for (unsigned i = 0; i < weight->rank; i++) {
        if (master->shape[i] == 0 || weight->shape[i] % master->shape[i] != 0)
            return false;
        block->sizes[i] = weight->shape[i] / master->shape[i];
        block->count *= block->sizes[i];
    }
    return block->count == master->shape[weight->rank];
}

static const Value *unflatten(const Tensor *master, const Tensor *weight, const Shape *block,
                              Graph *graph)
{
    Shape shape = shape_of(weight);
    g_autoptr(Blob) bytes = tensor_open(master);
    g_autoptr(Tiling) tiling = tiling_new(bytes->name, master->dtype, &shape, NULL);
    uint64_t size = block->count * dtype_info(master->dtype)->size;
    for (uint64_t number = 0; number < shape.count / block->count; number++) {
        uint64_t offsets[LIMIT_RANK], rest = number;
        for (unsigned i = shape.rank; i-- > 0; rest /= master->shape[i])
            offsets[i] = rest % master->shape[i] * block->sizes[i];
        tiling_add(tiling, offsets, block->sizes, &(Tile){bytes, number * size, size});
    }
    return tiling_finish(tiling, graph);
}

/* In the weight's shape; NULL if it does not fit. */
static const Value *fit(const Value *stored, const Tensor *weight, Graph *graph)
{
    const Tensor *master = value_sound_tensor(stored);
    Shape block;
    if (!master || master->dtype != DTYPE_F32)
        return NULL;
    if (tensor_same_shape(master, weight))
        return stored;
    if (!find_block(master, weight, &block))
        return NULL;
    uint64_t cost = tensor_count(weight) / block.count * tiling_tile_cost(block.rank);
    return graph_cost(graph) + cost <= LIMIT_GRAPH_BYTES ? unflatten(master, weight, &block, graph)
                                                         : NULL;
}

/* The weights, with each that has a master replaced. *wrong names a master that does not fit. */
static const Value *replace(const Value *weights, const Value *masters, Graph *graph, GArray *pairs,
                            const char **wrong)
{
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; value_text(value_key(masters, i)); i++)
        g_hash_table_insert(by_name, (char *)value_text(value_key(masters, i)),
                            (void *)value_item(masters, i));
    Value *dict = graph_value(graph, VALUE_DICT);
    for (size_t i = 0; value_text(value_key(weights, i)) && !*wrong; i++) {
        const Value *item = value_item(weights, i);
        MasterPair pair = {value_text(value_key(weights, i)), .weight = value_sound_tensor(item)};
        const Value *master = pair.weight ? g_hash_table_lookup(by_name, pair.name) : NULL;
        if (master) {
            item = fit(master, pair.weight, graph);
            pair.master = value_sound_tensor(item);
            *wrong = pair.master ? NULL : pair.name;
            g_array_append_val(pairs, pair);
        }
        graph_put(graph, dict, value_key(weights, i), item);
    }
    return dict;
}

/* Puts the embeddings and the output layer at the two ends, which are always sampled. */
static int compare_pairs(const void *a, const void *b)
{
    const MasterPair *one = a, *other = b;
    int place = !!strstr(one->name, "output_layer") - !!strstr(one->name, "word_embeddings");
    int other_place =
        !!strstr(other->name, "output_layer") - !!strstr(other->name, "word_embeddings");
    return place - other_place;
}

State *megatron_open_masters(State *stored, GError **error)
{
    const Value *root = state_root(stored);
    const Value *masters = value_get(value_get(root, "optimizer"), MEGATRON_MASTERS);
    const Value *weights = value_get(root, megatron_weights_key(root));
    if (!masters)
        return state_ref(stored);
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(GArray) pairs = g_array_new(false, false, sizeof(MasterPair));
    const char *wrong = NULL;
    const Value *exact = replace(weights, masters, graph, pairs, &wrong);
    /* 0.19 can misplace masters after a padded bucket, such as that of tied embeddings. */
    g_array_sort(pairs, compare_pairs);
    if (!wrong && !masters_verify(pairs, &wrong, error))
        return NULL;
    if (wrong)
        log_warning("%s: the master of '%s' does not match its weight, so views use the weights",
                    state_name(stored), wrong);
    if (wrong || pairs->len == 0)
        return state_ref(stored);
    Value *copy = graph_value(graph, VALUE_DICT);
    for (size_t i = 0; i < value_count(root); i++)
        graph_put(graph, copy, value_key(root, i),
                  value_item(root, i) == weights ? exact : value_item(root, i));
    shard_keep(graph, stored);
    g_autofree char *id = g_strconcat("masters ", state_id(stored), NULL);
    State *state = state_new(g_steal_pointer(&graph), copy, NULL, state_name(stored), id);
    state_mark_masters(state);
    return state;
}
