/*
 * What a writable mount shares with whoever looks after its local folder, such as the uploader.
 * Paths are relative to that folder, "" being the folder itself. Any thread may call any of this.
 */
#pragma once

#include "base/error.h"
#include "checkpoint/options.h"
#include "source/lookup_state.h"

#include <sys/stat.h>

typedef struct LocalLayer LocalLayer;

/* The first source, as an absolute path. */
const char *local_layer_folder(const LocalLayer *local);
/* NAME if that source was given as NAME=SOURCE, else "". */
const char *local_layer_prefix(const LocalLayer *local);
/* The absolute --state-dir. It exists, is private, and is locked against other mounts. */
const char *local_layer_state_folder(const LocalLayer *local);
/* The `pattern` and `order` that the last name of `path`, a path of the tree, is read by. */
const RunOptions *local_layer_options_for(const LocalLayer *local, const char *path);
/* That of a mount of `folder`, whose --state-dir is `given` or NULL. */
char *local_layer_choose_state(const char *given, const char *folder);

/* The exception: lstat() of the local copy of a path of the tree. False if there is none. */
bool local_layer_stat(const LocalLayer *local, const char *path, struct stat *status);

/* Whether the file, or any file below the folder, is open for writing through the mount. */
bool local_layer_is_open(LocalLayer *local, const char *path);

typedef enum {
    WRITE_ANEW,       /* Created, truncated or linked. */
    WRITE_MODIFY,     /* Any other open for writing. */
    WRITE_ATTRIBUTES, /* Its times were set. */
    WRITE_ACCESS,     /* Its mode or owner was. */
    WRITE_FOLDER,
} WriteKind;

typedef enum {
    USE_NAME,
    USE_STATUS, /* As USE_NAME, for the kernel, which may go on to follow a link. */
    USE_LISTING,
    USE_CONTENT, /* The file or link is about to be read. */
} LookupUse;

/*
 * Called on the thread that serves the request, which waits for them. All but before_lookup may
 * touch only the local disk, and must not call local_layer_pause(). Any may be NULL.
 */
typedef struct {
    /* The file is about to be unlinked, or replaced by a rename. */
    void (*before_remove)(const char *path, void *data);
    /* The file or folder is about to be renamed. */
    void (*before_rename)(const char *path, void *data);
    /* A file that was opened still counts as open. */
    void (*after_write)(const char *path, WriteKind kind, void *data);
    void (*after_rename)(const char *from, const char *to, void *data);
    /* Hides the name with removal_hide(), and has other nodes follow. See write/removal.h. */
    void (*after_removal)(const char *path, void *data);
    /* The checkpoint has been removed as a whole, so removals of single files in it are off. */
    void (*after_rotation)(const char *path, void *data);
    /* Whether what is stored under the name came from another tool. */
    bool (*lies_over_foreign)(const char *path, void *data);
    /*
     * Begins each lookup and listing, with no lock held, and waits for a store as long as `plan`
     * does. Fails with WOULD_BLOCK; and for USE_CONTENT, if the local copy may be out of date. So
     * it does for USE_STATUS, if that copy is a link to a file in the local folder.
     */
    bool (*before_lookup)(const char *path, LookupUse use, const LookupPlan *plan, void *data,
                          GError **error);
    void *data;
} LocalLayerHooks;

/* Copies `hooks`; NULL removes them. No lookup or change may be under way. */
void local_layer_set_hooks(LocalLayer *local, const LocalLayerHooks *hooks);

/* Grows with each change through the mount. */
unsigned local_layer_changes(const LocalLayer *local);
/* Lookups find the stored copies of rotated checkpoints from now on: see vacancies.h. */
void local_layer_end_vacancies(LocalLayer *local);

/*
 * The mount has ended, and only uploads go on. A new mount on the same state folder may now ask for
 * it, which the second function tells.
 */
void local_layer_offer_state(LocalLayer *local);
bool local_layer_state_is_wanted(const LocalLayer *local);

/* Between these, no name changes and no file is opened for writing through the mount. Be brief. */
void local_layer_pause(LocalLayer *local);
void local_layer_resume(LocalLayer *local);

/* Lets the local copy win, as if it had been written through the mount. */
bool local_layer_mark_written(LocalLayer *local, const char *path, GError **error);

/*
 * Call this on evicting a local file or folder whose content a remote source now has. The remote
 * copy then shows in its place, even where an earlier one of that name had been hidden.
 */
bool local_layer_uncover(LocalLayer *local, const char *path, GError **error);
