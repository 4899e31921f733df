/*
 * One load sees one checkpoint: while a process opens files through an alias, the alias stands
 * still for it, and the ranks that were started with it are led to the same target.
 * docs/reference/guarantees.md has the rules. Links and targets are paths of the tree. Any thread
 * may call any of this.
 */
#pragma once

#include "fuse/alias/process.h"

typedef struct Holds Holds;
/* One process's load through one alias. */
typedef struct Hold Hold;

/* `refresh` is --refresh, in seconds. */
Holds *holds_new(double refresh);
void holds_free(Holds *holds);

/* A thread is at an alias. */
typedef struct {
    Process process;
    pid_t thread;
    gint64 now;
    const char *link;
    const char *current; /* Where it leads for everyone else. */
    const char *name;    /* What the thread is opening within the target; NULL if unknown. */
} AliasUse;

/* False if nobody holds the link, so that it does not matter who asks. */
bool holds_cover(Holds *holds, const char *link);

/* Where the link leads for this use. The caller frees it. */
char *holds_peek(Holds *holds, const AliasUse *use);
/* The same for an open that is known to pass the link, which it counts. */
char *holds_enter(Holds *holds, const AliasUse *use);
/* Counts an open in `target` if the process is loading from there and may go on doing so. */
bool holds_continue(Holds *holds, const AliasUse *use, const char *target);

/* The process opens the checkpoint by its own name, so it is not loading through the link. */
void holds_release(Holds *holds, const AliasUse *use);
/* The target no longer exists. A load that needs more of it fails, and the next one moves on. */
void holds_note_removal(Holds *holds, const char *link, const char *target);
/* The thread has made a name in the mount, and expects the aliases to know. */
void holds_note_save(Holds *holds, pid_t thread);

/* For as long as a file is open, its reads keep the load going. All accept or return NULL. */
Hold *holds_open_file(Holds *holds, const AliasUse *use);
void hold_note_read(Hold *hold, gint64 now);
void hold_close_file(Hold *hold, gint64 now);
