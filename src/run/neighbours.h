/* What lies beside a checkpoint and belongs to it: an EMA, a file of scores, other ranks. */
#pragma once

#include "run/run.h"

/* Tells a checkpoint that is not yet shared about them, and about its step. */
bool neighbours_attach(const Run *run, const Candidate *candidate, Checkpoint *checkpoint,
                       GError **error);
