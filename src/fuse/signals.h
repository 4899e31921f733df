/*
 * The kernel lets no signal end a process that waits for our reply. It only says that one came, not
 * which; and EINTR for one that the program handles would fail a stat(), or be SIGBUS in a mapping.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Whether the signal waits to be delivered to the thread. False if /proc does not say. */
bool signal_is_pending(pid_t thread, int number);
