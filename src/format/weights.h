/* A model's weights: the named tensors that lie at one place in a State. */
#pragma once

#include "format/state.h"

typedef struct Weights Weights;

typedef struct {
    /* The user's dotted path; "" is the whole file. If set, nothing else is tried. */
    const char *path;
    /* Dotted paths by which trainers are known to keep these weights; NULL-terminated. */
    const char *const *known;
    /* Whether, if no known path fits, the whole file or its only state dict will do. If not, the
     * EMA is meant. */
    bool guess;
    /* The option that settles an ambiguity, for messages: "--weights-key". */
    const char *option;
} WeightsQuery;

/*
 * The first known path that holds tensors wins. Fails with ABSENT if nothing fits, and with
 * UNSUPPORTED, listing the candidate keys, if a guess would have to choose between several.
 */
Weights *weights_find(State *state, const WeightsQuery *query, GError **error);

/*
 * An array of Weights: the other sets of weights in the state of `model`, such as an EMA or a
 * discriminator. Each has the tensors of one dict or list. One that cannot be served is empty. One
 * whose `place` is NULL is a few tensors that lie loose among other things.
 */
GPtrArray *weights_find_others(const Weights *model, GError **error);

/* The same tensors with `prefix` taken off the names that start with it; the others are dropped. */
Weights *weights_strip_prefix(Weights *weights, const char *prefix);

Weights *weights_ref(Weights *weights);
void weights_unref(Weights *weights); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Weights, weights_unref)
