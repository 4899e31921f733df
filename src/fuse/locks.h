/*
 * flock() and POSIX locks on a writable mount. Each owner gets a descriptor of the local file and
 * locks that, so a lock also holds against programs that use the local folder itself. A file that
 * is not local is stood in for by an empty one in memory. Any thread may call any of this.
 */
#pragma once

#include "fuse/inodes.h"

typedef struct Locks Locks;

Locks *locks_new(void);
void locks_free(Locks *locks);

/* Who asks. */
typedef struct {
    fuse_ino_t ino;
    int fd;          /* Of the local file, or negative. */
    uint64_t handle; /* The open file through which it asks. */
    uint64_t owner;  /* The kernel's token for a process or an open file. */
} Locker;

/* These never wait for a holder, and return 0 or an errno. `operation` is as for flock(). */
int locks_flock(Locks *locks, const Locker *locker, int operation);
/* `command` is F_OFD_GETLK or F_OFD_SETLK. */
int locks_fcntl(Locks *locks, const Locker *locker, int command, struct flock *range);

/* A descriptor was closed, which ends the POSIX locks that the process has on the file. */
void locks_flush(Locks *locks, const Locker *locker);
/* The last one was, which ends the open file's own. */
void locks_release(Locks *locks, uint64_t handle);
/* Whether a holder has just closed the file. The kernel reports the last close only afterwards. */
bool locks_may_be_released(Locks *locks, const Locker *locker);
