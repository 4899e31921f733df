/* Makes one state dict of the stored weights, the merged parameters, and the ties among them. */
#pragma once

#include "shards/deepspeed/files.h"

typedef struct Assembly Assembly;

/* `module` is the stored state dict. `universal` is as universal_read() gives it, or NULL. */
Assembly *assembly_new(const ZeroFiles *files, const Value *module, const Value *universal,
                       Graph *graph);
void assembly_free(Assembly *assembly);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Assembly, assembly_free)

/* Takes in what zero_merge() gave for the selected slice, with that slice's ties and buffers. */
void assembly_add(Assembly *assembly, const Value *merged);
/* `module`, with every parameter as exact as the checkpoint has it, and then the names it lacks. */
const Value *assembly_finish(Assembly *assembly, GError **error);
