/*
 * The hard-link store: a hard link to each file that awaits its upload, so that removing the file
 * does not end that. It is also the list of what is pending after a crash.
 *
 *   DIGEST/parcel        {"version": 1, "path": PERCENT-ENCODED, "kind": "folder"|"file"|"loose"}
 *   DIGEST/files/NAME    the unit's file or folder
 *   DIGEST/folder        an empty file with the mode and owner of the unit's folder
 *   DIGEST/unfinished    the path of the temporary file or marker that it was last seen with
 *   trashRANDOM          something that is being deleted
 *   ../set-aside/PATH    the last local save of that path that could not be uploaded
 *
 * Where no hard link can be made there is a symbolic one, and a copy just before a removal.
 * The caller lets one thread at a time work on a unit.
 */
#pragma once

#include "upload/local/unit.h"

typedef struct HardlinkStore HardlinkStore;

/* It is in `state_folder` if that shares a filesystem with `source`, and else in the source. */
HardlinkStore *hardlinks_open(const char *state_folder, const char *source, const char *sender);
void hardlinks_close(HardlinkStore *hardlinks);

/* Calls `found` for each unit that is held, and deletes what a crash left that is none. */
void hardlinks_recover(HardlinkStore *hardlinks,
                       void (*found)(UnitKind kind, const char *path, void *data), void *data);

/*
 * Holds each file of `local`. A held file that has left the source stays held, unless the unit
 * gains one: then it is being saved again, not removed. `is_leaving` says that a removal is under
 * way, which does not finish a save by taking its temporary file first.
 */
bool hardlinks_add(HardlinkStore *hardlinks, const UploadUnit *local, bool is_leaving,
                   GError **error);
/* The mode and owner that the held folder `path` last had. */
bool hardlinks_stat_folder(HardlinkStore *hardlinks, const char *path, struct stat *status);
/* Whether that very file is held. */
bool hardlinks_has(HardlinkStore *hardlinks, const char *unit, const char *path,
                   const struct stat *status);
/* Copies the file `path` if it is held by a symbolic link only. */
bool hardlinks_secure(HardlinkStore *hardlinks, const char *unit, const char *path, GError **error);
/* Fails with STALE if nothing is held. */
UploadUnit *hardlinks_list(HardlinkStore *hardlinks, UnitKind kind, const char *path,
                           GError **error);
/* Lets go of what is held at or below `path` in the unit. */
void hardlinks_drop(HardlinkStore *hardlinks, const char *unit, const char *path);
void hardlinks_release(HardlinkStore *hardlinks, const char *path);

/* Takes `path` out of the source in one step. */
bool hardlinks_discard(HardlinkStore *hardlinks, const char *path, GError **error);
/* The same, or out of what is held, but keeps it. Returns where. */
char *hardlinks_set_aside(HardlinkStore *hardlinks, const char *path, bool is_held, GError **error);
/* Deletes what has been released or discarded. It may take long, so hold no lock. */
void hardlinks_empty_trash(HardlinkStore *hardlinks);
