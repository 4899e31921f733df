/* The weights in a tree of arrays, as JAX, Keras and numpy save them. */
#pragma once

#include "format/weights.h"

/* The most levels that a reader may give a tree. */
#define ARRAY_TREE_MAX_DEPTH 64

/*
 * Each array under its whole path, without optimizers. Of a JAX dict that has `params`, only those
 * and the running statistics count; with `ema`, its averaged copy stands in for `params`. Fails as
 * weights_collect() does.
 */
Weights *array_tree_weights(State *state, bool ema, GError **error);

/* Whether a key of such a tree, or the name of an Orbax item, stands for an optimizer's state. */
bool array_tree_is_optimizer(const char *key);
