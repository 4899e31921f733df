/* Megatron-Core's distributed checkpoints (torch_dist), as Megatron-LM, NeMo 2 and verl save them.
 */
#pragma once

#include "shards/dcp/metadata.h"

bool megatron_detect(const DcpMetadata *metadata);
/* Whether the files that it adds to a distributed checkpoint are there. */
bool megatron_check(const DcpMetadata *metadata, GError **error);

/* The root of the state, in `graph`: the common values, the weights, and their named masters. */
const Value *megatron_build(DcpMetadata *metadata, Graph *graph, GError **error);
/* As ShardFormat.open_masters. Any state that megatron_build() did not make is left as it is. */
State *megatron_open_masters(State *stored, GError **error);

/* Where the root has the masters, by their weights' names and in the shapes that they are stored
 * in. */
#define MEGATRON_MASTERS "megatron_masters"
/* The key under which the root has the weights. */
const char *megatron_weights_key(const Value *root);
