/* Pickles a graph again, as torch.save() would at protocol 2, leaving out optimizers' state. */
#pragma once

#include "pickle/graph.h"

/*
 * `edits` maps a dict, list or tuple to the one to write in its place. `records`
 * gains the bytes of each storage, whose key is its index there. Fails with ABSENT if an edit was
 * never reached. `name` is for messages.
 */
GBytes *pickle_write(const Value *root, GHashTable *edits, GPtrArray *records, const char *name,
                     GError **error);
