/* Puts together the parameters that ZeRO spreads over its ranks. */
#pragma once

#include "shards/deepspeed/experts.h"

/* Whether the model file has only placeholders for the parameters, as at stage 3. */
bool zero_is_striped(const ZeroFiles *files);

/*
 * For the selected slice, a dict from name to whole tensor: the frozen parameters that are stored
 * apart, then the master weights. Its keys are text. It points into the model file, which the graph
 * must keep. `experts` numbers the experts of the ranks; it is NULL if there are none.
 */
const Value *zero_merge(const ZeroFiles *files, const Experts *experts, Graph *graph,
                        GError **error);
