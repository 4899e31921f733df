/* What ds_to_universal.py makes of a tag: its model files, and each parameter whole in a folder. */
#pragma once

#include "shards/deepspeed/files.h"

/* Both select other slices. */

/* Whether each parameter that any slice names is there and complete. */
bool universal_check(ZeroFiles *files, GError **error);
/* A dict from their names to their tensors. Its keys are text. */
const Value *universal_read(ZeroFiles *files, Graph *graph, GError **error);
