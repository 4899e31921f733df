/*
 * Keeps a write to "@latest/x" from reaching the checkpoint. The kernel follows links by itself and
 * then asks for "000300/x", exactly as if that had been named. So when a thread that has just read
 * such a link wants to change its target, it is given ESTALE, on which the kernel walks the path
 * once more: if the link is read again, it was in the path. Any thread may call any of this.
 */
#pragma once

#include <sys/types.h>

typedef struct Follows Follows;

Follows *follows_new(void);
void follows_free(Follows *follows);

/* The thread has read the link at `path`, whose target is a name beside it. */
void follows_note(Follows *follows, pid_t thread, const char *path, const char *target);
/* Its walk has ended in something harmless. */
void follows_forget(Follows *follows, pid_t thread);

/* 0 if the thread may change `path` and `other`, which may be NULL; else ESTALE or EROFS. */
int follows_check(Follows *follows, pid_t thread, const char *path, const char *other);
