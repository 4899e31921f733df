/* All the folders of a checkpoint whose shards lie at any depth. */
#pragma once

#include "base/dir.h"

typedef struct {
    Dir *dir;
    char *path; /* Within the top one. */
    Listing *listing;
} Subfolder;

/* An array of Subfolder: `dir` itself, and then each level below it. Fails with LIMIT. */
GArray *subfolders_list(Dir *dir, const Listing *listing, GError **error);
