/* Which of a folder's series is the run. */
#pragma once

#include "run/run.h"

/* Sets the run's series, doubt and why. Fails only if a store does. */
bool choose_series(Run *run, GError **error);

/* Sets *top to the series' complete checkpoint with the highest step, or NULL if none is. */
bool series_find_top(Run *run, const Series *series, const Checkpoint **top, GError **error);
