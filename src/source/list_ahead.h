/* Lists a stretch of a source's folders at once, ahead of a program that walks them. */
#pragma once

#include "store/s3/subtree.h"

typedef struct {
    Dir *store;
    const char *root; /* The folder that is walked, within the store. */
    SubtreeRange range;
    gint64 asked;   /* Monotonic; no later than the first request. */
    gint64 expires; /* When the listings cease to be of use. */
    /* Any thread may call these, with the id of a folder of saves_dir_new(store). */
    Listing *(*peek)(const char *id, void *data);
    void (*keep)(const char *id, Listing *listing, void *data);
    void *data;
} ListAhead;

bool list_ahead_is_possible(const Dir *store);

/*
 * Gives `keep` each folder that the stretch settles, as a reader is shown it. Any other, and any
 * failure, is left to the folder's own listing. Returns the number of pages that it asked for.
 */
unsigned list_ahead(ListAhead *ahead);
