/* State dicts that DeepSpeed saves beside the model file: a pipeline's layers, and experts. */
#pragma once

#include "shards/deepspeed/files.h"

/*
 * Appends the items of each file in an array of Entry to `module`. A layer's names get its number
 * in front.
 */
bool layer_files_read(const ZeroFiles *files, const GPtrArray *entries, Value *module, Graph *graph,
                      GError **error);
