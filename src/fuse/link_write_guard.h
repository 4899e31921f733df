/*
 * Keeps a write to "@latest/x" from reaching the checkpoint. The kernel follows links by itself and
 * then asks for "000300/x", exactly as if that had been named. So when a thread that has just read
 * such a link wants to change its target, it is given ESTALE, on which the kernel walks the path
 * once more: if the link is read again, it was in the path. Any thread may call any of this.
 */
#pragma once

#include <sys/types.h>

typedef struct LinkWriteGuard LinkWriteGuard;

LinkWriteGuard *link_write_guard_new(void);
void link_write_guard_free(LinkWriteGuard *guard);

/* The thread has read the link at `path`, whose target is a name beside it. */
void link_write_guard_note(LinkWriteGuard *guard, pid_t thread, const char *path,
                           const char *target);
/* Its walk has ended in something harmless. */
void link_write_guard_forget(LinkWriteGuard *guard, pid_t thread);

/* 0 if the thread may change `path` and `other`, which may be NULL; else ESTALE or EROFS. */
int link_write_guard_check(LinkWriteGuard *guard, pid_t thread, const char *path,
                           const char *other);
