/* Pickles a graph again, as torch.save() would at protocol 2, leaving out optimizers' state. */
#pragma once

#include "pickle/graph.h"

/*
 * `edits` maps a dict, list or tuple to the one to write in its place. `replaced` does so for
 * any value, wherever it is met. The values in the set
 * `omitted` are left out as an optimizer is. `records` gains the bytes of each storage, whose key
 * is its index there. Fails with ABSENT if the edit of `needed`, which may be NULL, was never
 * reached. `name` is for messages.
 */
typedef struct {
    GHashTable *edits, *replaced, *omitted;
    const Value *needed;
} PickleEdits;
GBytes *pickle_write(const Value *root, const PickleEdits *changes, GPtrArray *records,
                     const char *name, GError **error);
