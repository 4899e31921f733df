/* The names that a sweep gets: @best, @fp32/, @weights/ and @avg/. */
#pragma once

#include "run/run.h"
#include "tree/node.h"

/* Whether a sweep could have that name. */
bool sweep_is_name(const char *name);
/* Runs that are called seed-1 and seed-2 may look like a series, but of no checkpoints. */
bool sweep_may_be(Run *run);
/* The node borrows `folder`, a stored one. Fails with ABSENT if that is no sweep. */
Node *sweep_lookup(Node *folder, const char *name, GError **error);
