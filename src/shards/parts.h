/* Files that each hold some of a model's tensors, whole, and that only their names number. */
#pragma once

#include "format/state.h"

typedef struct {
    const Entry *entry;
    int64_t number;
} Part;

typedef struct {
    Dir *dir;
    Listing *listing;
    GArray *files; /* Part, of that listing; by number. */
    char *id;      /* Changes when any of them does. */
} Parts;

/* `files` is an array of Part in any order, and not empty. */
Parts *parts_new(Dir *dir, Listing *listing, GArray *files, GError **error);
void parts_free(Parts *parts);

/* Whether their numbers start at 0 or 1, and none is left out. */
bool parts_are_consecutive(const Parts *parts);
/* Fails with INCOMPLETE if a file is cut short, or they are fewer than the N of "-of-N". */
bool parts_check(const Parts *parts, GError **error);

/*
 * The weights of all as one state. `keys` are the paths at which trainers keep weights. Fails with
 * UNSUPPORTED unless all keep them at one path and no name is in two, as that of a slice would be.
 */
State *parts_open(const Parts *parts, const char *const *keys, GError **error);
