/* A view's files, and the unlisted subfolders that refine it. */
#pragma once

#include "run/run.h"
#include "tree/node.h"
#include "tree/options.h"
#include "view/view.h"

/*
 * `checkpoints` are complete, in ascending step order, and must outlive the node's use.
 * So must `run`, which they are from; it may be NULL if none of them is packed.
 */
Node *view_dir_new(const char *path, ViewKind kind, Run *run, GPtrArray *checkpoints,
                   const TreeOptions *options);
