/* A tensor of a distributed checkpoint: the chunks that .metadata lists for it, as one. */
#pragma once

#include "shards/dcp/metadata.h"

/* The tensor that an entry describes, in `graph`. It may be unsupported. Reads nothing. */
const Value *dcp_tensor(DcpMetadata *metadata, const DcpEntry *entry, Graph *graph, GError **error);

/* Whether the entry is a tensor that its chunks are too few to cover. */
bool dcp_tensor_has_gap(const DcpMetadata *metadata, const DcpEntry *entry);
