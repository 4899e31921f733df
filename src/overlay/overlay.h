/*
 * One folder as the tree shows it. The sources' folders merge and the first file wins, but a
 * checkpoint comes from one source. It never changes, so any thread may use it.
 */
#pragma once

#include "overlay/choose_copy.h"
#include "overlay/merge.h"

typedef enum {
    OVERLAY_MERGED,      /* No checkpoint: all the copies as one, with archives as folders. */
    OVERLAY_ONE_COPY,    /* A checkpoint or a folder below one, as it is stored. */
    OVERLAY_UPPER_LOWER, /* The same, with what was written laid over it: see upper_lower.h. */
} OverlayKind;

typedef struct {
    OverlayKind kind;
    Copies *folder;
    FolderChoice choice;
    Listing *listing;
    bool is_model_folder; /* See model_folder.h. */
    /* Private, and only if it is merged. */
    GArray *layers;
    Merge *merge;
} Overlay;

Overlay *overlay_resolve(Copies *folder, GError **error);
Overlay *overlay_ref(Overlay *overlay);
void overlay_unref(Overlay *overlay); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Overlay, overlay_unref)

/* The subfolder that `entry`, of its listing, stands for. It asks no store. */
Copies *overlay_child(const Overlay *overlay, const Entry *entry);

/* The copy to serve of a file that is listed, or is an unlisted archive. Fails with ABSENT. */
bool overlay_find_file(const Overlay *overlay, const char *name, FileCopy *copy, GError **error);
/* Whether overlay_find_file() would have to read files to choose between copies. */
bool overlay_is_contested(const Overlay *overlay, const Entry *entry);

/* The overlay as a Dir, for run_open(). Opening a subfolder of it may wait for a store. */
Dir *overlay_as_dir(Overlay *overlay);
