/*
 * A pickled torch.nn.Module. Its state_dict() is its parameters, its persistent buffers, and the
 * same for each child under the child's name. Other attributes are no weights, even if tensors.
 */
#pragma once

#include "pickle/search.h"

typedef struct {
    const Value *parameters, *buffers, *children; /* Dicts, in which an item may be None. */
    const Value *non_persistent;                  /* Holds the names of some buffers; or NULL. */
} Module;

/*
 * For a module, or a child of one. Returns NULL, or why only the module's own
 * code could give its state_dict(), to follow its name.
 */
const char *module_open(GraphSearch *search, const Value *value, Module *module);

bool module_buffer_is_saved(GraphSearch *search, const Module *module, const Value *name);
