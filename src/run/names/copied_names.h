/*
 * `cp -a` of a run in a mount stores its virtual names: links that no longer move, and folders that
 * hold only links. They are left out, so that the copy has live names when it is mounted.
 */
#pragma once

#include "base/dir.h"

/*
 * `listing`, which is of `dir`, without them: a new reference. A user's own link stays, and with
 * `keep_bare` so do the names without an "@".
 */
Listing *copied_names_drop(Dir *dir, Listing *listing, bool keep_bare, GError **error);
