/* What a checkpoint's neighbours in its run add to checkpoint_check(). All fail with INCOMPLETE. */
#pragma once

#include "run/run.h"

bool completeness_check(Run *run, const Candidate *candidate, const Checkpoint *checkpoint,
                        GError **error);
/* The same for its weights alone. */
bool completeness_check_weights(Run *run, const Candidate *candidate, const Checkpoint *checkpoint,
                                GError **error);
/* Whether an unnumbered folder has the kinds of state that `top` and the one before it have. */
bool completeness_check_after(Run *run, const Checkpoint *checkpoint, const Checkpoint *top,
                              GError **error);
