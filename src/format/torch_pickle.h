/* The pickle inside a torch file of either format: its storages, and the tensors cut from them. */
#pragma once

#include "pickle/read.h"

/* A table from storage key to Value, for torch_pickle_read() to fill. */
GHashTable *torch_storages_new(void);

/*
 * pickle_read() with torch's hooks. Each storage gets its type and size, and the caller then gives
 * it its bytes or an unsupported_reason. `storages` is NULL for a pickle that has them within it.
 */
const Value *torch_pickle_read(PickleInput *input, GHashTable *storages, GError **error);

/* The object of a legacy torch file whose first `len` bytes are at hand. INCOMPLETE if they are too
 * few. */
const Value *torch_legacy_read(Blob *file, const uint8_t *start, size_t len, Graph *graph,
                               GError **error);
