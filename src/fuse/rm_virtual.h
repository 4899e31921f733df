/*
 * Lets `rm -r` and shutil.rmtree() remove a run from a writable mount. They list it, hold it open,
 * and remove each name, also the virtual ones, which cannot be removed and vanish with the last
 * checkpoint. So for such a thread those names stay, and removing them does nothing.
 * Any thread may call any of this.
 */
#pragma once

#include "tree/node.h"

typedef struct RmVirtual RmVirtual;

RmVirtual *rm_virtual_new(void);
void rm_virtual_free(RmVirtual *rm);

/* Through the open folder `handle`, the thread has been shown `nodes` at `path`. */
void rm_virtual_begin(RmVirtual *rm, uint64_t handle, pid_t thread, const char *path,
                      const GPtrArray *nodes);
void rm_virtual_end(RmVirtual *rm, uint64_t handle);

/* Whether the thread has listed the folder that `path` is in, and still has it open. */
bool rm_virtual_holds_parent(RmVirtual *rm, pid_t thread, const char *path);

/* Whether `path` is a virtual name that the thread was shown in a folder which is still open. */
bool rm_virtual_cover(RmVirtual *rm, pid_t thread, const char *path);
