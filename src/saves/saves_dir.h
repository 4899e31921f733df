/*
 * A store as its records say that it is: without unfinished and removed saves, and with the old
 * save while a new one takes its place. A folder that has no records costs nothing more.
 */
#pragma once

#include "saves/stored_name.h"

/* Its blobs are the store's own. The listings' `withheld` has the removed and unfinished names. */
Dir *saves_dir_new(Dir *store);

/* The state, time and revision of an entry of such a listing, or of its `withheld`. */
Summary saves_dir_summary(const Entry *entry);
