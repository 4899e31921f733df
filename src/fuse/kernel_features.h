/*
 * Asks the kernel for two features that libfuse before 3.17 does not pass on.
 *
 * Parallel lookups: otherwise the kernel sends one lookup or listing for a folder at a time, so one
 * that waits for a stalled store would hold up the local files beside it.
 * Mapping a file that was opened for direct I/O (Linux 6.6): otherwise MAP_SHARED fails there.
 */
#pragma once

#include "fuse/inodes.h"

/* Call once the session is mounted. */
void kernel_features_prepare(struct fuse_session *session);
/* Call from its init handler. Returns whether the kernel has the second feature. */
bool kernel_features_ask(struct fuse_conn_info *connection);
