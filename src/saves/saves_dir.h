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

typedef struct {
    uint64_t folder; /* The same for each save of one name. */
    int64_t time;
} SaveId;

/* The save that a file in a checkpoint folder is of. Zeroed for any other entry. */
SaveId saves_dir_save_of(const Entry *entry);
