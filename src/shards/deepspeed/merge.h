/* Puts together the parameters that ZeRO spreads over its ranks. */
#pragma once

#include "shards/deepspeed/files.h"

/* Whether the model file has only placeholders for the parameters, as at stage 3. */
bool zero_is_striped(const ZeroFiles *files);

/*
 * A dict from name to whole tensor: the frozen parameters that are stored apart, then the master
 * weights. Its keys are text. It points into the model file, which the graph must keep.
 */
const Value *zero_merge(const ZeroFiles *files, Graph *graph, GError **error);
