/* Compares numbered names: which belong together, in what order, and what each one's step is. */
#pragma once

#include "run/names/candidates.h"

/* An array of Series. Sets each candidate's series and step; with `by_pattern`, only the series. */
GPtrArray *series_build(const GPtrArray *numbered, bool by_pattern);

/* One with the highest step. */
const Candidate *series_first(const Series *series);
const StepGroup *series_group(const Series *series, size_t index);
/* NULL if the series has no such step. */
const StepGroup *series_find(const Series *series, int64_t step);
/* Whether the group holds several checkpoints, and not only versions of one. */
bool series_group_is_mixed(const StepGroup *group);
