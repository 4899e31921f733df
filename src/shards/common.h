/* What the readers of shards share: finding a folder's files, and making one State of them. */
#pragma once

#include "format/reader.h"
#include "tensor/limits.h"

/* Roughly the memory of a blob that stands for one piece of a tensor. */
#define PIECE_COST 128

/* A file that the checkpoint must have. INCOMPLETE if it has not. */
const Entry *shard_find(const Dir *dir, const Listing *listing, const char *name, GError **error);
/* Whether each torch or safetensors file in an array of Entry is complete. They are read together.
 */
bool shard_check_files(Dir *dir, const GPtrArray *entries, GError **error);

State *shard_open(Dir *dir, const Entry *entry, GError **error);
/* Parses one of many files that are each needed once, and so are not worth remembering. */
State *shard_open_once(Blob *file, GError **error);

/* The number that a group of the match spells, or 0 for a word; -1 if it matched nothing. */
int64_t shard_name_number(const GMatchInfo *match, int group);
/* Whether the value is an object of a class, or a call of a function, of that name. */
bool value_is_instance(const Value *value, const char *class);
/* The tensor that it is, unless that is unsupported; else NULL. */
const Tensor *value_sound_tensor(const Value *value);

/* Lets the graph's values point into the state. */
void shard_keep(Graph *graph, State *state);
/* Takes over the graph. `kind` tells apart the states that are made of one folder. */
State *shard_state(Graph *graph, const Value *root, const Value *metadata, const Dir *dir,
                   const Listing *listing, const char *kind);

typedef struct {
    unsigned rank;
    uint64_t sizes[LIMIT_RANK];
    uint64_t count; /* Of elements. */
} Shape;

/* Reads a tuple of `count` numbers, such as offsets, whose product may be past any limit. */
bool numbers_read(const Value *tuple, size_t count, uint64_t *numbers);
Shape shape_of(const Tensor *tensor);
/* Reads a tuple of sizes. False if it is none, or is past the limits. */
bool shape_read(const Value *tuple, Shape *shape);
/* A row-major tensor at byte `start` of a storage, which the caller has found to be long enough. */
const Value *shard_tensor(Graph *graph, const Shape *shape, const Storage *storage, uint64_t start);
/* A tensor that cannot be served. `reason` is as in Tensor, and is not copied. */
const Value *shard_refusal(Graph *graph, const char *reason);
/* A sound tensor of another graph, which need not be kept. */
const Value *shard_adopt(Graph *graph, const Tensor *tensor);

/* As ShardFormat.open_values, for shards that hold nothing but tensors. */
State *shard_open_no_values(Dir *dir, const Listing *listing, GError **error);
