/* Rebuilds the nested dict that a distributed checkpoint's planner flattened. */
#pragma once

#include "pickle/graph.h"

typedef struct {
    const char *name; /* For messages. */
    Graph *graph;
    Value *root;
    GHashTable *children; /* By container and key: the container there, or NULL for a leaf. */
} Unflattener;

Unflattener unflattener_new(Graph *graph, const char *name);
void unflattener_clear(Unflattener *unflattener);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Unflattener, unflattener_clear)

/*
 * Puts `leaf` at `path`, a tuple of keys and list positions; or, if that is NULL, under `key` at
 * the top. The keys are copied. Fails if something is there already.
 */
bool unflattener_put(Unflattener *unflattener, const Value *key, const Value *path,
                     const Value *leaf, GError **error);
