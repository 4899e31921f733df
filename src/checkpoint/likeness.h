/* Whether checkpoints hold weights, and whether two hold the same network. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "format/weights.h"

typedef enum {
    LIKENESS_UNKNOWN,      /* The weights of one cannot be read. */
    LIKENESS_DISJOINT,     /* No tensor's name is in both. */
    LIKENESS_OTHER_SHAPES, /* Some are, but they are different networks. */
    LIKENESS_SAME_SHAPES,
    LIKENESS_SAME_VALUES, /* As far as samples of some tensors show. */
} Likeness;

/* Wrappers' prefixes, such as "module.", do not count. */
bool likeness_compare(const Checkpoint *one, const Checkpoint *other, Likeness *likeness,
                      GError **error);

static inline bool likeness_is_other_network(Likeness likeness)
{
    return likeness == LIKENESS_DISJOINT || likeness == LIKENESS_OTHER_SHAPES;
}

/* How many files of ranks it has, where its format cannot show that the last are lost; else 0. */
size_t likeness_count_ranks(const Checkpoint *checkpoint);
/* Fails with INCOMPLETE if it has fewer of those than `earlier`, and lacks weights that that has.
 */
bool likeness_check_ranks(const Checkpoint *checkpoint, const Checkpoint *earlier, GError **error);

/* At the keys that trainers use, or else the only state dict. */
Weights *state_find_weights(State *state, GError **error);

/* Both give false only where the content shows that there are none, as in an optimizer's file. */
bool state_has_weights(State *state, bool *has, GError **error);
bool checkpoint_has_weights(const Checkpoint *checkpoint, bool *has, GError **error);
