#include "base/memo.h"
#include "format/reader.h"
#include "pickle/search.h"

/* Enough for a zip's end records and, in a small model, its directory. */
#define TAIL_HINT 4096

struct State {
    Graph *graph;
    const Value *root, *metadata;
    char *name, *id;
    bool has_masters;
};

static const Reader *const readers[] = {&safetensors_reader, &torch_zip_reader,
                                        &torch_legacy_reader};

static const Reader *detect(Blob *file, GError **error)
{
    uint8_t head[READER_HEAD_SIZE] = {0};
    blob_prefetch(file, sizeof head, 0);
    blob_prefetch(file, TAIL_HINT, file->size - MIN(file->size, TAIL_HINT));
    if (!blob_read(file, head, MIN(file->size, sizeof head), 0, error))
        return NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(readers); i++) {
        if (readers[i]->detect(head))
            return readers[i];
    }
    if (file->size < sizeof head)
        return fail_null(error, CKPT_ERROR_INCOMPLETE,
                         "%s: is %s; let the save finish or copy the file again", file->name,
                         file->size ? "cut short" : "empty");
    return fail_null(error, CKPT_ERROR_FORMAT, "%s: is neither a torch file nor a safetensors file",
                     file->name);
}

bool state_check_file(Blob *file, GError **error)
{
    const Reader *reader = detect(file, error);
    if (!reader)
        return false;
    if (reader->check)
        return reader->check(file, error);
    g_autoptr(State) state = state_open_file(file, error);
    return state != NULL;
}

static void *build(void *input, size_t *cost, GError **error)
{
    const Reader *reader = detect(input, error);
    State *state = reader ? reader->open(input, error) : NULL;
    if (state)
        *cost = state_cost(state);
    return state;
}

State *state_open_file(Blob *file, GError **error)
{
    static const MemoKind kind = {
        .build = build, .ref = (MemoRef)state_ref, .unref = (GDestroyNotify)state_unref};
    return memo_get(&kind, file->id, file, error);
}

State *state_new(Graph *graph, const Value *root, const Value *metadata, const char *name,
                 const char *id)
{
    State *state = g_atomic_rc_box_new(State);
    *state = (State){.graph = graph,
                     .root = root,
                     .metadata = metadata,
                     .name = g_strdup(name),
                     .id = id ? g_strdup(id) : g_uuid_string_random()};
    return state;
}

size_t state_cost(const State *state)
{
    return sizeof *state + graph_cost(state->graph) + strlen(state->name) + strlen(state->id);
}

const Value *state_root(const State *state)
{
    return state->root;
}

const char *state_metadata(const State *state, const char *key)
{
    return value_text(value_get(state->metadata, key));
}

const char *state_name(const State *state)
{
    return state->name;
}

const char *state_id(const State *state)
{
    return state->id;
}

bool state_has_optimizer(const State *state)
{
    g_auto(GraphSearch) search = {0};
    return graph_search_has_optimizer(&search, state->root);
}

void state_mark_masters(State *state)
{
    state->has_masters = true;
}

bool state_has_masters(const State *state)
{
    return state->has_masters;
}

State *state_ref(State *state)
{
    return g_atomic_rc_box_acquire(state);
}

static void state_clear(void *data)
{
    State *state = data;
    graph_free(state->graph);
    g_free(state->name);
    g_free(state->id);
}

void state_unref(State *state)
{
    if (state)
        g_atomic_rc_box_release_full(state, state_clear);
}
