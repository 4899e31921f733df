/* A view's files, and the unlisted subfolders that refine it. */
#pragma once

#include "run/checkpoint.h"
#include "tree/node.h"
#include "tree/options.h"
#include "view/view.h"

/* `checkpoints` are complete, in ascending step order, and must outlive the node's use. */
Node *view_folder_new(const char *path, ViewKind kind, GPtrArray *checkpoints,
                      const TreeOptions *options);
