#include "base/memo.h"
#include "format/file_format.h"
#include "format/reader.h"
#include "pickle/search.h"

struct State {
    Graph *graph;
    const Value *root, *metadata;
    char *name, *id;
    bool has_masters;
    Framework framework;
    const Value *files;
};

bool state_check_file(Blob *file, GError **error)
{
    const FileFormat *format = file_format_detect(file, error);
    if (!format)
        return false;
    if (format->check)
        return format->check(file, error);
    g_autoptr(State) state = state_open_file(file, error);
    return state != NULL;
}

static void *build(void *input, size_t *cost, GError **error)
{
    const FileFormat *format = file_format_detect(input, error);
    State *state = format ? format->open(input, error) : NULL;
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

const Value *state_all_metadata(const State *state)
{
    return state->metadata;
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

void state_set_framework(State *state, Framework framework, const Value *files)
{
    state->framework = framework;
    state->files = files;
}

Framework state_framework(const State *state)
{
    return state->framework;
}

const Value *state_files(const State *state)
{
    return state->files;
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
