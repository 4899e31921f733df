/*
 * What a writable mount shares with whoever looks after its local folder, such as the uploader.
 * Paths are relative to that folder, "" being the folder itself. Any thread may call any of this.
 */
#pragma once

#include "base/error.h"

#include <sys/stat.h>

typedef struct LocalLayer LocalLayer;

/* The first source, as an absolute path. */
const char *local_layer_folder(const LocalLayer *local);
/* NAME if that source was given as NAME=SOURCE, else "". */
const char *local_layer_prefix(const LocalLayer *local);
/* The absolute --state-dir. It exists, is private, and is locked against other mounts. */
const char *local_layer_state_folder(const LocalLayer *local);

/* The exception: lstat() of the local copy of a path of the tree. False if there is none. */
bool local_layer_stat(const LocalLayer *local, const char *path, struct stat *status);

/* Whether the file, or any file below the folder, is open for writing through the mount. */
bool local_layer_is_open(LocalLayer *local, const char *path);

/*
 * Called on the thread that serves the change, which waits for them: they may touch the local disk,
 * but never a network, and must not call local_layer_pause(). Any may be NULL.
 */
typedef struct {
    /* The file is about to be unlinked, or replaced by a rename. */
    void (*before_remove)(const char *path, void *data);
    /* The file or folder is about to be renamed. */
    void (*before_rename)(const char *path, void *data);
    void *data;
} LocalLayerHooks;

/* Copies `hooks`; NULL removes them. Returns once no earlier hook is running. */
void local_layer_set_hooks(LocalLayer *local, const LocalLayerHooks *hooks);

/* Between these, no name changes and no file is opened for writing through the mount. Be brief. */
void local_layer_pause(LocalLayer *local);
void local_layer_resume(LocalLayer *local);

/*
 * Call this on freeing a local file or folder whose content a remote source now has. The remote
 * copy then shows in its place, even where an earlier one of that name had been hidden.
 */
bool local_layer_uncover(LocalLayer *local, const char *path, GError **error);
