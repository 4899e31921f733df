/*
 * verl's FSDP checkpoints: each of W ranks saves its own state dict.
 *
 *   model_world_size_W_rank_R.pt         names to this rank's parts; buffers are plain and whole
 *   optim_world_size_W_rank_R.pt         needed only to resume
 *   extra_state_world_size_W_rank_R.pt   likewise
 *
 * Only blobs are taken from a rank's file, so that few parsed files are in memory at a time.
 */
#include "base/parallel.h"
#include "base/text.h"
#include "shards/shards.h"
#include "shards/tiling.h"
#include "shards/verl/placement.h"

#include <inttypes.h>

static const char *const kinds[] = {"model", "optim", "extra_state"};
static Pattern file_name = {
    .source = "^(?-i:(model|optim|extra_state)_world_size_([1-9]\\d{0,6})_rank_\\d+\\.pt)$"};

/* The world size in the name of a file of that kind; 0 for any other name. */
static int64_t world_size_of(const Entry *entry, const char *kind)
{
    g_autoptr(GMatchInfo) match = NULL;
    return entry->kind == ENTRY_FILE && g_str_has_prefix(entry->name, kind) &&
                   g_regex_match(pattern_regex(&file_name), entry->name, 0, &match)
               ? shard_name_number(match, 2)
               : 0;
}

static bool verl_detect(const Listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        if (world_size_of(&listing->entries[i], kinds[0]) > 0)
            return true;
    return false;
}

/* Appends every rank's file of a kind, unless there is none. Of two saves, the later counts. */
static bool find_ranks(const Dir *dir, const Listing *listing, const char *kind, GPtrArray *entries,
                       GError **error)
{
    const Entry *newest = NULL;
    for (const Entry *entry = listing->entries; entry < listing->entries + listing->count; entry++)
        if ((!newest || entry->mtime > newest->mtime) && world_size_of(entry, kind) > 0)
            newest = entry;
    int64_t ranks = newest ? world_size_of(newest, kind) : 0;
    for (int64_t rank = 0; rank < ranks; rank++) {
        g_autofree char *name =
            g_strdup_printf("%s_world_size_%" PRId64 "_rank_%" PRId64 ".pt", kind, ranks, rank);
        const Entry *entry = shard_find(dir, listing, name, error);
        if (!entry)
            return false;
        g_ptr_array_add(entries, (void *)entry);
    }
    return true;
}

static bool verl_check(Dir *dir, const Listing *listing, GError **error)
{
    g_autoptr(GPtrArray) entries = g_ptr_array_new();
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (!find_ranks(dir, listing, kinds[i], entries, error))
            return false;
    return shard_check_files(dir, entries, error);
}

/* What becomes of one name. A plain tensor has no tiling. */
typedef struct {
    const Value *key, *first; /* Rank 0's. */
    Tiling *tiling;
    const char *unsupported_reason;
} Slot;

typedef struct {
    Dir *dir;
    const GPtrArray *entries;
    size_t count;
    GMutex lock; /* Guards the two below. */
    Slot *slots;
    Graph *graph;
    size_t cost; /* Of the tiles so far, which the graph takes on only at the end. */
} RankMerge;

static void merge_clear(RankMerge *merge)
{
    for (size_t i = 0; i < merge->count; i++)
        tiling_free(merge->slots[i].tiling);
    g_free(merge->slots);
    g_mutex_clear(&merge->lock);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RankMerge, merge_clear)

static bool is_alike(const Slot *slot, const Value *key, const Value *item)
{
    if (g_strcmp0(value_text(key), value_text(slot->key)) != 0)
        return false;
    Dtype dtype, first_dtype;
    Shape shape = {0}, first_shape = {0};
    if (slot->tiling)
        return placement_whole(item, &dtype, &shape) &&
               placement_whole(slot->first, &first_dtype, &first_shape) && dtype == first_dtype &&
               shape.rank == first_shape.rank &&
               memcmp(shape.sizes, first_shape.sizes, sizeof shape.sizes) == 0;
    const Tensor *first = value_sound_tensor(slot->first), *tensor = value_sound_tensor(item);
    return !first || (tensor && tensor_same_shape(tensor, first));
}

static void add_pieces(RankMerge *merge, Slot *slot, const Value *item, GArray *pieces)
{
    g_array_set_size(pieces, 0);
    const char *reason = placement_pieces(item, pieces);
    slot->unsupported_reason = reason ? reason : slot->unsupported_reason;
    for (guint i = 0; i < pieces->len; i++) {
        const PlacedPiece *piece = &g_array_index(pieces, PlacedPiece, i);
        tiling_add_tensor(slot->tiling, piece->offsets, piece->tensor);
        graph_charge(merge->graph, PIECE_COST);
        merge->cost += tiling_tile_cost(piece->tensor->rank);
    }
}

static bool add_rank(RankMerge *merge, const State *state, GError **error)
{
    const Value *root = state_root(state);
    g_autoptr(GArray) pieces = g_array_new(false, false, sizeof(PlacedPiece));
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&merge->lock);
    bool alike = value_count(root) == merge->count;
    for (size_t i = 0; i < merge->count && alike; i++) {
        Slot *slot = &merge->slots[i];
        alike = is_alike(slot, value_key(root, i), value_item(root, i));
        if (alike && slot->tiling)
            add_pieces(merge, slot, value_item(root, i), pieces);
        if (graph_cost(merge->graph) + merge->cost > LIMIT_GRAPH_BYTES)
            return fail(error, CKPT_ERROR_LIMIT,
                        "%s: its tensors have so many parts that they would take more than the "
                        "limit of %d MiB; convert it with verl's merger",
                        merge->dir->name, LIMIT_GRAPH_BYTES >> 20);
    }
    return alike || fail(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: has other tensors than rank 0's file; gather the files of one save",
                         state_name(state));
}

static bool add_later_rank(size_t index, void *data, GError **error)
{
    RankMerge *merge = data;
    g_autoptr(State) state =
        shard_open_entry_once(merge->dir, merge->entries->pdata[index + 1], error);
    return state && add_rank(merge, state, error);
}

static bool make_slots(RankMerge *merge, const State *first, GError **error)
{
    const Value *root = state_root(first);
    if (!value_key(root, 0) || value_count(root) > LIMIT_TENSORS / 4)
        return fail(error, value_key(root, 0) ? CKPT_ERROR_LIMIT : CKPT_ERROR_UNSUPPORTED,
                    "%s: is no state dict of up to the limit of %d tensors; convert it with verl's "
                    "merger",
                    state_name(first), LIMIT_TENSORS / 4);
    bool is_placed = merge->entries->len == 1;
    merge->count = value_count(root);
    merge->slots = g_new0(Slot, merge->count);
    for (size_t i = 0; i < merge->count; i++) {
        Slot *slot = &merge->slots[i];
        *slot = (Slot){.key = value_key(root, i), .first = value_item(root, i)};
        Dtype dtype;
        Shape shape;
        if (placement_whole(slot->first, &dtype, &shape))
            slot->tiling = tiling_new(merge->dir->name, dtype, &shape, NULL);
        is_placed |= slot->tiling != NULL;
    }
    return is_placed || fail(error, CKPT_ERROR_UNSUPPORTED,
                             "%s: has only plain tensors, and nothing says whether the ranks hold "
                             "copies or slices of them; convert it with verl's merger",
                             state_name(first));
}

/* It points into no rank's state: a ShardedTensor lists all ranks, which makes that large. */
static const Value *finish_slot(const Slot *slot, Graph *graph)
{
    if (slot->unsupported_reason)
        return graph_unsupported_tensor(graph, slot->unsupported_reason);
    if (slot->tiling)
        return tiling_finish(slot->tiling, graph);
    const Tensor *tensor = value_tensor(slot->first);
    if (tensor && tensor_unsupported_reason(tensor))
        return graph_unsupported_tensor(graph, tensor_unsupported_reason(tensor));
    return tensor ? shard_adopt(graph, tensor) : NULL;
}

static State *verl_open(Dir *dir, const Listing *listing, GError **error)
{
    g_autoptr(GPtrArray) entries = g_ptr_array_new();
    if (!find_ranks(dir, listing, kinds[0], entries, error))
        return NULL;
    g_autoptr(State) first = shard_open_entry_once(dir, entries->pdata[0], error);
    g_autoptr(Graph) graph = graph_new();
    g_auto(RankMerge) merge = {.dir = dir, .entries = entries, .graph = graph};
    g_mutex_init(&merge.lock);
    if (!first || !make_slots(&merge, first, error) || !add_rank(&merge, first, error) ||
        !parallel_for(entries->len - 1, add_later_rank, &merge, error))
        return NULL;
    Value *root = graph_value(graph, VALUE_DICT);
    for (const Slot *slot = merge.slots; slot < merge.slots + merge.count; slot++) {
        const Value *tensor = value_text(slot->key) ? finish_slot(slot, graph) : NULL;
        if (tensor)
            graph_put(graph, root, graph_text(graph, value_text(slot->key)), tensor);
    }
    return shard_state(g_steal_pointer(&graph), root, NULL, dir, listing, "verl");
}

/* FSDP saves its own precision, which a gathered copy beside the ranks' files may lack. */
const ShardFormat verl_format = {
    .has_masters = true,
    .detect = verl_detect,
    .check = verl_check,
    .open = verl_open,
    .open_values = shard_open_no_values,
};
