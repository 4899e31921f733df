/* The pickle inside a torch file of either format: its storages, and the tensors cut from them. */
#pragma once

#include "pickle/read.h"

/* A table from storage key to Value, for torch_pickle_read() to fill. */
GHashTable *torch_storages_new(void);

/*
 * pickle_read() with torch's hooks. Each storage gets its type and size, and the caller then gives
 * it its bytes or an unsupported_reason.
 */
const Value *torch_pickle_read(PickleInput *input, GHashTable *storages, GError **error);
