/* Which copy of a checkpoint is shown: the first that is complete, or else the first. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "overlay/copies.h"

typedef struct {
    Dir *dir;               /* The first copy, if the folder is no checkpoint. */
    Checkpoint *checkpoint; /* What `dir` is, complete or not; or NULL. */
} FolderChoice;

void folder_choice_clear(FolderChoice *choice);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FolderChoice, folder_choice_clear)

/*
 * What was written through the mount is laid over the copy that would have won without it.
 * Unless it `decodes`, a large compressed archive is taken as checkpoint/undecoded.h says.
 */
bool choose_folder(const Copies *folder, bool decodes, FolderChoice *choice, GError **error);

/* One source's copy of a file. Both are borrowed. */
typedef struct {
    Dir *dir;
    const Entry *entry;
} FileCopy;

/* `files` is an array of FileCopy: those of one checkpoint file in `folder`. */
bool choose_file(const Copies *folder, const GArray *files, FileCopy *chosen, GError **error);
