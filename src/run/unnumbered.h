/* Whether a name outside the run's series, such as last.pt or interrupted/, is the newest. */
#pragma once

#include "run/choice.h"

/* Of the unnumbered checkpoints, the newest so many are looked into. */
#define MAX_CHALLENGERS 32

/* The holder is the top of the series. `others` has complete checkpoints, newest first. */
bool unnumbered_challenge_series(Choice *choice, const GPtrArray *others, GError **error);
/* The holder is unnumbered too, and `next` was not saved later. */
bool unnumbered_challenge(Choice *choice, const Checkpoint *next, GError **error);
