/* Rebuilds the nested dict that a distributed checkpoint's planner flattened. */
#pragma once

#include "pickle/graph.h"

typedef struct {
    const char *name; /* For messages. */
    Graph *graph;
    Value *root;
    GHashTable *children; /* By container and key: the container there, or NULL for a leaf. */
} Unflattener;

Unflattener nest_new(Graph *graph, const char *name);
void nest_clear(Unflattener *nest);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Unflattener, nest_clear)

/*
 * Puts `leaf` at `path`, a tuple of keys and list positions; or, if that is NULL, under `key` at
 * the top. The keys are copied. Fails if something is there already.
 */
bool nest_put(Unflattener *nest, const Value *key, const Value *path, const Value *leaf,
              GError **error);
