/*
 * Unless it is told otherwise, the kernel sends one lookup or listing for a folder at a time, so
 * one that waits for a stalled store would hold up the local files beside it.
 */
#pragma once

#include "fuse/inodes.h"

/* Call both: the first once the session is mounted, the second from its init handler. */
void parallel_lookups_prepare(struct fuse_session *session);
void parallel_lookups_ask(struct fuse_conn_info *connection);
