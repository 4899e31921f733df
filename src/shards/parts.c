#include "shards/parts.h"

#include "base/memo.h"
#include "base/text.h"
#include "format/weights.h"
#include "shards/common.h"

#define REMEDY "gather the parts with the trainer's own tool"

static const Part *part_at(const Parts *parts, guint index)
{
    return &g_array_index(parts->files, Part, index);
}

static int by_number(const void *a, const void *b)
{
    int64_t one = ((const Part *)a)->number, other = ((const Part *)b)->number;
    return (one > other) - (one < other);
}

Parts *parts_new(Dir *dir, Listing *listing, GArray *files, GError **error)
{
    g_array_sort(files, by_number);
    g_autoptr(GString) ids = g_string_new("parts");
    for (guint i = 0; i < files->len; i++) {
        g_autoptr(Blob) file = dir_open_blob(dir, g_array_index(files, Part, i).entry, error);
        if (!file)
            return NULL;
        text_append_field(ids, file->id);
    }
    Parts parts = {dir_ref(dir), listing_ref(listing), g_array_ref(files),
                   text_digest(ids->str, ids->len)};
    return g_memdup2(&parts, sizeof parts);
}

void parts_free(Parts *parts)
{
    g_array_unref(parts->files);
    listing_unref(parts->listing);
    dir_unref(parts->dir);
    g_free(parts->id);
    g_free(parts);
}

/* The N of "-of-N", or 0. */
static int64_t stated_count(const Parts *parts)
{
    const char *of = g_strrstr(part_at(parts, 0)->entry->name, "-of-");
    return of ? g_ascii_strtoll(of + strlen("-of-"), NULL, 10) : 0;
}

bool parts_are_consecutive(const Parts *parts)
{
    for (guint i = 0; i < parts->files->len; i++)
        if (part_at(parts, i)->number != MIN(part_at(parts, 0)->number, 1) + i)
            return false;
    return stated_count(parts) == 0 || stated_count(parts) == parts->files->len;
}

bool parts_check(const Parts *parts, GError **error)
{
    const Part *first = part_at(parts, 0);
    if (stated_count(parts) > parts->files->len)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s/%s: only %u of its parts are there; let the save or the copy finish",
                    parts->dir->name, first->entry->name, parts->files->len);
    g_autoptr(GPtrArray) entries = g_ptr_array_new();
    for (guint i = 0; i < parts->files->len; i++) {
        const Entry *entry = part_at(parts, i)->entry;
        if (entry->flags & ENTRY_OPEN)
            return fail(error, CKPT_ERROR_INCOMPLETE,
                        "%s/%s: is open for writing; let the save finish", parts->dir->name,
                        entry->name);
        g_ptr_array_add(entries, (void *)entry);
    }
    g_autoptr(GError) failure = NULL;
    /* Ranks may save in a format that is not read, and then have a `latest` but no views. */
    return shard_check_files(parts->dir, entries, &failure) ||
           (error_is(failure, CKPT_ERROR_INCOMPLETE) ? error_propagate
                                                     : error_ignore_permanent)(error, &failure);
}

typedef struct {
    const Parts *parts;
    const char *const *keys;
    Graph *graph;
    Value *tensors;
    GHashTable *seen; /* The names in `tensors`, which it borrows. */
    State *first;     /* The graph keeps it. */
    char *path;       /* Of the weights in the first. */
} Joining;

static bool add_part(Joining *joining, const Entry *entry, GError **error)
{
    g_autoptr(State) state = shard_open(joining->parts->dir, entry, error);
    WeightsQuery query = {.known = joining->keys, .guess = true, .option = "--weights-key"};
    g_autoptr(Weights) weights = state ? weights_find(state, &query, error) : NULL;
    if (!weights)
        return false;
    shard_keep(joining->graph, state);
    graph_keep(joining->graph, weights_ref(weights), (GDestroyNotify)weights_unref, 0);
    if (!joining->first) {
        joining->first = state;
        joining->path = g_strdup(weights->path);
    }
    if (!g_str_equal(joining->path, weights->path))
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: is one rank's or shard's file, and keeps its weights under another key "
                    "than %s; " REMEDY,
                    state_name(joining->first), entry->name);
    WEIGHTS_FOR_EACH (weight, weights) {
        if (!g_hash_table_add(joining->seen, (char *)weight->name))
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: is one rank's or shard's file, and '%s' is in several, which may each "
                        "hold a slice of it; " REMEDY,
                        state_name(joining->first), weight->name);
        graph_put(joining->graph, joining->tensors, graph_text(joining->graph, weight->name),
                  graph_tensor(joining->graph, weight->tensor));
    }
    return graph_check_size(joining->graph, state_name(state), error);
}

/* The first part's structure, less whatever else could be only a part, such as an EMA. */
static const Value *make_root(const Joining *joining)
{
    const Value *first = state_root(joining->first);
    if (!*joining->path || !value_get(first, joining->path))
        return joining->tensors;
    Value *root = graph_value(joining->graph, VALUE_DICT);
    for (size_t i = 0; value_key(first, i); i++) {
        const Value *item = value_item(first, i);
        if (g_strcmp0(value_text(value_key(first, i)), joining->path) == 0)
            graph_put(joining->graph, root, value_key(first, i), joining->tensors);
        else if (value_text(item) ||
                 (!value_tensor(item) && value_number(item, &(double){0}, NULL)))
            graph_put(joining->graph, root, value_key(first, i), item);
    }
    return root;
}

static void *join(void *input, size_t *cost, GError **error)
{
    Joining *joining = input;
    const Parts *parts = joining->parts;
    g_autoptr(Graph) graph = joining->graph = graph_new();
    g_autoptr(GHashTable) seen = joining->seen = g_hash_table_new(g_str_hash, g_str_equal);
    joining->tensors = graph_value(graph, VALUE_DICT);
    for (guint i = 0; i < parts->files->len; i++)
        if (!add_part(joining, part_at(parts, i)->entry, error))
            return NULL;
    const Value *root = make_root(joining);
    State *state = state_new(g_steal_pointer(&graph), root, state_all_metadata(joining->first),
                             state_name(joining->first), parts->id);
    *cost = state_cost(state);
    return state;
}

State *parts_open(const Parts *parts, const char *const *keys, GError **error)
{
    static const MemoKind kind = {
        .build = join, .ref = (MemoRef)state_ref, .unref = (GDestroyNotify)state_unref};
    Joining joining = {.parts = parts, .keys = keys};
    State *state = memo_get(&kind, parts->id, &joining, error);
    g_free(joining.path);
    return state;
}
