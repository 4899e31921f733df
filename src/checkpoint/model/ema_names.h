/*
 * Gives an EMA the names of its model, whatever wraps it. What the EMA does not track, such as
 * buffers and frozen parts, is the model's own.
 */
#pragma once

#include "format/weights.h"

/* Whether a key or a prefix says EMA, as `net_ema`, `modelEMA` and `shadow_params` do. */
bool ema_is_named(const char *key);

/*
 * `model` may be NULL. An EMA whose names do not fit the model's keeps them; a list, which has
 * none, is then an error.
 */
Weights *ema_align(Weights *model, Weights *ema, GError **error);

typedef struct {
    Weights *model;   /* What is left without `stored`. */
    Weights *stored;  /* The EMA's entries, as they are named there. They have no `place`. */
    Weights *aligned; /* As ema_align() gives it. */
} InnerEma;

/* Finds an EMA inside a state dict, under a prefix such as `model_ema.`. The caller owns all three.
 */
bool ema_split(Weights *state_dict, InnerEma *found);

/*
 * The same for the state of an AveragedModel or of ema-pytorch, which needs no model to tell its
 * names. `model` and `aligned` are both the EMA, and `stored` is the rest.
 */
bool ema_unwrap(Weights *wrapper, InnerEma *found);

void inner_ema_clear(InnerEma *inner);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(InnerEma, inner_ema_clear)
