/*
 * A stored folder may be replaced between two opens of one load. The process is then refused the
 * new save's other state files, as it has some of the old one's. Any thread may call.
 */
#pragma once

#include "tree/node.h"

typedef struct SaveGuard SaveGuard;

SaveGuard *save_guard_new(void);
void save_guard_free(SaveGuard *guard);

/* Whether `process` may open the node, which has a `save`. `now` is in microseconds. */
bool save_guard_admits(SaveGuard *guard, pid_t process, const Node *node, gint64 now);
