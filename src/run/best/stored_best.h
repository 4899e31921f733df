/* The checkpoint that the trainer itself named the best. */
#pragma once

#include "run/run.h"

/* Whether any name says "best". It reads no file. */
bool stored_best_is_named(const Run *run);

/*
 * Of several with scores in their names, `top_scored` wins; it may be NULL. Fails with ABSENT if
 * there is none or their scores have no direction, and with UNSUPPORTED if they are the best by
 * different measures.
 */
const Checkpoint *stored_best_find(Run *run, const Candidate *top_scored, GError **error);
