/* The listings that several sources have of one folder, as one, with archives shown as folders. */
#pragma once

#include "base/dir.h"

typedef struct {
    Dir *dir;
    Listing *listing;
} Layer;

typedef struct {
    Listing *listing;    /* Each entry is that of the first layer that has the name. */
    GPtrArray *archives; /* For each layer, a bool for each entry: it is shown as a folder. */
} Merge;

/* `layers` is an array of Layer. Spends about one small read per series of archives. */
Merge *merge_get(const GArray *layers, bool is_relisted, GError **error);
/* The same without waiting for a store: a file that is not cached is judged by its suffix. */
Merge *merge_guess(const GArray *layers, GError **error);
void merge_unref(Merge *merge);

bool merge_is_archive(const Merge *merge, guint layer, size_t index);
