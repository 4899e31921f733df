/* A tensor of a distributed checkpoint: the chunks that .metadata lists for it, as one. */
#pragma once

#include "shards/dcp/metadata.h"

/* The tensor that an entry describes, in `graph`. It may be unsupported. Reads nothing. */
const Value *dcp_tensor(DcpMetadata *metadata, const char *name, const Value *description,
                        Graph *graph, GError **error);
