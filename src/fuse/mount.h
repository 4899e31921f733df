/* Connects a session to the kernel, by mounting or through a descriptor that someone has mounted.
 */
#pragma once

#include "fuse/dispatch.h"

/* Whether the mountpoint is /dev/fd/N. */
bool mountpoint_is_descriptor(const char *mountpoint);

/* Whether this machine and user can mount at all; the error says what to do if not. */
bool mountpoint_check(const char *mountpoint, GError **error);

/*
 * Makes the session, with its signal handlers, and mounts it. What libfuse and fusermount3 say
 * about a failure goes into the error. Call it once.
 */
struct fuse_session *mountpoint_attach(struct fuse_args *args, const struct fuse_lowlevel_ops *ops,
                                       Server *server, const char *mountpoint, GError **error);

/* Call it after mounting with auto_unmount, or the mount of a killed daemon sometimes stays. */
void mountpoint_delay_auto_unmount(void);
