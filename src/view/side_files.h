/* Which of a checkpoint's files and subfolders a view carries. It is told from listings alone. */
#pragma once

#include "view/view.h"

/* A stored folder that gives names to a folder of the view. */
typedef struct {
    GPtrArray *checkpoints; /* Those that it is a folder of: the view's inputs, or the base. */
    Subdir folder;          /* In the newest of them. */
    bool holds_model;       /* The weights that the view itself stands for lie in it. */
} Origin;

typedef enum {
    SIDE_OMITTED, /* Training state, shards, large files, and the model in another format. */
    SIDE_STORED,
    SIDE_WEIGHTS, /* It may hold more weights, which must go through the view's arithmetic. */
    SIDE_FOLDER,
} SideKind;

/* No larger file is carried, but for the weights of a subfolder. */
#define SIDE_FILE_LIMIT ((uint64_t)128 << 20)

/* An array of Origin for a folder of the view, the first of which wins. Fails with ABSENT. */
GArray *side_origins(const ViewSpec *spec, const char *folder, GError **error);

/* `at_top` is whether it would be shown in the view's own folder. */
SideKind side_kind(const ViewSpec *spec, const Origin *origin, const Entry *entry, bool at_top);

/* What a file of weights is called in a view: for an index, what the merged shards would be. */
char *side_weights_name(const Entry *entry);

/* The folder at `path` in a checkpoint. The caller must clear it. Fails with ABSENT. */
bool side_open_folder(const Checkpoint *checkpoint, const char *path, Subdir *folder,
                      GError **error);
void side_clear_folder(Subdir *folder);
