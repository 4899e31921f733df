/* A PipelineModule. Key K of layer N's file is "N.K", as it is in each stage's `param_shapes`. */
#pragma once

#include "shards/deepspeed/files.h"

/* As ShardFormat.count_unrecorded: without ZeRO, nothing names all the layers that have a file. */
size_t pipeline_count_layers(const Listing *listing);
/*
 * Whether each layer that any stage names has its files; a universal checkpoint may have none of
 * them. It selects other slices.
 */
bool pipeline_check(ZeroFiles *files, GError **error);

/*
 * The stored state dict of all the layers. If they are cut it is empty, and `universal`, as
 * universal_read() gives it, must have all their tensors.
 */
const Value *pipeline_read_layers(const ZeroFiles *files, const Value *universal, Graph *graph,
                                  GError **error);
/* Fails with UNSUPPORTED if what zero_merge() gave has the master of a tied layer. */
bool pipeline_check_untied(const ZeroFiles *files, const Value *merged, GError **error);
