/*
 * universal_checkpoint_info
 *   affine_map.params    {"^escaped name$": {logical_shape, ranks: {slice: {pieces: [PIECE]}}}}
 *                        PIECE is {shape, source: [offset, strides], dest: [offset, strides]},
 *                        in the whole and in the slice. A fused weight has several in each slice
 *   tp_replicated_parameter_patterns        ["^escaped name$"]
 *   autotp_unsupported_parameter_patterns   {"^escaped name$": why}
 */
#include "shards/deepspeed/autotp.h"

#include "shards/tiling.h"

#define INFO "universal_checkpoint_info"
#define MAP_VERSION 1
#define UNPLACED(why) "is tensor parallel, and " why "; convert it with the trainer's own tool"
#define MISFIT UNPLACED("its slices are not as the affine_map says")

typedef struct {
    const char *name;
    Graph *graph;
    GPtrArray *slices;     /* For each, its items by name. */
    GHashTable *maps;      /* By name. */
    GHashTable *unsliced;  /* The names of buffers, and of parameters that every slice has whole. */
    GHashTable *universal; /* Items by name. */
    GHashTable *joined;    /* A Tensor of the first slice to the whole, for the names tied to it. */
} Join;

static void join_clear(Join *join)
{
    g_ptr_array_unref(join->slices);
    g_hash_table_unref(join->maps);
    g_hash_table_unref(join->unsliced);
    g_hash_table_unref(join->universal);
    g_hash_table_unref(join->joined);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Join, join_clear)

/* NULL unless it is of the version that is known. */
static const Value *find_maps(const State *model)
{
    const Value *map = value_at(state_root(model), INFO ".affine_map");
    uint64_t version = 0;
    return value_size(value_get(map, "version"), &version) && version == MAP_VERSION
               ? value_items(value_get(map, "params"))
               : NULL;
}

bool autotp_check(const State *model, GError **error)
{
    const Value *others =
        value_at(state_root(model), INFO ".autotp_unsupported_parameter_patterns");
    const char *why = value_count(others) > 0 ? "it lists autotp_unsupported_parameter_patterns"
                      : !find_maps(model) ? "it has no affine_map of version 1 to say how it is cut"
                                          : NULL;
    return !why || fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s: this tensor parallel checkpoint cannot be merged, as %s; convert it "
                        "with ds_to_universal.py, whose result can be",
                        state_name(model), why);
}

/* Undoes "^" + re.escape(name) + "$". */
static char *unescape(const char *pattern)
{
    GString *name = g_string_new(NULL);
    for (const char *at = pattern + (*pattern == '^'); *at && !g_str_equal(at, "$"); at++) {
        at += *at == '\\' && at[1];
        g_string_append_c(name, *at);
    }
    return g_string_free(name, false);
}

/* Adds a dict's items under their keys, or a list's under themselves, as `read` gives them. */
static GHashTable *add_items(GHashTable *table, const Value *items, char *(*read)(const char *text))
{
    table = table ? table : g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < MIN(value_count(items), LIMIT_TENSORS); i++) {
        const char *text =
            value_text(value_key(items, i) ? value_key(items, i) : value_item(items, i));
        if (text)
            g_hash_table_insert(table, read(text), (void *)value_item(items, i));
    }
    return table;
}

/* Where a piece starts in a row-major tensor of that shape. False unless it is a box within it. */
static bool find_box(const Value *side, const Shape *piece, const Shape *shape, uint64_t *offsets,
                     uint64_t *strides)
{
    uint64_t rest = 0, stride = 1;
    if (piece->rank != shape->rank || shape->count == 0 ||
        !value_size(value_item(side, 0), &rest) ||
        !value_sizes(value_item(side, 1), shape->rank, strides))
        return false;
    for (unsigned i = shape->rank; i-- > 0; stride *= shape->sizes[i]) {
        offsets[i] = rest % shape->sizes[i];
        rest /= shape->sizes[i];
        if ((piece->sizes[i] > 1 && strides[i] != stride) ||
            piece->sizes[i] > shape->sizes[i] - offsets[i])
            return false;
        strides[i] = stride;
    }
    return rest == 0;
}

/* `slice` is row-major. Returns NULL, or why the piece cannot be placed. */
static const char *add_piece(Tiling *tiling, const Shape *whole, const Tensor *slice,
                             const Value *about)
{
    Shape shape, slice_shape = shape_of(slice);
    uint64_t offsets[LIMIT_RANK], within[LIMIT_RANK], strides[LIMIT_RANK];
    if (value_get(about, "scale"))
        return UNPLACED("its slices are scaled");
    if (!shape_read(value_get(about, "shape"), &shape))
        return MISFIT;
    if (shape.count == 0)
        return NULL;
    if (!find_box(value_get(about, "source"), &shape, whole, offsets, strides) ||
        !find_box(value_get(about, "dest"), &shape, &slice_shape, within, strides))
        return MISFIT;
    Tensor piece = *slice;
    piece.shape = shape.sizes;
    uint64_t row_major = 1;
    for (unsigned i = shape.rank; i-- > 0; row_major *= shape.sizes[i]) {
        piece.start += within[i] * strides[i] * dtype_info(slice->dtype)->size;
        if (shape.sizes[i] > 1 && strides[i] != row_major)
            piece.strides = strides;
    }
    tiling_add_tensor(tiling, offsets, &piece);
    return NULL;
}

static const char *add_slice(Join *join, Tiling *tiling, const Shape *whole, const Tensor *slice,
                             const Value *about)
{
    Shape shape;
    if (!shape_read(value_get(about, "shard_shape"), &shape) ||
        !tensor_same_shape(slice, &(Tensor){.rank = shape.rank, .shape = shape.sizes}))
        return MISFIT;
    if (slice->strides)
        slice = value_tensor(shard_adopt(join->graph, slice));
    const Value *pieces = value_get(about, "pieces");
    const char *reason = NULL;
    for (size_t i = 0; i < value_count(pieces) && !reason; i++) {
        graph_charge(join->graph, PIECE_COST);
        if (!graph_check_size(join->graph, join->name, NULL))
            return MISFIT;
        reason = add_piece(tiling, whole, slice, value_item(pieces, i));
    }
    return reason;
}

static const Value *join_by_map(Join *join, const char *name, const Tensor *first, const Value *map)
{
    const Value *ranks = value_get(map, "ranks");
    Shape whole;
    if (!shape_read(value_get(map, "logical_shape"), &whole) ||
        value_count(ranks) != join->slices->len)
        return graph_unsupported_tensor(join->graph, MISFIT);
    g_autoptr(Tiling) tiling = tiling_new(join->name, first->dtype, &whole, NULL);
    for (guint i = 0; i < join->slices->len; i++) {
        const Tensor *slice = value_sound_tensor(g_hash_table_lookup(join->slices->pdata[i], name));
        uint64_t rank = 0;
        bool fits = slice && slice->dtype == first->dtype &&
                    value_size(value_key(ranks, i), &rank) && rank == i;
        const char *reason =
            fits ? add_slice(join, tiling, &whole, slice, value_item(ranks, i)) : MISFIT;
        if (reason)
            return graph_unsupported_tensor(join->graph, reason);
    }
    return tiling_finish(tiling, join->graph);
}

/* A name that is tied to another has no record of its own, so the best sources go first. */
typedef enum { FROM_UNIVERSAL, FROM_MAP, FROM_FIRST_SLICE, SOURCES } WholeFrom;

/* NULL if that source does not have it. */
static const Value *find_whole(Join *join, WholeFrom source, const char *name, const Value *item)
{
    const Tensor *first = value_sound_tensor(item);
    if (source == FROM_UNIVERSAL)
        return g_hash_table_lookup(join->universal, name);
    const Value *whole = first ? g_hash_table_lookup(join->joined, first) : item;
    if (whole || !first)
        return whole;
    const Value *map = g_hash_table_lookup(join->maps, name);
    if (source == FROM_MAP)
        return map ? join_by_map(join, name, first, map) : NULL;
    return g_hash_table_contains(join->unsliced, name)
               ? item
               : graph_unsupported_tensor(join->graph, UNPLACED("nothing records how it is cut"));
}

const Value *autotp_join(const State *model, const GPtrArray *slices, const Value *universal,
                         Graph *graph, GError **error)
{
    const Value *root = state_root(model), *first = slices->pdata[0];
    g_auto(Join) join = {.name = state_name(model),
                         .graph = graph,
                         .slices =
                             g_ptr_array_new_with_free_func((GDestroyNotify)g_hash_table_unref),
                         .maps = add_items(NULL, find_maps(model), unescape),
                         .unsliced = add_items(NULL, value_get(root, "buffer_names"), g_strdup),
                         .universal = add_items(NULL, universal, g_strdup),
                         .joined = g_hash_table_new(tensor_hash, tensor_is_tied)};
    add_items(join.unsliced, value_at(root, INFO ".tp_replicated_parameter_patterns"), unescape);
    for (guint i = 0; i < slices->len; i++)
        g_ptr_array_add(join.slices, add_items(NULL, slices->pdata[i], g_strdup));
    g_autofree const Value **wholes = g_new0(const Value *, value_count(first) + 1);
    for (WholeFrom source = 0; source < SOURCES; source++) {
        for (size_t i = 0; i < value_count(first); i++) {
            const char *name = value_text(value_key(first, i));
            const Tensor *tensor = value_sound_tensor(value_item(first, i));
            if (wholes[i] || !name)
                continue;
            wholes[i] = find_whole(&join, source, name, value_item(first, i));
            if (wholes[i] && tensor && tensor_count(tensor) > 0)
                g_hash_table_insert(join.joined, (void *)tensor, (void *)wholes[i]);
        }
    }
    Value *dict = graph_value(graph, VALUE_DICT);
    for (size_t i = 0; i < value_count(first); i++)
        graph_put(graph, dict, value_key(first, i), wholes[i] ? wholes[i] : value_item(first, i));
    return graph_check_size(graph, join.name, error) ? dict : NULL;
}
