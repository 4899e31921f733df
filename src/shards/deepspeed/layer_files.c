#include "shards/deepspeed/layer_files.h"

#include <inttypes.h>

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
    g_autoptr(GPtrArray) states = shard_open_all(files->dir, entries, shard_open_entry_once, error);
    bool ok = states != NULL;
    for (guint i = 0; ok && i < entries->len; i++)
        ok =
            add_layer(states->pdata[i], zero_layer_number(entries->pdata[i]), module, graph, error);
    return ok;
}
