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
State *shard_open_entry_once(Dir *dir, const Entry *entry, GError **error);
/* A State for each Entry. They are parsed side by side, under one limit of memory. */
typedef State *(*ShardOpen)(Dir *dir, const Entry *entry, GError **error);
GPtrArray *shard_open_all(Dir *dir, const GPtrArray *entries, ShardOpen open, GError **error);

/* The number that a group of the match spells, or 0 for a word; -1 if it matched nothing. */
int64_t shard_name_number(const GMatchInfo *match, int group);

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

Shape shape_of(const Tensor *tensor);
/* Reads a tuple of sizes. False if it is none, or is past the limits. */
bool shape_read(const Value *tuple, Shape *shape);
/* A sound tensor of another graph, which need not be kept. */
const Value *shard_adopt(Graph *graph, const Tensor *tensor);

/* As ShardFormat.open_values, for shards that hold nothing but tensors. */
State *shard_open_no_values(Dir *dir, const Listing *listing, GError **error);
