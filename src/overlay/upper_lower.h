/* A checkpoint folder that was written to: each local file lies over the other copy's, by path. */
#pragma once

#include "base/dir.h"
#include "source/lookup_state.h"

/*
 * While newer local weights lie beside older ones that only `lower` has, a save is replacing the
 * checkpoint, and dir_check() fails with INCOMPLETE.
 */
Dir *upper_lower_new(Dir *upper, Dir *lower, Lookup *lookup);

bool upper_lower_is(const Dir *dir);
/* The folder that really holds `entry` of `dir`, which may be any Dir. Borrowed. */
Dir *upper_lower_holder(Dir *dir, const Entry *entry);
