/* Tensor parallelism as AutoTP records it: where each slice's pieces lie in the whole parameter. */
#pragma once

#include "shards/common.h"

/* Fails with UNSUPPORTED unless the model file has such a record, of every parameter that is cut.
 */
bool autotp_check(const State *model, GError **error);

/*
 * One state dict from an array of each slice's. `universal` has parameters that are whole already,
 * or is NULL. A parameter that nothing places becomes an unsupported tensor.
 */
const Value *autotp_join(const State *model, const GPtrArray *slices, const Value *universal,
                         Graph *graph, GError **error);
