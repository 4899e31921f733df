/*
 * Each rank file has a list of flat tensors, and `param_shapes` says what lies in them.
 *
 *   stages 1, 2   a group is one vector, cut among the ranks      aaaaab | bbbbcc | c
 *   stage 3       each parameter is cut, and padded, by itself    aabbc | aabbc | a.b.c
 *
 * At stage 3 frozen parameters are cut likewise, and their pieces are in the ranks' model files.
 * A group of experts is one vector for each set of ranks that holds the same experts.
 * Only blobs are taken from a rank's file, so that few parsed files are in memory at a time.
 */
#include "shards/deepspeed/merge.h"

#include "base/parallel.h"
#include "shards/deepspeed/stripes.h"

#include <inttypes.h>

#define GROUPS_KEY "single_partition_of_fp32_groups"
#define STRIPED_KEY "fp32_flat_groups"
#define FRAGMENTS_KEY "frozen_param_fragments"

/* Tensors that each rank has a piece of: the groups, or the frozen parameters. */
typedef struct {
    const ZeroFiles *files;
    bool frozen;
    const Value *first; /* The first rank's list or dict of them, which the others must be like. */
    GPtrArray *pieces;  /* For each rank, an array of Blob. */
} RankPieces;

typedef struct {
    const ZeroFiles *files;
    const Experts *experts;
    Graph *graph;
    Value *dict;
} RankMerge;

/* The ranks that hold one vector of a group. */
typedef struct {
    uint64_t first, step, count;
    uint64_t number, sets; /* Which of how many such sets it is. */
} RankSet;

static void rank_pieces_clear(RankPieces *held)
{
    for (guint i = 0; held->pieces && i < held->pieces->len; i++)
        g_clear_pointer(&held->pieces->pdata[i], g_ptr_array_unref);
    g_clear_pointer(&held->pieces, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RankPieces, rank_pieces_clear)

static bool misfit(const char *name, const char *what, GError **error)
{
    return fail(error, CKPT_ERROR_UNSUPPORTED,
                "%s: cannot be merged, as %s; gather the files of one save, or convert it with its "
                "own zero_to_fp32.py",
                name, what);
}

bool zero_is_striped(const ZeroFiles *files)
{
    if (files->is_universal)
        return files->ranks > 0;
    return files->first_rank && zero_rank_get(files->first_rank, STRIPED_KEY);
}

static const Value *pieces_in(const RankPieces *held, const State *state)
{
    if (held->frozen)
        return value_get(state_root(state), FRAGMENTS_KEY);
    return zero_rank_get(state, zero_is_striped(held->files) ? STRIPED_KEY : GROUPS_KEY);
}

static const Tensor *first_piece(const RankPieces *held, size_t index)
{
    return value_tensor(value_item(held->first, index));
}

static bool check_piece(const RankPieces *held, const State *state, const Value *all, size_t index,
                        GError **error)
{
    const Tensor *piece = value_tensor(value_item(all, index)), *first = first_piece(held, index);
    if (!piece || !first)
        return misfit(state_name(state), "a part of its weights is not a tensor", error);
    if (tensor_unsupported_reason(piece))
        return fail(error, CKPT_ERROR_UNSUPPORTED, "%s: a part of the weights %s",
                    state_name(state), tensor_unsupported_reason(piece));
    bool same_name = g_strcmp0(value_text(value_key(all, index)),
                               value_text(value_key(held->first, index))) == 0;
    if (!same_name || piece->dtype != first->dtype ||
        (zero_is_striped(held->files) && tensor_count(piece) != tensor_count(first)))
        return misfit(state_name(state), "its weights are laid out unlike the first rank's", error);
    return true;
}

static bool has_same_counts(const ZeroFiles *files, const State *rank)
{
    bool even = true, first_even = true;
    uint64_t most = zero_rank_count(rank, &even);
    if (!files->has_experts)
        return most == files->ranks && even;
    return most == zero_rank_count(files->first_rank, &first_even) && even == first_even;
}

static bool gather_rank(size_t rank, void *data, GError **error)
{
    const RankPieces *held = data;
    g_autoptr(State) state = zero_files_open_rank(held->files, held->frozen, rank, error);
    if (!state)
        return false;
    const Value *all = pieces_in(held, state);
    if (!held->frozen && !has_same_counts(held->files, state))
        return misfit(state_name(state), "it was saved by another number of ranks", error);
    if (value_count(all) != value_count(held->first))
        return misfit(state_name(state), "it has more or fewer tensors than the first rank", error);
    GPtrArray *pieces = held->pieces->pdata[rank] = blob_array_new();
    for (size_t i = 0; i < value_count(all); i++) {
        if (!check_piece(held, state, all, i, error))
            return false;
        const Tensor *piece = value_tensor(value_item(all, i));
        g_ptr_array_add(pieces, tensor_count(piece) ? tensor_open(piece) : blob_zeros(0));
    }
    return true;
}

static bool gather_later_rank(size_t index, void *data, GError **error)
{
    return gather_rank(index + 1, data, error);
}

/* The first rank goes ahead, since the others are measured by it. */
static bool gather(RankPieces *held, const RankMerge *merge, bool frozen, GError **error)
{
    const ZeroFiles *files = merge->files;
    *held = (RankPieces){.files = files, .frozen = frozen, .pieces = g_ptr_array_new()};
    held->first = pieces_in(held, frozen ? files->model : files->first_rank);
    if (!value_items(held->first))
        return misfit(files->dir->name, "its ranks keep their weights in an unknown way", error);
    /* The pieces are counted before they are made. */
    graph_charge(merge->graph, files->ranks * value_count(held->first) * PIECE_COST);
    g_ptr_array_set_size(held->pieces, (int)files->ranks);
    return graph_check_size(merge->graph, files->dir->name, error) && gather_rank(0, held, error) &&
           parallel_for(files->ranks - 1, gather_later_rank, held, error);
}

static bool read_parameter(const RankMerge *merge, const Value *shapes, size_t index, Shape *shape,
                           GError **error)
{
    if (!value_is(value_key(shapes, index), VALUE_TEXT) ||
        !shape_read(value_item(shapes, index), shape))
        return fail(error, CKPT_ERROR_FORMAT,
                    "%s: a parameter's name or shape is damaged; copy or save the checkpoint again",
                    merge->files->dir->name);
    return graph_check_size(merge->graph, merge->files->dir->name, error);
}

static void put(const RankMerge *merge, const Value *key, const Value *tensor)
{
    graph_put(merge->graph, merge->dict, graph_text(merge->graph, key->text), tensor);
}

/* Only the padding at the end may be left out, or all that follows would be shifted. */
static const Storage *join_group(const RankMerge *merge, const RankPieces *held, size_t group,
                                 const RankSet *set, GError **error)
{
    g_autoptr(GPtrArray) parts = blob_array_new();
    const char *name = merge->files->dir->name;
    for (uint64_t i = 0; i < set->count; i++) {
        Blob *piece = ((GPtrArray *)held->pieces->pdata[set->first + i * set->step])->pdata[group];
        g_ptr_array_add(parts, blob_ref(piece));
        uint64_t full = ((Blob *)parts->pdata[0])->size;
        bool after_end = i > 0 && ((Blob *)parts->pdata[i - 1])->size < full;
        if (piece->size > (after_end ? 0 : full)) {
            misfit(name, "the ranks' shares of a group are not equal", error);
            return NULL;
        }
    }
    return graph_storage(merge->graph, first_piece(held, group)->dtype,
                         blob_concat(parts, name, NULL));
}

/* `gaps`, if there are any, are the elements that align what follows each parameter. */
static bool split_group(const RankMerge *merge, const Storage *vector, const RankSet *set,
                        const Value *shapes, const Value *gaps, GError **error)
{
    const char *name = merge->files->dir->name;
    uint64_t width = dtype_info(vector->dtype)->size, length = vector->size / width, at = 0;
    if (gaps && value_count(gaps) != value_count(shapes))
        return misfit(name, "its parameters and their paddings differ in number", error);
    for (size_t i = 0; i < value_count(shapes); i++) {
        Shape shape;
        uint64_t gap = 0;
        if (!read_parameter(merge, shapes, i, &shape, error))
            return false;
        if ((gaps && !value_size(value_item(gaps, i), &gap)) || shape.count + gap > length - at)
            return misfit(name, "its ranks hold fewer elements than its parameters have", error);
        const Value *key = value_key(shapes, i);
        if (set->sets > 1)
            key = experts_global_name(merge->experts, key, set->number, set->sets, merge->graph);
        if (!key)
            return misfit(name, "its optimizer's experts are not those of its expert files", error);
        Tensor tensor = {.dtype = vector->dtype,
                         .rank = shape.rank,
                         .shape = shape.sizes,
                         .storage = vector,
                         .start = at * width};
        put(merge, key, graph_tensor(merge->graph, &tensor));
        at += shape.count + gap;
    }
    return length - at < 2 * merge->files->ranks ||
           misfit(name, "its ranks hold more elements than its parameters have", error);
}

/* Set `number` of those that hold a group; its count is 0 if the ranks cannot be divided so. */
static RankSet rank_set(const RankMerge *merge, size_t group, uint64_t number)
{
    const ZeroFiles *files = merge->files;
    uint64_t count = files->ranks;
    if (merge->experts)
        value_size(value_item(zero_rank_get(files->first_rank, "partition_count"), group), &count);
    if (count == 0 || files->ranks % count != 0)
        return (RankSet){0};
    const Value *order =
        value_at(state_root(files->model), "ds_config.use_data_before_expert_parallelism");
    uint64_t sets = files->ranks / count;
    return value_is(order, VALUE_BOOL) && order->integer
               ? (RankSet){number * count, 1, count, number, sets}
               : (RankSet){number, sets, count, number, sets};
}

static bool split_groups(const RankMerge *merge, const RankPieces *held, const Value *groups,
                         GError **error)
{
    const Value *gaps = zero_rank_get(merge->files->first_rank, "param_alignment_paddings");
    if (zero_group_count(groups) != value_count(held->first) ||
        (value_items(gaps) && value_count(gaps) != zero_group_count(groups)))
        return misfit(merge->files->dir->name, "it does not say what each group holds", error);
    for (size_t i = 0; i < zero_group_count(groups); i++) {
        uint64_t sets = rank_set(merge, i, 0).sets;
        if (sets == 0)
            return misfit(merge->files->dir->name, "a group's ranks do not divide all ranks",
                          error);
        for (uint64_t number = 0; number < sets; number++) {
            RankSet set = rank_set(merge, i, number);
            const Storage *vector = join_group(merge, held, i, &set, error);
            if (!vector || !split_group(merge, vector, &set, zero_group_at(groups, i),
                                        value_item(gaps, i), error))
                return false;
        }
    }
    return true;
}

/* Walks all the ranks' vectors at once. */
typedef struct {
    const RankPieces *held;
    GPtrArray *vectors;
    uint64_t at;
    size_t piece;  /* The one that is being split up... */
    uint64_t left; /* ...and how many of its elements remain. */
} Walk;

/* The pieces are cut only between parameters, so none may straddle two. */
static bool split_stripe(const RankMerge *merge, Walk *walk, const Value *key, const Shape *shape,
                         GError **error)
{
    const RankPieces *held = walk->held;
    uint64_t share = (shape->count + merge->files->ranks - 1) / merge->files->ranks;
    while (share > 0 && walk->left == 0 && walk->piece + 1 < value_count(held->first))
        walk->left = tensor_count(first_piece(held, ++walk->piece));
    if (share > walk->left)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: cannot be merged, as its ranks do not each hold %" PRIu64
                    " elements of '%s'; convert it with its own zero_to_fp32.py",
                    merge->files->dir->name, share, key->text);
    Dtype dtype = first_piece(held, walk->piece)->dtype;
    uint64_t width = dtype_info(dtype)->size;
    Blob *bytes = stripes_new(walk->vectors, walk->at, share * width, shape->count * width);
    put(merge, key, graph_dense_tensor(merge->graph, dtype, shape->rank, shape->sizes, bytes));
    walk->at += share * width;
    walk->left -= share;
    return true;
}

static bool split_stripes(const RankMerge *merge, const RankPieces *held, const Value *groups,
                          GError **error)
{
    const char *name = merge->files->dir->name;
    if (!first_piece(held, 0))
        return misfit(name, "its ranks hold no weights", error);
    g_autoptr(GPtrArray) vectors = blob_array_new();
    for (guint rank = 0; rank < held->pieces->len; rank++)
        g_ptr_array_add(vectors, blob_concat(held->pieces->pdata[rank], name, NULL));
    Walk walk = {.held = held, .vectors = vectors, .left = tensor_count(first_piece(held, 0))};
    for (size_t group = 0; group < zero_group_count(groups); group++) {
        const Value *shapes = zero_group_at(groups, group);
        for (size_t i = 0; i < value_count(shapes); i++) {
            Shape shape;
            if (!read_parameter(merge, shapes, i, &shape, error) ||
                !split_stripe(merge, &walk, value_key(shapes, i), &shape, error))
                return false;
        }
    }
    return walk.at == ((Blob *)vectors->pdata[0])->size ||
           misfit(name, "its ranks hold more elements than its parameters have", error);
}

/* ZeRO++ once saved the int8 codes of such weights, without their scales. */
static bool quantizes_frozen(const ZeroFiles *files)
{
    const Value *flag = value_at(state_root(files->model),
                                 "ds_config.zero_optimization.zero_quantized_nontrainable_weights");
    return value_is(flag, VALUE_BOOL) && flag->integer;
}

/* Whether each fragment is of the parameter at its place, and holds one of `ranks` shares of it. */
static bool check_fragments(const RankMerge *merge, const Value *shapes, const Value *fragments,
                            uint64_t ranks, GError **error)
{
    for (size_t i = 0; i < value_count(shapes); i++) {
        Shape shape;
        if (!read_parameter(merge, shapes, i, &shape, error))
            return false;
        const Tensor *piece = value_tensor(value_item(fragments, i));
        if (g_strcmp0(value_text(value_key(fragments, i)), value_key(shapes, i)->text) != 0 ||
            !piece ||
            (!piece->unsupported_reason &&
             tensor_count(piece) != (shape.count + ranks - 1) / ranks))
            return misfit(state_name(merge->files->model),
                          "its frozen parameters do not have the shapes that it records", error);
        if (!piece->unsupported_reason && piece->dtype == DTYPE_I8 &&
            quantizes_frozen(merge->files))
            return misfit(state_name(merge->files->model), "its frozen parameters are quantized",
                          error);
    }
    return true;
}

static bool merge_frozen(const RankMerge *merge, GError **error)
{
    const ZeroFiles *files = merge->files;
    const Value *shapes = value_get(state_root(files->model), "frozen_param_shapes");
    const Value *fragments = value_get(state_root(files->model), FRAGMENTS_KEY);
    bool striped = zero_is_striped(files);
    if (!check_fragments(merge, shapes, fragments, striped ? files->ranks : 1, error))
        return false;
    if (striped && value_count(shapes) > 0) {
        g_auto(RankPieces) held = {0};
        return gather(&held, merge, true, error) && split_stripes(merge, &held, shapes, error);
    }
    for (size_t i = 0; i < value_count(shapes); i++)
        put(merge, value_key(shapes, i), value_item(fragments, i));
    return true;
}

static bool merge_masters(const RankMerge *merge, GError **error)
{
    const ZeroFiles *files = merge->files;
    const Value *groups = value_get(state_root(files->model), "param_shapes");
    /* Before 0.6 they are in the rank files. */
    if (!value_items(groups))
        groups = value_get(state_root(files->first_rank), "param_shapes");
    if (!value_items(groups))
        return misfit(files->dir->name, "it does not record its parameters' shapes", error);
    g_auto(RankPieces) held = {0};
    if (!gather(&held, merge, false, error))
        return false;
    return zero_is_striped(files) ? split_stripes(merge, &held, groups, error)
                                  : split_groups(merge, &held, groups, error);
}

const Value *zero_merge(const ZeroFiles *files, const Experts *experts, Graph *graph,
                        GError **error)
{
    RankMerge merge = {files, experts, graph, graph_value(graph, VALUE_DICT)};
    if (experts && zero_is_striped(files)) {
        misfit(files->dir->name, "it is expert parallel at stage 3", error);
        return NULL;
    }
    if ((files->first_rank || files->is_universal) && !merge_frozen(&merge, error))
        return NULL;
    if (files->first_rank && !merge_masters(&merge, error))
        return NULL;
    return merge.dict;
}
