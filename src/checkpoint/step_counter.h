/* How far training had come, by the counters that checkpoints record inside. */
#pragma once

#include "checkpoint/checkpoint.h"

/* By the first counter that both have; if there is none, by time. */
bool step_counter_is_ahead(const Checkpoint *one, const Checkpoint *other, bool *ahead,
                           GError **error);

/* The step that `last` would have if it were named as `top` is, whose name counts `unit`. */
bool step_counter_as_step(const Checkpoint *last, const Checkpoint *top, Unit unit, double *step,
                          GError **error);
