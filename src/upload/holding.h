/*
 * The holding area: a hard link to each file that awaits its upload, so that removing the file does
 * not end that. It is also the list of what is pending after a crash.
 *
 *   DIGEST/parcel        {"version": 1, "path": PERCENT-ENCODED, "kind": "folder"|"file"|"loose"}
 *   DIGEST/files/NAME    the parcel's file or folder
 *   DIGEST/unfinished    the path of the temporary file or marker that it was last seen with
 *   trash/               a freed checkpoint, while it is being deleted
 *
 * Where no hard link can be made there is a symbolic one, and a copy just before a removal.
 * The caller lets one thread at a time work on a parcel.
 */
#pragma once

#include "upload/parcel.h"

typedef struct Holding Holding;

/* It is in `state_folder` if that shares a filesystem with `source`, and else in the source. */
Holding *holding_open(const char *state_folder, const char *source, const char *sender);
void holding_close(Holding *holding);

/* Calls `found` for each parcel that is held, and deletes what a crash left that is none. */
void holding_recover(Holding *holding, void (*found)(ParcelKind kind, const char *path, void *data),
                     void *data);

/*
 * Holds each member of `local`. A held file that has left the source stays held, unless the parcel
 * gains one: then it is being saved again, not removed. `is_leaving` says that a removal is under
 * way, which does not finish a save by taking its temporary file first.
 */
bool holding_add(Holding *holding, const Parcel *local, bool is_leaving, GError **error);
/* Whether that very file is held. */
bool holding_has(Holding *holding, const char *parcel, const char *path, const struct stat *status);
/* Copies the member `path` if it is held by a symbolic link only. */
bool holding_secure(Holding *holding, const char *parcel, const char *path, GError **error);
/* Fails with STALE if nothing is held. */
Parcel *holding_list(Holding *holding, ParcelKind kind, const char *path, GError **error);
void holding_release(Holding *holding, const char *path);

/* Takes `path` out of the source in one step. One thread may use the trash. */
bool holding_discard(Holding *holding, const char *path, GError **error);
void holding_empty_trash(Holding *holding);
