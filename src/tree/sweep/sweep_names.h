/* The names that a sweep gets: @best, @fp32/, @weights/ and @avg/. */
#pragma once

#include "tree/sweep/sweep.h"

/* Whether a sweep could have that name. */
bool sweep_is_name(const char *name);
/* The node borrows `folder`, a stored one. Fails with ABSENT if that is no sweep. */
Node *sweep_lookup(Node *folder, const char *name, GError **error);
