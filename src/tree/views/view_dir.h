/* A view's files, and the unlisted subfolders that modify it. */
#pragma once

#include "run/run.h"
#include "tree/node.h"
#include "tree/options.h"
#include "view/view.h"

/*
 * The spec's checkpoints must outlive the node's use. So must `run`, which they are from; it may be
 * NULL if none of them is undecoded.
 */
Node *view_dir_new(const char *name, const ViewSpec *spec, Run *run, const TreeOptions *options);
/* Makes a view, and all below it, no more readable than `readers`. Returns it. */
Node *view_dir_limit(Node *view, Access readers);
