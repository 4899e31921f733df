/* The kernel's table of mounts: finding a ckptfs there, and taking it off. Paths are real ones. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* The real path of `given`, also if a mount there is dead or closed to this user. */
char *mountpoint_locate(const char *given);

/* "MAJOR:MINOR" of the ckptfs that is mounted there, alive or dead; else NULL. It is not asked. */
char *mountpoint_device(const char *mountpoint);
/* Who mounted it. False if no ckptfs is there. */
bool mountpoint_owner(const char *mountpoint, uid_t *uid, gid_t *gid);
/* Whether its daemon has ended. */
bool mountpoint_is_dead(const char *mountpoint);

/* Fails with the errno EBUSY if it is in use, unless `is_lazy`. */
bool mountpoint_detach(const char *mountpoint, bool is_lazy, GError **error);
