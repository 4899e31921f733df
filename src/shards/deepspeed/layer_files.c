#include "shards/deepspeed/layer_files.h"

#include "base/parallel.h"

#include <inttypes.h>
#include <stdatomic.h>

typedef struct {
    Dir *dir;
    const GPtrArray *entries;
    GPtrArray *states;
    _Atomic size_t cost;
} Reading;

static bool open_part(size_t index, void *data, GError **error)
{
    Reading *reading = data;
    g_autoptr(Blob) file = dir_open_blob(reading->dir, reading->entries->pdata[index], error);
    State *state = reading->states->pdata[index] = file ? shard_open_once(file, error) : NULL;
    if (!state)
        return false;
    reading->cost += state_cost(state);
    return reading->cost <= LIMIT_GRAPH_BYTES ||
           fail(error, CKPT_ERROR_LIMIT,
                "%s: its layers' or experts' objects take more than the limit of %d MiB; convert "
                "it with the trainer's own tool",
                reading->dir->name, LIMIT_GRAPH_BYTES >> 20);
}

static bool add_layer(State *state, int64_t layer, Value *module, Graph *graph, GError **error)
{
    const Value *root = state_root(state);
    shard_keep(graph, state);
    for (size_t i = 0; i < value_count(root); i++) {
        const char *key = value_text(value_key(root, i));
        if (!key)
            return fail(error, CKPT_ERROR_FORMAT, "%s: is no state dict; save the checkpoint again",
                        state_name(state));
        /* The experts of a model that is nothing but one such layer start with a stray dot. */
        g_autofree char *name = layer >= 0 ? g_strdup_printf("%" PRId64 ".%s", layer, key)
                                           : g_strdup(key + (*key == '.'));
        graph_put(graph, module, graph_text(graph, name), value_item(root, i));
        if (!graph_check_size(graph, state_name(state), error))
            return false;
    }
    return true;
}

bool layer_files_read(const ZeroFiles *files, const GPtrArray *entries, Value *module, Graph *graph,
                      GError **error)
{
    g_autoptr(GPtrArray) states = g_ptr_array_new_with_free_func((GDestroyNotify)state_unref);
    g_ptr_array_set_size(states, (int)entries->len);
    Reading reading = {.dir = files->dir, .entries = entries, .states = states};
    bool ok = parallel_for(entries->len, open_part, &reading, error);
    for (guint i = 0; ok && i < entries->len; i++)
        ok =
            add_layer(states->pdata[i], zero_layer_number(entries->pdata[i]), module, graph, error);
    return ok;
}
