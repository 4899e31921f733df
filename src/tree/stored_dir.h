/* A stored folder, with the virtual names that it gets if it is a run. */
#pragma once

#include "overlay/copies.h"
#include "run/run.h"
#include "tree/node.h"
#include "tree/options.h"

/* Takes `copies`. */
Node *stored_dir_new(Copies *copies, const Entry *entry, const TreeOptions *options);

/* The run that a walkable node is. Fails with ABSENT for any other node. */
Run *stored_dir_open_run(Node *node, GError **error);
