/* One tree of arrays that Orbax saved: an item of a step, or all that a Checkpointer wrote. */
#pragma once

#include "format/reader.h"
#include "shards/orbax/key_store.h"

#define PYTREE_METADATA "_METADATA"

/*
 * The tree in `folder` of `files`, as nested dicts in which a sequence has ints for keys. Fails
 * with INCOMPLETE unless all of every array is there. Adds to *cost the memory that its blobs keep
 * alive.
 */
const Value *pytree_read(KeyStore *files, const char *folder, Graph *graph, size_t *cost,
                         GError **error);
