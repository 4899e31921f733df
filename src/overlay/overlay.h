/*
 * One folder as all the sources have it. Folders merge and the first file wins, but a checkpoint
 * comes whole from one source. A handle serves one inquiry; list it before anything else.
 */
#pragma once

#include "checkpoint/checkpoint.h"

/* `tops` is an array of Dir, first source first. */
Dir *overlay_new(GPtrArray *tops, const RunOptions *options);

/* False for a checkpoint and all below it, which are shown exactly as stored; also for any other
 * Dir. */
bool overlay_is_merged(Dir *dir);

/* The checkpoint that the folder is, or NULL. It may not be complete. */
const Checkpoint *overlay_checkpoint(Dir *dir);

/* Whether it is in a checkpoint that was written to and has another copy: see patch.h. */
bool overlay_is_patched(Dir *dir);

/* One source's copy of a name. Both are borrowed from the overlay. */
typedef struct {
    Dir *dir;
    const Entry *entry;
} Copy;

/*
 * The copy to serve of a file that is listed, or is an unlisted archive. Fails with ABSENT.
 * `dir` may also be a folder below a checkpoint; `listing` is the one that it gave.
 */
bool overlay_find_file(Dir *dir, const Listing *listing, const char *name, Copy *copy,
                       GError **error);

/* Whether overlay_find_file() would have to read files to choose between copies. */
bool overlay_is_contested(Dir *dir, const Entry *entry);
