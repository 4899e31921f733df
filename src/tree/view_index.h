/* fp32/, weights/ and avg/: links from moving names to pinned ones, and the pinned view folders. */
#pragma once

#include "run/run.h"
#include "tree/node.h"
#include "tree/options.h"
#include "view/view.h"

/* The node, and those below it, borrow `run`. */
Node *view_index_new(Run *run, const char *name, ViewKind kind, const TreeOptions *options);
