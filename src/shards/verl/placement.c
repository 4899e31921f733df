/*
 * _rebuild_from_type_v2(_rebuild_wrapper_subclass, CLASS, (CLASS, dtype, whole shape, ...), STATE)
 *
 *   DTensor         STATE has _local_tensor and _spec. For each axis of _spec.mesh, placements has
 *                   a Replicate or a Shard(dim), and _coordinate_on_dim this rank's place
 *   ShardedTensor   STATE's first item lists this rank's shards: tensor, metadata.shard_offsets
 */
#include "shards/verl/placement.h"

#define DAMAGED "does not say where a rank's part of it belongs; convert it with verl's merger"
#define OTHER_PLACEMENT                                                                            \
    "has a placement other than Shard and Replicate in the mesh's order, such as Partial or "      \
    "_StridedShard; save it with torch.distributed.checkpoint"

static const Value *argument(const Value *value, size_t index)
{
    return value_item(value->object->args, index);
}

static bool is_of_class(const Value *value, const char *class)
{
    return value_is_instance(value, "_rebuild_from_type_v2") &&
           g_strcmp0(value_global_name(argument(value, 1)), class) == 0;
}

bool placement_whole(const Value *value, Dtype *dtype, Shape *shape)
{
    if (!is_of_class(value, "DTensor") && !is_of_class(value, "ShardedTensor"))
        return false;
    *dtype = dtype_from_torch(value_global_name(value_item(argument(value, 2), 1)));
    return *dtype != DTYPE_UNKNOWN && shape_read(value_item(argument(value, 2), 2), shape);
}

/* A number, or a tuple of factors. 0 if it is damaged. */
static uint64_t read_product(const Value *value)
{
    Shape factors;
    uint64_t size = 0;
    return value_size(value, &size) ? size : shape_read(value, &factors) ? factors.count : 0;
}

/* torch has moved it twice since 2.9. 0 if it is not found. */
static uint64_t mesh_size(const Value *mesh, size_t axis)
{
    const Value *layout = value_get(mesh, "_layout"), *axes = value_get(layout, "axes");
    if (axes)
        return read_product(value_get(value_item(axes, axis), "shape"));
    if (layout)
        return read_product(value_item(value_get(layout, "shape"), axis));
    const Tensor *ranks = value_sound_tensor(value_get(mesh, "mesh"));
    return ranks && axis < ranks->rank ? ranks->shape[axis] : 0;
}

/* Where several axes cut one dimension, `shard_order` may put them in another order. */
static bool is_in_mesh_order(const Value *order)
{
    for (size_t i = 0; i < MIN(value_count(order), LIMIT_RANK); i++) {
        const Value *entry = value_item(order, i);
        const Value *axes = value_is(entry, VALUE_OBJECT) ? argument(entry, 1) : NULL;
        uint64_t numbers[LIMIT_RANK];
        if (!value_sizes(axes, value_count(axes), numbers))
            return false;
        for (size_t j = 1; j < value_count(axes); j++)
            if (numbers[j] < numbers[j - 1])
                return false;
    }
    return true;
}

/* As torch.chunk() does: the last places get a short piece, or an empty one. */
static void take_chunk(uint64_t *offset, uint64_t *size, uint64_t place, uint64_t places)
{
    uint64_t step = (*size + places - 1) / places, start = MIN(*size, place * step);
    *offset += start;
    *size = MIN(*size - start, step);
}

static const char *add_piece(GArray *pieces, const Value *local, const uint64_t *offsets,
                             Dtype dtype, const Shape *shape)
{
    PlacedPiece piece = {.tensor = value_tensor(local)};
    if (!piece.tensor || tensor_unsupported_reason(piece.tensor))
        return piece.tensor ? tensor_unsupported_reason(piece.tensor) : DAMAGED;
    if (tensor_count(piece.tensor) == 0)
        return NULL;
    if (piece.tensor->dtype != dtype ||
        !tensor_same_shape(piece.tensor, &(Tensor){.rank = shape->rank, .shape = shape->sizes}))
        return "has a part that is not of the recorded type and shape; gather one save's files";
    memcpy(piece.offsets, offsets, shape->rank * sizeof *offsets);
    g_array_append_val(pieces, piece);
    return NULL;
}

static const char *place_dtensor(const Value *state, Dtype dtype, Shape shape, GArray *pieces)
{
    /* With __slots__, the attributes are the second of a pair. */
    const Value *slots = value_is(state, VALUE_TUPLE) ? value_item(state, 1) : state;
    const Value *spec = value_get(slots, "_spec"), *mesh = value_get(spec, "mesh");
    const Value *placements = value_get(spec, "placements");
    uint64_t coordinates[LIMIT_RANK], offsets[LIMIT_RANK] = {0};
    size_t axes = value_count(placements);
    bool is_replica = false;
    if (!value_sizes(value_get(mesh, "_coordinate_on_dim"), axes, coordinates))
        return DAMAGED;
    if (!is_in_mesh_order(value_get(spec, "shard_order")))
        return OTHER_PLACEMENT;
    for (size_t axis = 0; axis < axes; axis++) {
        const Value *placement = value_item(placements, axis);
        uint64_t places = mesh_size(mesh, axis), dim = 0;
        if (coordinates[axis] >= places || places > LIMIT_OBJECTS)
            return DAMAGED;
        if (value_is_instance(placement, "Replicate"))
            is_replica |= coordinates[axis] > 0;
        else if (!value_is_instance(placement, "Shard"))
            return OTHER_PLACEMENT;
        else if (value_size(value_get(placement, "dim"), &dim) && dim < shape.rank)
            take_chunk(&offsets[dim], &shape.sizes[dim], coordinates[axis], places);
        else
            return DAMAGED;
    }
    return is_replica
               ? NULL
               : add_piece(pieces, value_get(slots, "_local_tensor"), offsets, dtype, &shape);
}

static const char *place_shards(const Value *shards, Dtype dtype, unsigned rank, GArray *pieces)
{
    const char *reason = value_items(shards) ? NULL : DAMAGED;
    for (size_t i = 0; i < value_count(shards) && !reason; i++) {
        const Value *shard = value_item(shards, i), *about = value_get(shard, "metadata");
        uint64_t offsets[LIMIT_RANK];
        Shape shape;
        if (!value_sizes(value_get(about, "shard_offsets"), rank, offsets) ||
            !shape_read(value_get(about, "shard_sizes"), &shape) || shape.rank != rank)
            return DAMAGED;
        reason = add_piece(pieces, value_get(shard, "tensor"), offsets, dtype, &shape);
    }
    return reason;
}

const char *placement_pieces(const Value *value, GArray *pieces)
{
    Dtype dtype;
    Shape shape;
    if (!placement_whole(value, &dtype, &shape))
        return DAMAGED;
    const Value *state = argument(value, 3);
    return is_of_class(value, "DTensor")
               ? place_dtensor(state, dtype, shape, pieces)
               : place_shards(value_item(state, 0), dtype, shape.rank, pieces);
}
