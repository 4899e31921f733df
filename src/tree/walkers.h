/* Tells a walk, such as that of du, find or rsync, from the folders that each thread lists. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct Walkers Walkers;

/* An array of Node, or NULL, for a folder that the walk of `root` may come to. */
typedef GPtrArray *(*WalkList)(const char *path, const char *root, void *data);

Walkers *walkers_new(WalkList list, void *data);
/* Waits for the calls of `list` that are under way. */
void walkers_free(Walkers *walkers);

/* Notes that `thread` lists `path`. Returns the folder that it is walking, to be freed; or NULL. */
char *walkers_note(Walkers *walkers, pid_t thread, const char *path);

/*
 * Notes that the thread's walk has been shown the virtual names of a run, or those in its folder
 * `view` unless that is "". They cost probes, so the same is soon listed in the runs after it.
 */
void walkers_note_run(Walkers *walkers, pid_t thread, const char *run, const char *view);
