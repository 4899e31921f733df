/*
 * What torch's HuggingFaceStorageWriter saves with save_distributed, unless it consolidates:
 *
 *   shard-0000R-model-0000I-of-0000N.safetensors   rank R's pieces of group I, both from 1
 *
 * A header's DCP_SHARDING_INFO is JSON: {NAME: {"saved_offsets": [...]}}. There is no index, and
 * neither the number of ranks nor a whole shape is recorded: a tensor ends where its pieces do.
 */
#include "base/json_scanner.h"
#include "base/parallel.h"
#include "base/text.h"
#include "shards/shards.h"
#include "shards/tiling.h"

#include <inttypes.h>
#include <stdatomic.h>

static Pattern file_name = {.source =
                                "^shard-(\\d{1,7})-model-(\\d{1,7})-of-(\\d{1,7})\\.safetensors$"};

typedef struct {
    const char *name;
    Dtype dtype;
    unsigned rank;
    Tile tile;
    uint64_t box[]; /* The offsets, then the sizes. */
} Piece;

typedef struct {
    Dir *dir;
    GPtrArray *entries;
    GPtrArray *graphs; /* For each file, what holds its pieces... */
    GPtrArray *pieces; /* ...and an array of them. */
    _Atomic size_t cost;
} Reading;

static GPtrArray *find_files(const Listing *listing)
{
    GPtrArray *entries = g_ptr_array_new();
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        if (entry->kind == ENTRY_FILE && text_has_suffix(entry->name, ".safetensors") &&
            pattern_matches(&file_name, entry->name))
            g_ptr_array_add(entries, (void *)entry);
    }
    return entries;
}

static size_t count_files(const Listing *listing)
{
    g_autoptr(GPtrArray) entries = find_files(listing);
    return entries->len;
}

/* With an index they have been consolidated in place. */
static bool pieces_detect(const Listing *listing)
{
    return count_files(listing) > 0 && !listing_find(listing, "model.safetensors.index.json");
}

/* The first number from 1 up to `last` that no name has in that group of the pattern, or 0. */
static int64_t find_missing(const GPtrArray *entries, int group, int last_group)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    int64_t last = 0, number = 1;
    for (guint i = 0; i < entries->len; i++) {
        g_autoptr(GMatchInfo) match = NULL;
        g_regex_match(pattern_regex(&file_name), ((Entry *)entries->pdata[i])->name, 0, &match);
        g_hash_table_add(seen, GINT_TO_POINTER(shard_name_number(match, group)));
        last = MAX(last, shard_name_number(match, last_group));
    }
    while (g_hash_table_contains(seen, GINT_TO_POINTER(number)))
        number++;
    return number <= last ? number : 0;
}

static bool check_names(const Dir *dir, const GPtrArray *entries, GError **error)
{
    int64_t rank = find_missing(entries, 1, 1), group = find_missing(entries, 2, 3);
    return (!rank && !group) ||
           fail(error, CKPT_ERROR_INCOMPLETE,
                "%s: lacks %s-%05" PRId64 "-*.safetensors; let the save finish, or gather the "
                "files of all nodes",
                dir->name, rank ? "shard" : "shard-*-model", rank ? rank : group);
}

/* False unless it finds just `rank` offsets. */
static bool scan_offsets(Scanner *json, GString *key, uint64_t *offsets, unsigned rank)
{
    size_t count = SIZE_MAX;
    for (size_t i = 0; scanner_next(json, "{}", i); i++) {
        scanner_key(json, key);
        if (!g_str_equal(key->str, "saved_offsets")) {
            scanner_skip(json);
            continue;
        }
        for (count = 0; count < rank + 1 && scanner_next(json, "[]", count); count++)
            offsets[MIN(count, LIMIT_RANK - 1)] = scanner_size(json);
    }
    return count == rank;
}

static Piece *piece_new(Graph *graph, const char *name, const Tensor *tensor,
                        const uint64_t *offsets, Blob *file)
{
    Piece *piece = graph_alloc(graph, sizeof *piece + sizeof(uint64_t) * 2 * tensor->rank);
    piece->name = graph_text(graph, name)->text;
    piece->dtype = tensor->dtype;
    piece->rank = tensor->rank;
    piece->tile =
        (Tile){file, tensor->start, tensor_count(tensor) * dtype_info(tensor->dtype)->size};
    for (unsigned i = 0; i < tensor->rank; i++) {
        piece->box[i] = offsets[i];
        piece->box[tensor->rank + i] = tensor->shape[i];
    }
    return piece;
}

/* False unless the header says where each of its tensors belongs. */
static bool scan_pieces(const State *state, Blob *file, Graph *graph, GPtrArray *pieces)
{
    const Value *root = state_root(state);
    const Value *info = value_get(state_all_metadata(state), "DCP_SHARDING_INFO");
    if (!value_is(info, VALUE_TEXT))
        return false;
    g_autoptr(GHashTable) tensors = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < value_count(root); i++)
        g_hash_table_insert(tensors, (char *)value_key(root, i)->text, (void *)value_item(root, i));
    Scanner json = {.at = info->text, .end = info->text + info->count};
    g_autoptr(GString) name = g_string_new(NULL);
    g_autoptr(GString) key = g_string_new(NULL);
    for (size_t i = 0; scanner_next(&json, "{}", i); i++) {
        scanner_key(&json, name);
        const Tensor *tensor = value_sound_tensor(g_hash_table_lookup(tensors, name->str));
        uint64_t offsets[LIMIT_RANK] = {0};
        if (!tensor || !scan_offsets(&json, key, offsets, tensor->rank))
            return false;
        g_hash_table_remove(tensors, name->str);
        g_ptr_array_add(pieces, piece_new(graph, name->str, tensor, offsets, file));
    }
    return scanner_is_done(&json) && g_hash_table_size(tensors) == 0;
}

static bool read_file(size_t index, void *data, GError **error)
{
    Reading *reading = data;
    Blob *file = dir_open_blob(reading->dir, reading->entries->pdata[index], error);
    if (!file)
        return false;
    Graph *graph = reading->graphs->pdata[index];
    graph_keep(graph, file, (GDestroyNotify)blob_unref, 0);
    g_autoptr(State) state = shard_open_once(file, error);
    if (!state)
        return false;
    if (!scan_pieces(state, file, graph, reading->pieces->pdata[index]))
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: its DCP_SHARDING_INFO does not say where each of its tensors belongs; "
                    "consolidate the shards with the torch that saved them",
                    file->name);
    reading->cost += graph_cost(graph);
    return reading->cost <= LIMIT_GRAPH_BYTES ||
           fail(error, CKPT_ERROR_LIMIT,
                "%s: has so many pieces that they would take more than the limit of %d MiB; "
                "consolidate the shards",
                reading->dir->name, LIMIT_GRAPH_BYTES >> 20);
}

/* False if the pieces are not of one tensor. */
static bool find_shape(const GPtrArray *pieces, Shape *shape)
{
    const Piece *first = pieces->pdata[0];
    *shape = (Shape){.rank = first->rank};
    for (guint i = 0; i < pieces->len; i++) {
        const Piece *piece = pieces->pdata[i];
        if (piece->dtype != first->dtype || piece->rank != first->rank)
            return false;
        for (unsigned axis = 0; axis < shape->rank; axis++)
            shape->sizes[axis] =
                MAX(shape->sizes[axis], piece->box[axis] + piece->box[shape->rank + axis]);
    }
    return shape_count(shape->sizes, shape->rank, &shape->count);
}

static const Value *join(const Dir *dir, const GPtrArray *pieces, Graph *graph, GError **error)
{
    const Piece *first = pieces->pdata[0];
    Shape shape;
    if (!find_shape(pieces, &shape))
        return graph_unsupported_tensor(
            graph, "has pieces that do not fit together; gather one save's files");
    g_autoptr(Tiling) tiling = tiling_new(dir->name, first->dtype, &shape, NULL);
    for (guint i = 0; i < pieces->len; i++) {
        const Piece *piece = pieces->pdata[i];
        if (piece->tile.size > 0)
            tiling_add(tiling, piece->box, piece->box + shape.rank, &piece->tile);
    }
    if (tiling_has_gap(tiling))
        return fail_null(
            error, CKPT_ERROR_INCOMPLETE,
            "%s: lacks a shard-*.safetensors with a part of '%s'; let the save finish, "
            "or gather the files of all nodes",
            dir->name, first->name);
    const Value *tensor = tiling_finish(tiling, graph);
    return graph_check_size(graph, dir->name, error) ? tensor : NULL;
}

static const Value *join_all(const Reading *reading, Graph *graph, GError **error)
{
    g_autoptr(GPtrArray) tensors =
        g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint file = 0; file < reading->pieces->len; file++) {
        const GPtrArray *pieces = reading->pieces->pdata[file];
        for (guint i = 0; i < pieces->len; i++) {
            Piece *piece = pieces->pdata[i];
            GPtrArray *same = g_hash_table_lookup(by_name, piece->name);
            if (!same) {
                g_ptr_array_add(tensors, same = g_ptr_array_new());
                g_hash_table_insert(by_name, (char *)piece->name, same);
            }
            g_ptr_array_add(same, piece);
        }
    }
    Value *dict = graph_value(graph, VALUE_DICT);
    for (guint i = 0; i < tensors->len; i++) {
        const GPtrArray *pieces = tensors->pdata[i];
        const Value *tensor = join(reading->dir, pieces, graph, error);
        if (!tensor)
            return NULL;
        graph_put(graph, dict, graph_text(graph, ((Piece *)pieces->pdata[0])->name), tensor);
    }
    return dict;
}

static State *pieces_open(Dir *dir, const Listing *listing, GError **error)
{
    g_autoptr(GPtrArray) entries = find_files(listing);
    if (!check_names(dir, entries, error))
        return NULL;
    g_autoptr(GPtrArray) graphs = g_ptr_array_new_with_free_func((GDestroyNotify)graph_free);
    g_autoptr(GPtrArray) pieces = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    for (guint i = 0; i < entries->len; i++) {
        g_ptr_array_add(graphs, graph_new());
        g_ptr_array_add(pieces, g_ptr_array_new());
    }
    Reading reading = {.dir = dir, .entries = entries, .graphs = graphs, .pieces = pieces};
    if (!parallel_for(entries->len, read_file, &reading, error))
        return NULL;
    g_autoptr(Graph) graph = graph_new();
    const Value *root = join_all(&reading, graph, error);
    return root ? shard_state(g_steal_pointer(&graph), root, NULL, dir, listing, "hf-pieces")
                : NULL;
}

/* Only the headers show a gap, and they are all that opening reads. */
static bool pieces_check(Dir *dir, const Listing *listing, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(State) state = shards_open(&hf_pieces_format, dir, listing, &failure);
    if (!error_is(failure, CKPT_ERROR_UNSUPPORTED) && !error_is(failure, CKPT_ERROR_LIMIT))
        return state || error_propagate(error, &failure);
    g_autoptr(GPtrArray) entries = find_files(listing);
    return shard_check_files(dir, entries, error);
}

const ShardFormat hf_pieces_format = {
    .detect = pieces_detect,
    .check = pieces_check,
    .open = pieces_open,
    .open_values = shard_open_no_values,
    .count_unrecorded = count_files,
};
