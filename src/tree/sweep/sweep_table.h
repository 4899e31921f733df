/* A sweep's runs side by side, as `ckptfs ls` shows them. */
#pragma once

#include "base/json.h"

/*
 * {"best", "why_no_best", "runs"} for the members of sweep_survey(). Runs that share a metric are
 * together, best first. Unless they `are_all` of them, none is called the best. Fails with
 * ABSENT if fewer than two have a best.
 */
json_object *sweep_table(const GPtrArray *members, const char *sweep, bool are_all, GError **error);
