/* Reads every tensor of a state, wherever it lies in it, and notes those that are not finite. */
#pragma once

#include "format/state.h"
#include "verify/findings.h"

/* If the state is made of one tracked file, that is given, and is read in its own order. */
void verify_tensors(const Subject *subject, const State *state, Blob *tracked);
