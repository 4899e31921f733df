/* Becoming a daemon, such that the command returns only once it is known whether that worked. */
#pragma once

#include "base/error.h"

/*
 * Forks, before any thread has started, and returns in the child alone. The parent exits with 0
 * once the child calls daemonize_finish(), or else with the child's own status.
 */
bool daemonize_begin(GError **error);

/* Lets the parent go, and leaves the terminal and the working directory. */
void daemonize_finish(void);
/* The same for a child that was forked elsewhere. It keeps the streams after `last_closed`. */
void daemonize_detach(int parent, int last_closed);
