/* What Weights are made of: for the views, and for readers that assemble weights of their own. */
#pragma once

#include "format/weights.h"
#include "pickle/graph.h"

typedef struct {
    const char *name;       /* Valid UTF-8, and unlike the others. */
    const Tensor *tensor;   /* Never an unsupported one. */
    const Value *container; /* The dict, list or tuple that holds it. */
    size_t index;           /* Of its item there. */
} Weight;

struct Weights {
    State *state;       /* Owns the tensors. */
    const Value *place; /* What holds them in the state. */
    char *path;         /* Of the place. */
    char *prefix;       /* What has been taken off the names. */
    char *id;
    GArray *items; /* Weight, in the order of the source. */
    GStringChunk *names;
};

static inline const Weight *weights_at(const Weights *weights, size_t index)
{
    return &g_array_index(weights->items, Weight, index);
}

/*
 * The tensors under `place`, which is at `path` in the state; nested ones get dotted names. Fails
 * with ABSENT if there are none, and with UNSUPPORTED if one of them cannot be served.
 */
Weights *weights_collect(State *state, const Value *place, const char *path, GError **error);

/* Whether what a trainer saves under this key is its own affair, and never a model's weights. */
bool weights_is_bookkeeping(const Value *key);

/* Whether the key only groups tensors, as Composer's EMA does, and is no part of their names. */
bool weights_is_grouping(const Value *key);

/* Appends a dot, unless the path is empty, and the key or index of an item. False for odd keys. */
bool weights_extend_path(GString *path, const Value *container, size_t index);
