/* A model's weights: the named tensors that lie at one place in a State. */
#pragma once

#include "format/state.h"
#include "pickle/search.h"

typedef struct Weights Weights;

typedef struct {
    const char *name;       /* Valid UTF-8, and unlike the others. */
    const Tensor *tensor;   /* Never an unsupported one. */
    const Value *container; /* The dict, list or tuple that holds it; NULL if it is computed. */
    uint32_t index;         /* Of its item there. */
    uint32_t holders;       /* How many inputs of a mean have it; else 0. */
    bool is_in_module;      /* It is a parameter or a buffer of a pickled nn.Module. */
} Weight;

struct Weights {
    Graph *graph;  /* Owns the names and the computed tensors, and keeps the rest alive. */
    GArray *items; /* Weight, in the order of the source. */
    /* Where they are stored; NULL or "" if they are computed. */
    State *state;
    const Value *place;
    const char *path;   /* Of the place. */
    const char *prefix; /* What has been taken off the names. */
};

static inline const Weight *weights_at(const Weights *weights, size_t index)
{
    return &g_array_index(weights->items, Weight, index);
}

#define WEIGHTS_FOR_EACH(weight, weights)                                                          \
    for (const Weight *(weight) = (void *)(weights)->items->data;                                  \
         (weight) && (weight) < weights_at(weights, (weights)->items->len); (weight)++)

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

/* Both are empty. The second is stored where `from` is, and may borrow its tensors. */
Weights *weights_new(void);
Weights *weights_derive(Weights *from);
/* Empty too, and stored at `place`, which is at `path` in the state. */
Weights *weights_new_at(State *state, const Value *place, const char *path);
/* Lets `weights` borrow the tensors of `other`. */
void weights_keep(Weights *weights, Weights *other);
/* Each name to its Weight. It borrows both. */
GHashTable *weights_by_name(const Weights *weights);
/* Both return their copy of the name. */
const char *weights_add_as(Weights *weights, const char *name, Weight weight);
const char *weights_add(Weights *weights, Weight weight);
/* A row-major tensor with the shape of `like`, which `weights` own. Takes over `bytes`. */
const Tensor *weights_new_tensor(Weights *weights, const Tensor *like, Dtype dtype, Blob *bytes);

/*
 * The tensors under `place`, which is at `path` in the state; nested ones get dotted names. Fails
 * with ABSENT if there are none, and with UNSUPPORTED if one of them cannot be served.
 */
Weights *weights_collect(State *state, const Value *place, const char *path, GError **error);
/* The same on the budget of `search`. */
Weights *weights_collect_within(GraphSearch *search, State *state, const Value *place,
                                const char *path, GError **error);

/* Whether what a trainer saves under this key is its own affair, and never a model's weights. */
bool weights_is_bookkeeping(const Value *key);

/* Whether it is a pickled numpy array. */
bool weights_is_numpy(const Value *value);

/* Whether the key only groups tensors, as Composer's EMA does, and is no part of their names. */
bool weights_is_grouping(const Value *key);

/* Appends a dot, unless the path is empty, and the key or index of an item. False for odd keys. */
bool weights_extend_path(GString *path, const Value *container, size_t index);
