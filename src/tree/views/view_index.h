/* fp32/, weights/ and avg/: links from aliases to fixed names, and the view folders of those. */
#pragma once

#include "run/run.h"
#include "tree/node.h"
#include "tree/options.h"
#include "view/view.h"

/* The node, and those below it, borrow `run`. */
Node *view_index_new(Run *run, const char *name, const Step *root, const TreeOptions *options);
